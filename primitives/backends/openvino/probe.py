"""Every graph is checked against the reference before it is trusted."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import DeviceError
from ..base import Job
from ..numpy import NumpyBackend
from .compiled import CompiledPrimitive

_ROWS = 8


def check_against_reference(compiled: CompiledPrimitive, shape: tuple[int, int, int]) -> None:
    expected, actual = _probe(compiled, shape), _probe(compiled, shape)
    NumpyBackend().run(expected)
    compiled.run(actual)
    for name in ("scale", "zero_point", "result"):
        if not np.array_equal(getattr(expected, name), getattr(actual, name)):
            raise DeviceError(
                f"OpenVINO's {compiled.key.device} device computes the {name.replace('_', ' ')} of "
                f"{compiled.key.primitive.format.name} wrongly, so it is refused. Use another device or backend."
            )


def _probe(compiled: CompiledPrimitive, shape: tuple[int, int, int]) -> Job:
    """Random groups, groups full of ties, and one-signed groups."""
    primitive = compiled.key.primitive
    fmt = primitive.format
    shape = (min(shape[0], _ROWS), shape[1], min(shape[2], _ROWS))
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    ends = (fmt.lowest, fmt.highest) if fmt.table is None else (-fmt.steps, fmt.steps)
    values[1::4] = np.clip(np.rint(values[1::4] * fmt.steps) / 2, *ends)
    values[2::4] = np.abs(values[2::4])
    scale = np.ones((shape[0], 1, shape[2]), np.float32)
    zero_point = None if fmt.symmetric else np.zeros(scale.shape, np.uint8)
    result: NDArray[Any] = np.zeros(shape, np.float32 if primitive.decompresses else np.int8)
    if primitive.packs:
        result = np.zeros(fmt.packed_bytes(values.size), np.uint8)
    job = Job(primitive, values.astype(compiled.key.dtype), scale, zero_point, result)
    if not primitive.fits_scale:
        NumpyBackend().run(replace(job, primitive=replace(primitive, fits_scale=True), result=result.copy()))
    return job.tiles(shape)[0]
