"""The operations that a GPU does not do rightly by itself."""

import openvino as ov
import openvino.opset13 as opset

from ...arithmetic import Value
from .devices import runs_on_the_cpu
from .ops import GraphOps, Table, Term, node_of

_SPLITTER = 2.0**12 + 1
_ROOM = 2.0**16  # values are split at a smaller size, so that the splitter cannot overflow them
_HUGE = 3e38


def ops_for(device: str, table: Table | None = None) -> GraphOps:
    """With AVX2, a CPU has too few registers for a GPU's graph."""
    return GraphOps(table) if runs_on_the_cpu(device) else GpuOps(table)


class GpuOps(GraphOps):
    def count_below(self, x: Term, bounds: ov.Node) -> ov.Node:
        """A binary search, since the plugin's Bucketize reads only the first bound."""
        length, count = bounds.shape[0], Term(node_of(0.0))
        for step in (2.0**power for power in reversed(range(length.bit_length()))):
            place = self.clamp(count + (step - 1), 0, length - 1)
            bound = Term(opset.gather(bounds, opset.convert(place.node, "i32"), 0))
            count = self.select(x > bound, place + 1.0, count)
        return opset.convert(count.node, "i32")

    def divide(self, x: Value, y: Value) -> Term:
        """OpenCL lets a quotient be off by a few units in the last place, so it gets one step of correction.

        The remainder is found exactly, from halves whose products need no rounding (Dekker). About a millionth of a
        unit is left, which changes a result only where the true quotient is as near to a tie as that.
        """
        remainder, divisor = Term(node_of(x)), Term(node_of(y))
        rough = self._kept(super().divide(x, y))
        divisor_halves = self._halves(divisor)
        for half in self._halves(rough):
            for other in divisor_halves:
                remainder = self._kept(remainder - half * other)
        return self._kept(rough + self._kept(super().divide(remainder, divisor)))

    def _halves(self, x: Term) -> tuple[Term, Term]:
        """Of twelve bits each, which add up to it (Veltkamp)."""
        shifted = self._kept(x * (_SPLITTER / _ROOM))
        excess = self._kept(shifted - x * (1 / _ROOM))
        high = self._kept((shifted - excess) * _ROOM)
        return high, self._kept(x - high)

    def _kept(self, x: Term) -> Term:
        """The clamp keeps compilers from rearranging what lies on its two sides."""
        return self.clamp(x, -_HUGE, _HUGE)
