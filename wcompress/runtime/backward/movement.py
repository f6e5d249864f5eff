"""Rules for operations that only move, repeat or drop values."""

import numpy as np

from ...ir.nodes import constant_behind
from .expressions import Tensor, counting, joined, node_of, op
from .step import Rules, Step


def added_at(places: Tensor, gradient: Tensor, count: Tensor) -> Tensor:
    """A flat tensor of `count` sums."""
    zeros = op("Broadcast", 0.0, count)
    return op("ScatterElementsUpdate", zeros, places.reshape([-1]), gradient.reshape([-1]), 0, reduction="sum")


def count_of(x: Tensor) -> Tensor:
    return op("ReduceProd", x.shape(), [0], keep_dims=True)


def _by_tracing(s: Step) -> Tensor:
    """The operation runs on the values' own numbers, which says where each has gone. Padding has the number zero."""
    zero, count = np.array(0, np.int32), count_of(s.x)
    numbers = (counting(count, "i32") + np.array(1, np.int32)).reshape(s.x.shape())
    others = (zero if each.output.get_element_type().is_real() else each for each in s.inputs[1:])
    sums = added_at(s.again(numbers, *others), s.gradient, count + 1)
    return op("Slice", sums, [1], count + 1, [1]).reshape(s.x.shape())


def _transposed_back(s: Step) -> Tensor:
    return s.gradient.transpose(np.argsort(s.axes(1) or range(s.x.rank)[::-1]).tolist())


def _broadcast(s: Step) -> Tensor:
    return _by_tracing(s) if s.attributes["mode"].lower() == "explicit" else s.gradient.summed_to(s.x)


def _pieces(s: Step) -> list[Tensor]:
    axis = s.attributes["axis"]
    lengths = joined(*(each.shape([axis]) for each in s.inputs))
    return [Tensor(output) for output in node_of("VariadicSplit", s.gradient, axis, lengths).outputs()]


def _rejoined(s: Step) -> Tensor:
    pieces = zip(s.gradients, s.node.outputs(), strict=True)
    return joined(*(gradient or Tensor(output).filled(0.0) for gradient, output in pieces), axis=s.axes(1)[0])


def _top(s: Step) -> Tensor:
    return op("ScatterElementsUpdate", s.x.filled(0.0), Tensor(s.node.output(1)), s.gradient, s.attributes["axis"])


def _overwrites(s: Step) -> bool:
    reduction = s.attributes.get("reduction", "none").lower()
    if reduction not in ("none", "sum") or not s.attributes.get("use_init_val", True):
        raise s.unknown(f"the reduction {reduction}")
    return bool(reduction == "none")


def _not_overwritten(s: Step) -> Tensor:
    return s.again(s.gradient, s.inputs[1], s.inputs[2].filled(0.0), *s.inputs[3:]) if _overwrites(s) else s.gradient


def _scattered_elements(s: Step) -> Tensor:
    _overwrites(s)
    return op("GatherElements", s.gradient, s.inputs[1], axis=s.axes(3)[0])


def _scattered_slices(s: Step) -> Tensor:
    _overwrites(s)
    return op("GatherND", s.gradient, s.inputs[1], batch_dims=0)


def _sliced(s: Step) -> Tensor:
    if len(s.inputs) > 4 and constant_behind(s.node.input_value(4)) is None:
        return _by_tracing(s)
    starts, steps = (constant_behind(s.node.input_value(port)) for port in (1, 3))
    if starts is not None and steps is not None and (starts >= 0).all() and (steps == 1).all():
        # On a GPU, SliceScatter misreads a piece of a split.
        before = np.zeros(s.x.rank, np.int64)
        before[s.axes(4) if len(s.inputs) > 4 else slice(len(starts))] = starts
        return op("Pad", s.gradient, before, s.x.shape() - s.gradient.shape() - before, 0.0, pad_mode="constant")
    if starts is None:  # the CPU plugin crashes on a SliceScatter whose start is computed
        return _by_tracing(s)
    return op("SliceScatter", s.x.filled(0.0), s.gradient, *s.inputs[1:])


_TRACED = (
    "Gather",
    "GatherElements",
    "GatherND",
    "StridedSlice",
    "Tile",
    "Pad",
    "Roll",
    "DepthToSpace",
    "SpaceToDepth",
)

RULES: Rules = {
    **{kind: [lambda s: s.gradient.reshape(s.x.shape())] for kind in ("Reshape", "Squeeze", "Unsqueeze")},
    **{kind: [_by_tracing] for kind in _TRACED},
    "Transpose": [_transposed_back],
    "Broadcast": [_broadcast],
    "Slice": [_sliced],
    "Concat": lambda s, port: s.once(_pieces)[port],
    "Split": [_rejoined],
    "VariadicSplit": [_rejoined],
    "TopK": [_top],
    "ScatterElementsUpdate": [_not_overwritten, None, _scattered_elements],
    "ScatterNDUpdate": [_not_overwritten, None, _scattered_slices],
}
