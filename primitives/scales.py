"""Scales as models store them: f16, a power of two (MX), or fp8 times one unit for the whole weight (NVFP4)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .formats import STORED_TYPES, Format

Floats = NDArray[np.float32]
StoredScales = tuple[NDArray[Any], float | None]

F16_LEAST, F16_MOST = 2.0**-24, 65504.0  # the runtime widens every scale to f16
_SIGNIFICANT_BITS = {"f8e4m3": 4, "f8e8m0": 1}
F16_BITS = 11
_E4M3_MOST = 448.0


def scale_bits(fmt: Format) -> int:
    """The significant bits of a stored scale."""
    return _SIGNIFICANT_BITS.get(fmt.scale_type, F16_BITS)


def largest_scale(fmt: Format) -> float:
    return 2.0**15 if fmt.scale_type in _SIGNIFICANT_BITS else F16_MOST


def nearest_stored(scale: Floats, fmt: Format) -> Floats:
    """The nearest scales that the format can store. None is zero."""
    size = np.clip(np.abs(scale), F16_LEAST, F16_MOST)
    if bits := _SIGNIFICANT_BITS.get(fmt.scale_type):
        fraction, exponent = np.frexp(size)
        size = np.minimum(np.ldexp(np.rint(fraction * 2**bits), exponent - bits), largest_scale(fmt))
    return np.copysign(size.astype(np.float16).astype(np.float32), scale)


def as_stored(scale: Floats, fmt: Format) -> StoredScales:
    """The scales in their stored type, and what they must then be multiplied by.

    That unit is a power of two, so it changes no scale but those over 2^14 times smaller than the weight's largest.
    """
    if fmt.scale_type == "f8e8m0":  # they are powers of two, and this is many times as fast as a conversion
        exponents = scale.astype(np.float32, copy=False).view(np.uint32) >> 23
        return exponents.astype(np.uint8).view(STORED_TYPES[fmt.scale_type]), None
    if fmt.scale_type != "f8e4m3":
        return scale.astype(STORED_TYPES[fmt.scale_type]), None
    unit = 2.0 ** float(np.ceil(np.log2(np.abs(scale).max() / _E4M3_MOST)))
    return (scale / unit).astype(STORED_TYPES[fmt.scale_type]), unit
