"""A compiled primitive, which any number of threads may run on tiles."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ...arrays import NUMPY
from ...packing import pack, pack_pairs
from ..base import Job
from .devices import compile_kept, device_settings, turn_on
from .graph import GraphKey, build_graph, table_inputs

_F32: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "f32"}


def compiled_for(graph: ov.Model, device: str, threads: int) -> ov.CompiledModel:
    """With one stream for each thread: whole tiles run side by side, with no barrier between a graph's nodes."""
    streams = {"NUM_STREAMS": threads, "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    return compile_kept(graph, device, device_settings(device, {"CPU": _F32 | streams, "GPU": _F32}))


class CompiledPrimitive:
    def __init__(self, key: GraphKey) -> None:
        self.key, self._model = key, compiled_for(build_graph(key), key.device, key.threads)
        self._idle: list[_Request] = []

    def run(self, tile: Job) -> bool:
        """False if the tile holds NaN or infinity."""
        if not (self.key.sums or NUMPY.all_finite(tile.groups)):
            return False
        try:
            request = self._idle.pop()
        except IndexError:
            request = _Request(self.key, self._model.create_infer_request())
        total = request.run(tile)
        self._idle.append(request)
        return math.isfinite(total) or NUMPY.all_finite(tile.groups)  # a sum of finite values may overflow


class _Request:
    """An inference request with its own tensors. One thread uses it at a time."""

    def __init__(self, key: GraphKey, request: ov.InferRequest) -> None:
        self._key, self._request = key, request
        self._dynamic = -1 in key.shape
        self._tensors: list[ov.Tensor] = []
        self._inputs: list[NDArray[Any]] = []
        self._outputs: list[NDArray[Any]] = []

    def run(self, tile: Job) -> float:
        """Returns the graph's sum, or zero if it has none."""
        key, (rows, size, columns) = self._key, tile.groups.shape
        per_group = [tile.scale] if tile.zero_point is None else [tile.scale, tile.zero_point]
        sources, targets = ([], per_group) if key.primitive.fits_scale else (per_group, [])
        sources = [tile.groups, *sources]
        fresh = self._dynamic or not self._inputs
        if fresh:
            self._bind(sources)
        for index, source in enumerate(sources):
            self._feed(index, source)
        for index, values in enumerate(table_inputs(tile.primitive), len(sources)):
            self._request.set_input_tensor(index, ov.Tensor(values))
        with turn_on(key.device):
            self._request.infer(None, share_outputs=True)
        if fresh:
            self._outputs = [tensor.data.reshape(-1) for tensor in self._request.output_tensors]
        full_rows = len(self._inputs[0])
        for target, output in zip(targets, self._outputs[1:], strict=False):
            target[...] = output.reshape(full_rows, 1, -1)[:rows, :, :columns]
        result = self._outputs[0]
        if not key.packs:
            result = result.reshape(full_rows, size, -1)[:rows, :, :columns]
            self._store(result, tile)
        elif tile.result.ndim == 1:
            tile.result[...] = result.view(np.uint8)[: len(tile.result)]
            if rows * size * key.primitive.format.bits % 8:
                tile.result[-1] &= 15
        else:
            tile.result[...] = result.view(np.uint8).reshape(full_rows, size, -1)[:rows, :, : tile.result.shape[2]]
        return float(self._outputs[-1][0]) if key.sums else 0.0

    def _feed(self, index: int, source: NDArray[Any]) -> None:
        tensor, staged = self._tensors[index], self._inputs[index]
        if source.shape == staged.shape and source.dtype == staged.dtype and source.flags.c_contiguous:
            tensor = ov.Tensor(source.view(np.uint8), tensor.shape, tensor.element_type)
        else:  # past a short tile lie the values of an earlier one, whose results are not read
            staged[: len(source), :, : source.shape[2]] = source
        self._request.set_input_tensor(index, tensor)

    def _store(self, values: NDArray[Any], tile: Job) -> None:
        """Codes come one to a value."""
        primitive = self._key.primitive
        if not primitive.packs:
            tile.result[...] = values
        elif values.nbytes == values.size == 2 * tile.result.size:
            pack_pairs(np.ascontiguousarray(values).reshape(-1), primitive.format, tile.result)
        else:
            tile.result[...] = pack(values, primitive.format).reshape(tile.result.shape)

    def _bind(self, sources: Sequence[NDArray[Any]]) -> None:
        self._tensors, self._inputs = [], []
        for index, (port, source) in enumerate(zip(self._request.model_inputs, sources, strict=False)):
            shape = source.shape[: len(self._key.shape)] if self._dynamic else tuple(port.shape)
            tensor = ov.Tensor(port.element_type, ov.Shape(shape))
            staged = tensor.data.view(source.dtype if index else self._key.dtype).reshape(*shape[:2], -1)
            if not self._dynamic:
                staged[...] = 1
            self._tensors.append(tensor)
            self._inputs.append(staged)
