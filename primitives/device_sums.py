"""Sums over tokens, such as Hessians, on an OpenVINO device. One compiled graph in f32 serves every shape."""

import threading
from functools import partial

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from .backends.cache import GRAPHS
from .backends.openvino.compiled import compiled_for
from .matmul import Summing, TokenSums
from .scales import Floats


def summing_on(device: str, rough: bool = False) -> Summing:
    return partial(TokenSums, rough=rough) if device == "CPU" else partial(_DeviceSums, device)


class _Product:
    def __init__(self, device: str) -> None:
        left, right = (opset.parameter([-1, -1], ov.Type.f32) for _ in range(2))
        graph = ov.Model([opset.matmul(left, right, True, False)], [left, right], "wcompress_sums")
        self._request, self._lock = compiled_for(graph, device, 1).create_infer_request(), threading.Lock()

    def add(self, total: Floats, left: Floats, right: Floats) -> None:
        with self._lock:
            total += self._request.infer(list(map(np.ascontiguousarray, (left, right))), share_outputs=True)[0]


class _DeviceSums(TokenSums):
    def __init__(self, device: str, tokens: Floats) -> None:
        super().__init__(tokens)
        self._device = device

    def add_square(self, total: Floats, mirrors: bool = True) -> None:
        self.add_product(total, self._tokens)

    def add_product(self, total: Floats, others: Floats) -> None:
        if len(others):
            GRAPHS.get(("sums", self._device), partial(_Product, self._device)).add(total, self._tokens, others)
