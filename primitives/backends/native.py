"""The fused C kernels, spread over plain threads."""

from collections.abc import Callable
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import FLOAT_TYPES, Array, dtype_name
from ..errors import WcompressError, one_of
from ..extensions import HOW_TO_GET_THEM, load_extension
from ..formats import Format
from ..packing import pack
from ..parallel import for_each
from ..scales import largest_scale, scale_bits
from ..search import CANDIDATES, Found, Search, candidates_of, splitter_of
from ..sweep import Sweep
from ..tables import levels_of
from ..toggles import allows_instructions
from .base import Backend, Job

_SEARCH_COST = 2  # for a byte of values, in what min/max takes for one
_LEAST_PER_THREAD = 1 << 17  # fewer values are done before another thread wakes
_PARTS_PER_THREAD = 4  # so that a delayed thread holds up little


@cache
def extension() -> ModuleType | None:
    return load_extension("_native")


def instruction_sets() -> tuple[str, ...]:
    """Those that were built and that this processor runs, fastest first."""
    module = extension()
    return tuple(filter(allows_instructions, module.instruction_sets())) if module else ()


def kernel_arguments(job: Job) -> tuple[tuple[int, ...], Array]:
    """The job's settings in the order of `wc_job` in csrc/job.h, and its table."""
    primitive = job.primitive
    settings = (
        FLOAT_TYPES.index(dtype_name(job.groups)),
        primitive.format.bits,
        primitive.format.symmetric,
        primitive.fits_scale,
        primitive.decompresses,
        primitive.invert_scale,
        scale_bits(primitive.format),
        *job.groups.shape,
    )
    return settings, _table_of(primitive.format)


def search_arguments(job: Search) -> tuple[Any, ...]:
    """The settings and the inputs, in the order of `wc_search`."""
    fmt = job.format
    kind = FLOAT_TYPES.index(dtype_name(job.values)), fmt.bits, fmt.symmetric
    settings = *kind, *job.values.shape, fmt.steps, splitter_of(fmt), largest_scale(fmt)
    return settings, job.values.view(np.uint8), job.factors, job.importance, _in_every_lane(fmt), _table_of(fmt)


def sweep_arguments(job: Sweep) -> tuple[Any, ...]:
    """In the order of `wc_sweep`."""
    settings = job.format.bits, job.format.symmetric, *job.wanted.shape
    inputs = job.groups, job.feedback, job.gains, job.pulls, job.scale, job.zero_point, job.wanted
    return settings, _table_of(job.format), *inputs, job.errors, job.steps


@lru_cache(32)
def _in_every_lane(fmt: Format) -> Array:
    """Of equal candidates the first wins, so repeating the last changes nothing."""
    candidates = candidates_of(fmt)
    return np.pad(candidates, ((0, 0), (0, CANDIDATES - candidates.shape[1])), "edge")


@lru_cache(32)
def _table_of(fmt: Format) -> Array:
    if fmt.table is None:
        return np.empty(0, np.uint8)
    levels = levels_of(fmt)
    return np.append(np.array([levels.values, levels.codes], np.float32).view(np.uint8), levels.guesses)


class NativeBackend(Backend):
    name = "native"

    def __init__(self, threads: int, instruction_set: str | None = None) -> None:
        module = extension()
        if module is None:
            raise WcompressError(f"The native backend was not built. {HOW_TO_GET_THEM}")
        self._module, self._threads = module, threads
        present = instruction_sets()
        self.instruction_set = one_of(instruction_set or present[0], present, "The instruction set")

    def run(self, job: Job) -> bool:
        zero_point = bytearray() if job.zero_point is None else job.zero_point
        buffers = (job.groups.view(np.uint8), job.scale, zero_point, job.result)
        return all(self._spread(self._module.run, job.groups.size, *kernel_arguments(job), *buffers))

    def search(self, job: Search) -> Found:
        fmt, (rows, groups, _) = job.format, job.values.shape
        scale = np.empty((rows, groups, 1), np.float32)
        zero_point = np.empty(0 if fmt.symmetric else scale.shape, np.uint8)
        codes = np.empty(fmt.packed_bytes(job.values.size) if fmt.bits == 4 else job.values.size, np.uint8)
        self._search(*search_arguments(job), scale, zero_point, codes)
        if fmt.bits < 4:
            codes = pack(codes.view(np.int8), fmt)
        return codes, scale, None if fmt.symmetric else zero_point

    def _search(self, settings: tuple[float, ...], values: Array, *others: Array) -> None:
        self._spread(self._module.search, values.size * _SEARCH_COST, settings, values, *others)

    def sweep(self, job: Sweep) -> bool:
        return bool(self._module.sweep(self.instruction_set, *sweep_arguments(job)))

    def _spread(self, kernel: Callable[..., bool], values: int, *arguments: object) -> list[bool]:
        worthwhile = max(1, values // _LEAST_PER_THREAD)
        threads = min(self._threads, worthwhile)
        parts = max(threads, min(threads * _PARTS_PER_THREAD, worthwhile // 4))
        results: list[bool] = []
        for_each(
            lambda part: results.append(kernel(self.instruction_set, *arguments, part, parts)), range(parts), threads
        )
        return results
