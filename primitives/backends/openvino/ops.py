"""The formulas' operations as OpenVINO nodes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ...arithmetic import Value
from ...formats import Format
from ...tables import levels_of

_POWERS = np.exp2(np.arange(-24, 16, dtype=np.float32))  # all that f16 holds


@dataclass(frozen=True)
class Term:
    """A node under Python's operators. OpenVINO's own operators would make a Python float an f64 constant."""

    node: ov.Node

    def __add__(self, other: Value) -> "Term":
        return Term(opset.add(self.node, node_of(other)))

    def __sub__(self, other: Value) -> "Term":
        return Term(opset.subtract(self.node, node_of(other)))

    def __mul__(self, other: Value) -> "Term":
        return Term(opset.multiply(self.node, node_of(other)))

    def __lt__(self, other: Value) -> "Term":
        return Term(opset.less(self.node, node_of(other)))

    def __gt__(self, other: Value) -> "Term":
        return Term(opset.greater(self.node, node_of(other)))

    def __ge__(self, other: Value) -> "Term":
        return Term(opset.greater_equal(self.node, node_of(other)))


def node_of(value: Term | float) -> ov.Node:
    return value.node if isinstance(value, Term) else opset.constant(np.float32(value))


class Table(NamedTuple):
    """A table's levels as inputs of a graph, which then serves every table of that length."""

    bounds: ov.Node
    entries: ov.Node  # the levels, or their codes
    outermost: ov.Node


@dataclass(frozen=True)
class GraphOps:
    """Reductions drop their axis: the plugin works through a trailing axis of length one a value at a time."""

    table: Table | None = None  # in place of the format's own

    def min(self, groups: Term) -> Term:
        return Term(opset.reduce_min(groups.node, [1], keep_dims=False))

    def max(self, groups: Term) -> Term:
        return Term(opset.reduce_max(groups.node, [1], keep_dims=False))

    def abs(self, x: Term) -> Term:
        return Term(opset.abs(x.node))

    def select(self, condition: Term, then: Value, otherwise: Value) -> Term:
        return Term(opset.select(condition.node, node_of(then), node_of(otherwise)))

    def clamp(self, x: Term, low: float, high: float) -> Term:
        return Term(opset.clamp(x.node, low, high))

    def round(self, x: Term) -> Term:
        return Term(opset.round(x.node, "half_to_even"))

    def divide(self, x: Value, y: Value) -> Term:
        quotient = opset.divide(node_of(x), node_of(y))
        quotient.get_rt_info()["nonconvertable_divide_0"] = True  # else it becomes x * (1 / y)
        return Term(quotient)

    def across(self, reduce: str, x: Term, axis: int) -> Term:
        return Term(getattr(opset, f"reduce_{reduce}")(x.node, [axis], keep_dims=True))

    def between(self, x: Term, low: Term, high: Term) -> Term:
        return Term(opset.minimum(opset.maximum(x.node, low.node), high.node))

    def binade(self, x: Term) -> tuple[Term, Term]:
        index = self.count_below(x, opset.constant(np.nextafter(_POWERS[1:], np.float32(0))))
        power, reciprocal = (opset.gather(opset.constant(each), index, 0) for each in (_POWERS, 1 / _POWERS))
        return Term(power), Term(reciprocal)

    def outermost(self, fmt: Format) -> Term:
        return Term(self.table.outermost if self.table else node_of(np.abs(levels_of(fmt).values).max()))

    def level(self, steps: Term, fmt: Format) -> Term:
        return self._looked_up(levels_of(fmt).values, steps, fmt)

    def code(self, steps: Term, fmt: Format) -> Term:
        return self._looked_up(levels_of(fmt).codes, steps, fmt)

    def constant(self, values: Value) -> Term:
        return Term(opset.constant(values))

    def count_below(self, x: Term, bounds: ov.Node) -> ov.Node:
        """How many of the rising bounds are less than each value, as i32."""
        return opset.bucketize(x.node, bounds, "i32", with_right_bound=True)

    def _looked_up(self, entries: Value, steps: Term, fmt: Format) -> Term:
        own = levels_of(fmt).bounds[:-1], entries.astype(np.float32)
        bounds, found = self.table[:2] if self.table else map(opset.constant, own)
        return Term(opset.gather(found, self.count_below(steps, bounds), 0))
