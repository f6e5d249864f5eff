"""Runs a job tile by tile on one cached, compiled graph."""

import math
import threading
from collections.abc import Sequence

import numpy as np
import openvino as ov

from ...arrays import Array, dtype_name
from ...parallel import for_each
from ...search import Found, Search, in_tiles
from ...toggles import Toggles
from ..base import Backend, Job, tile_shape
from ..cache import GRAPHS
from .compiled import CompiledPrimitive
from .devices import checked_device
from .graph import GraphKey, with_any_table
from .probe import check_against_reference
from .search import CompiledSearch, SearchKey

_CPU_TILE = 1 << 19  # a smaller one is not worth the handing over to a stream, and a larger one leaves the cache
_CPU_THREADS = 16  # more would only queue for the GIL between tiles
_ACCELERATOR_TILE = 1 << 21  # large enough to hide the cost of a launch
_ACCELERATOR_THREADS = 4  # enough to overlap transfers with work
_CPU_SEARCHED, _ACCELERATOR_SEARCHED = (32, 256), (64, 2048)  # a tile's rows and columns, which every candidate copies

_shared = threading.local()


class OpenVinoBackend(Backend):
    name = "openvino"

    def __init__(self, device: str, threads: int, toggles: Toggles) -> None:
        self.device = checked_device(device)
        self._toggles = toggles
        self._threads = min(threads, _CPU_THREADS if self.device == "CPU" else _ACCELERATOR_THREADS)

    def run(self, job: Job) -> bool:
        _, size, inner = job.groups.shape
        shape = tile_shape(size, inner, _CPU_TILE if self.device == "CPU" else _ACCELERATOR_TILE)
        compiled = self._compiled(job, shape)
        non_finite = threading.Event()

        def run_tile(tile: Job) -> None:
            if not compiled.run(tile):
                non_finite.set()

        for_each(run_tile, job.tiles(shape), self._threads)
        return not non_finite.is_set()

    def _compiled(self, job: Job, shape: tuple[int, int, int]) -> CompiledPrimitive:
        toggles = self._toggles
        dimensions = shape[:2] if shape[2] == 1 else shape
        key = GraphKey(
            with_any_table(job.primitive),
            "float32" if toggles.input_dtype == "float32" else dtype_name(job.groups),
            (-1,) * len(dimensions) if toggles.dynamic_compression else dimensions,
            toggles.int8_output,
            self.device,
            self._threads,
        )

        def build() -> CompiledPrimitive:
            compiled = CompiledPrimitive(key)
            check_against_reference(compiled, shape)
            return compiled

        return GRAPHS.get(key, build, bypass=toggles.recompile)

    def search(self, job: Search) -> Found | None:
        if job.format.learned:  # each weight's table would need a graph of its own
            return None
        _, groups, size = job.values.shape
        rows, columns = _CPU_SEARCHED if self.device == "CPU" else _ACCELERATOR_SEARCHED
        most = max(1, columns // size)
        groups = most if self.device == "CPU" else math.ceil(groups / math.ceil(groups / most))  # with no padding
        key = SearchKey(job.format, dtype_name(job.values), (rows, groups, size), self.device, self._threads)
        compiled = GRAPHS.get(key, lambda: CompiledSearch(key), bypass=self._toggles.recompile)
        return in_tiles(job, compiled, key.shape[:2], self._threads)

    def output(self, role: str, shape: Sequence[int], dtype: str) -> Array:
        if not self._toggles.share_outputs:
            return super().output(role, shape, dtype)
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not hasattr(_shared, role) or len(getattr(_shared, role)) < size:
            setattr(_shared, role, ov.Tensor(ov.Type.u8, [max(size, 1)]).data)
        return getattr(_shared, role)[:size].view(dtype).reshape(shape)
