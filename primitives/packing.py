"""Codes to bytes and back, as OpenVINO stores them: low nibble first, two's complement, rows not padded."""

from .arrays import Array, arrays_of
from .formats import Format


def pack(codes: Array, fmt: Format) -> Array:
    """Whole numbers of any type and shape as flat bytes."""
    arrays = arrays_of(codes)
    flat = arrays.cast(arrays.cast(codes, "int8" if fmt.symmetric else "uint8"), "uint8").reshape(-1)
    if fmt.bits == 8:
        return flat
    packed = flat[0::2] & 15
    packed[: len(flat) // 2] |= flat[1::2] << 4
    return packed


def unpack(packed: Array, fmt: Format, count: int) -> Array:
    """`count` codes, one to a byte: int8 if the format is symmetric, else uint8."""
    arrays = arrays_of(packed)
    dtype = "int8" if fmt.symmetric else "uint8"
    if fmt.bits == 8:
        return arrays.cast(packed, dtype)
    codes = arrays.empty((len(packed), 2), dtype)
    # Shifting down from the top of a signed byte extends the sign.
    codes[:, 0] = arrays.cast(packed << 4, dtype) >> 4
    codes[:, 1] = arrays.cast(packed, dtype) >> 4
    return codes.reshape(-1)[:count]
