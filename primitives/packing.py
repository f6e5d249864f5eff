"""Codes to bytes and back, as OpenVINO stores them. Rows are not padded.

The first code takes the lowest bits, and i4 is two's complement. With split planes, eight 3-bit codes take two bytes of
their low bits and one of their top bits, each with the first code highest.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Array, Arrays, arrays_of
from .formats import Format

# For each code of a run, the parts of it: which byte, how far up in the byte, how far up in the code, and a mask.
_Places = list[list[tuple[int, int, int, int]]]
_PLANES: _Places = [[(index // 4, 6 - index % 4 * 2, 0, 3), (2, 7 - index, 2, 1)] for index in range(8)]
_STREAMS: dict[int, _Places] = {
    2: [[(0, 2 * index, 0, 3)] for index in range(4)],
    3: [[(*divmod(3 * index + bit, 8), bit, 1) for bit in range(3)] for index in range(8)],
}


def _runs(fmt: Format, count: int, arrays: Arrays) -> tuple[_Places, Array]:
    """The places of the fewest codes that fill whole bytes, and zeroed bytes for enough such runs."""
    places = _PLANES if fmt.split_planes else _STREAMS[fmt.bits]
    runs = arrays.empty((-(-count // len(places)), fmt.packed_bytes(len(places))), "uint8")
    runs[:] = 0
    return places, runs


def pack_pairs(codes: NDArray[Any], fmt: Format, out: NDArray[np.uint8]) -> None:
    """Contiguous 4-bit codes, a byte each and even in number, into `out`. As words, NumPy does many at a time."""
    words = codes.view("<u2")
    words = (words & 0x0F0F if fmt.lowest else words) * 0x0110  # both now lie in the upper byte
    words >>= 8
    np.copyto(out, words.reshape(out.shape), "unsafe")


def pack(codes: Array, fmt: Format) -> Array:
    """Whole numbers of any type and shape as flat bytes."""
    arrays = arrays_of(codes)
    flat = arrays.cast(arrays.cast(codes, "int8" if fmt.lowest else "uint8"), "uint8").reshape(-1)
    if fmt.bits == 8:
        return flat
    if fmt.bits == 4 and isinstance(flat, np.ndarray) and len(flat) % 2 == 0:
        packed = np.empty(len(flat) // 2, np.uint8)
        pack_pairs(np.ascontiguousarray(flat), fmt, packed)
        return packed
    if fmt.bits == 4:  # in fewer passes than the others
        packed = flat[0::2] & 15
        packed[: len(flat) // 2] |= flat[1::2] << 4
        return packed
    (places, runs), flat = _runs(fmt, len(flat), arrays), flat + fmt.offset
    for index, parts in enumerate(places):
        column = flat[index :: len(places)]
        for byte, in_byte, in_code, mask in parts:
            runs[: len(column), byte] |= (column >> in_code & mask) << in_byte
    return runs.reshape(-1)[: fmt.packed_bytes(len(flat))]


def unpack(packed: Array, fmt: Format, count: int) -> Array:
    """`count` codes, one to a byte: int8 if they can be negative, else uint8."""
    arrays = arrays_of(packed)
    dtype = "int8" if fmt.lowest else "uint8"
    if fmt.bits == 8:
        return arrays.cast(packed, dtype)
    if fmt.bits == 4:
        codes = arrays.empty((len(packed), 2), dtype)
        # Shifting down from the top of a signed byte extends the sign.
        codes[:, 0] = arrays.cast(packed << 4, dtype) >> 4
        codes[:, 1] = arrays.cast(packed, dtype) >> 4
        return codes.reshape(-1)[:count]
    places, runs = _runs(fmt, count, arrays)
    runs.reshape(-1)[: len(packed)] = packed
    codes = arrays.empty((len(runs), len(places)), dtype)
    for index, parts in enumerate(places):
        codes[:, index] = sum((runs[:, byte] >> in_byte & mask) << in_code for byte, in_byte, in_code, mask in parts)
    return codes.reshape(-1)[:count] - fmt.offset
