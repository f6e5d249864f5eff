"""The whole search on one tile, as a compiled graph that any number of threads may run."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ...errors import DeviceError
from ...formats import Format
from ...search import Search, search
from ..numpy import search_tile
from .compiled import compiled_for
from .devices import turn_on
from .gpu_ops import ops_for
from .graph import ELEMENT_TYPES
from .ops import Term

# Times the reference's error. A device may add in another order, and so choose otherwise among nearly equal candidates.
_MOST_ERROR = 1.02


@dataclass(frozen=True)
class SearchKey:
    format: Format
    dtype: str
    shape: tuple[int, int, int]  # rows, groups and their size
    device: str
    threads: int


def _graph(key: SearchKey) -> ov.Model:
    values = opset.parameter(key.shape, ELEMENT_TYPES[key.dtype])
    factors, importance = (opset.parameter((1, *key.shape[1:], 1), ov.Type.f32) for _ in range(2))
    columns = opset.unsqueeze(opset.transpose(opset.convert(values, "f32"), [1, 2, 0]), 0)
    found = search(ops_for(key.device), Term(columns) * Term(factors), Term(importance), key.format)
    results = [opset.transpose(opset.squeeze(term.node, 0), [2, 0, 1]) for term in found if term is not None]
    return ov.Model(results, [values, factors, importance], "wcompress_search")


class CompiledSearch:
    def __init__(self, key: SearchKey) -> None:
        self._key, self._model = key, compiled_for(_graph(key), key.device, key.threads)
        self._idle: list[ov.InferRequest] = []
        self._check()

    def __call__(self, tile: Search) -> list[NDArray[Any]]:
        """What a smaller tile leaves of the inputs is stale, and changes nothing in its own part of the outputs."""
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._model.create_infer_request()
        values, factors, importance = (tensor.data for tensor in request.input_tensors)
        rows, groups, _ = tile.values.shape
        values.view(tile.values.dtype)[:rows, :groups] = tile.values
        factors[0, :groups, :, 0], importance[0, :groups, :, 0] = tile.factors, tile.importance
        with turn_on(self._key.device):
            found = list(request.infer(None).to_tuple())
        self._idle.append(request)
        return found

    def _check(self) -> None:
        key, rng = self._key, np.random.default_rng(0)
        factors, importance = np.exp(rng.standard_normal((2, *key.shape[1:]), np.float32) / 2)
        probe = Search(key.format, rng.standard_normal(key.shape, np.float32).astype(key.dtype), factors, importance)
        if not _error_of(probe, *self(probe)) <= _MOST_ERROR * _error_of(probe, *search_tile(probe)):
            raise DeviceError(
                f"OpenVINO's {key.device} device computes the search for {key.format.name} wrongly, so it is refused. "
                "Use another device or backend."
            )


def _error_of(job: Search, codes: NDArray[Any], scale: NDArray[Any], zero_point: NDArray[Any] | int = 0) -> float:
    table = job.format.table
    levels = codes - zero_point if table is None else np.take(table, codes.astype(int), mode="clip")
    return float((np.square(job.values * job.factors - levels * scale, dtype=float) * job.importance).sum())
