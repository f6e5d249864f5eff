"""The float values of a GGUF tensor, and its codes where they are on one of our grids."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ....system.digest import digest
from ....system.pages import Span
from ..grid import DEQUANTIZED, MXFP4, Codes, Dequantized, Floats, Grid, powers_of_two
from ..tensors import StoredTensor, Tensor
from ..tiles import Tiled, row_tiles
from .header import Gguf, GgufTensor

_FLOATS: dict[str, Any] = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_BLOCK = 32
Order = NDArray[np.intp]


def in_halves(file: Gguf, name: str, heads: int) -> Order:
    """The rows are those of so many heads, and each head's pairs go back into its two halves."""
    if (rows := file.tensors[name].shape[0]) % (2 * heads):
        raise file.refusal(f"the {rows} rows of {name} are not those of {heads} heads")
    return np.arange(rows).reshape(heads, -1, 2).swapaxes(1, 2).reshape(-1)


def unstacked(stack: GgufTensor) -> list[GgufTensor]:
    path, start, size = stack.span
    size //= stack.shape[0]
    return [GgufTensor(Span(path, start + i * size, size), stack.type, stack.shape[1:]) for i in range(stack.shape[0])]


def float_weight(
    file: Gguf, name: str, tensor: GgufTensor, order: Order | None = None, below: GgufTensor | None = None
) -> Tensor:
    """`order` picks its rows. It goes on into those of a tensor `below`, which has the same type and shape."""
    parts, rounded_as = [tensor, *filter(None, [below])], f"GGUF {tensor.type}"
    if order is not None and not (tensor.shape and order.max() < tensor.shape[0] * len(parts)):
        raise file.refusal(f"{name}, of shape {list(tensor.shape)}, does not fit the sizes that it states")
    shape, spans = (
        tensor.shape if order is None else (len(order), *tensor.shape[1:]),
        tuple(each.span for each in parts),
    )
    recipe = f"{rounded_as} {list(shape)}, in the order {order is not None and digest([order.tobytes()])}"
    if tensor.type in _FLOATS:
        stored = [StoredTensor(each.span, np.dtype(_FLOATS[tensor.type]), each.shape) for each in parts]
        if order is None:
            return stored[0]
        return Tiled(shape, stored[0].dtype, spans, recipe, "", lambda: _rows(stored, order))
    if len(shape) != 2 or not _is_readable(tensor.type):
        raise file.refusal(f"{name}, of shape {list(shape)}, has the type {tensor.type}")
    in_bytes = tensor.shape[0], tensor.span.size // tensor.shape[0]
    blocks = [StoredTensor(span, np.dtype(np.uint8), in_bytes) for span in spans]
    if grid := _GRIDS.get(tensor.type):
        return Dequantized(shape, spans, recipe, rounded_as, lambda: map(grid, _rows(blocks, order)))

    def tiles() -> Iterator[Floats]:
        import gguf

        return (gguf.dequantize(rows, gguf.GGMLQuantizationType[tensor.type]) for rows in _rows(blocks, order))

    return Tiled(shape, DEQUANTIZED, spans, recipe, rounded_as, tiles)


@cache
def _is_readable(type_name: str) -> bool:
    import gguf

    kind = gguf.GGMLQuantizationType[type_name]
    try:
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        return False
    return True


def _rows(parts: Sequence[StoredTensor], order: Order | None) -> Iterator[NDArray[Any]]:
    values = np.concatenate([part.values() for part in parts]) if parts[1:] else parts[0].values()
    tiles = row_tiles(values.shape if order is None else (len(order), values.shape[-1]))
    return (values[rows if order is None else order[rows]] for rows in tiles)


def _scales(blocks: Codes) -> Floats:
    return blocks[..., :2].view(np.float16)[..., 0].astype(np.float32)


def _nibbles(pairs: Codes) -> Codes:
    """The low halves of a block's bytes are its first 16 codes."""
    words = np.ascontiguousarray(pairs).view(np.uint64)
    codes = np.empty((*words.shape[:-1], 4), np.uint64)
    for word in range(4):
        codes[..., word] = words[..., word % 2] >> np.uint64(word // 2 * 4)
    return codes.view(np.uint8).reshape(len(pairs), -1) & np.uint8(15)


def _q4_0(rows: Codes) -> Grid:
    blocks = rows.reshape(len(rows), -1, 18)
    return Grid(_nibbles(blocks[..., 2:]), 4, _scales(blocks), _BLOCK)


def _q5_0(rows: Codes) -> Grid:
    blocks = rows.reshape(len(rows), -1, 22)
    top_bits = np.unpackbits(blocks[..., 2:6].reshape(len(rows), -1), axis=1, bitorder="little")
    return Grid(_nibbles(blocks[..., 6:]) | top_bits * np.uint8(16), 5, _scales(blocks), _BLOCK)


def _q8_0(rows: Codes) -> Grid:
    blocks = rows.reshape(len(rows), -1, 34)
    return Grid(blocks[..., 2:].reshape(len(rows), -1) + np.uint8(128), 8, _scales(blocks), _BLOCK)


def _mxfp4(rows: Codes) -> Grid:
    blocks = rows.reshape(len(rows), -1, 17)
    return Grid(_nibbles(blocks[..., 1:]), 4, powers_of_two(blocks[..., 0]), _BLOCK, levels=MXFP4)


# The others add a minimum that is no whole number of steps, or have scales that are products of two numbers.
_GRIDS: dict[str, Callable[[Codes], Grid]] = {"Q4_0": _q4_0, "Q5_0": _q5_0, "Q8_0": _q8_0, "MXFP4": _mxfp4}
