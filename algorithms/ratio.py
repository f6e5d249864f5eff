"""Which weights get the narrow format, when only a share of them may."""

from collections.abc import Sequence

from ..primitives.arrays import Array, arrays_of
from ..primitives.engine import Engine
from ..primitives.formats import Format
from ..primitives.layout import Layout

_SLICE_VALUES = 1 << 21


def relative_loss(engine: Engine, weight: Array, fmt: Format, layout: Layout) -> float:
    """The squared rounding error over the squared weight, a slice at a time."""
    arrays = arrays_of(weight)
    order, shape = layout.as_groups()
    groups = arrays.dense(weight.reshape(layout.grouped_shape), order).reshape(shape)
    rows = max(1, _SLICE_VALUES // (shape[1] * shape[2]))
    error = energy = 0.0
    for start in range(0, shape[0], rows):
        piece = groups[start : start + rows]
        restored = engine.compress_decompress(piece, fmt, Layout(tuple(piece.shape), (1,)))
        original = arrays.cast(piece, "float64")
        error += float(((original - restored) ** 2).sum())
        energy += float((original**2).sum())
    return error / energy if energy else 0.0


def least_lossy(counts: Sequence[int], losses: Sequence[float], ratio: float) -> set[int]:
    """Indices of the weights that lose least, holding together at most `ratio` of all values."""
    room = ratio * sum(counts)
    chosen = set()
    for index in sorted(range(len(counts)), key=lambda index: losses[index]):
        if counts[index] <= room:
            chosen.add(index)
            room -= counts[index]
    return chosen
