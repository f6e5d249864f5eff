"""The formulas, written once over operations that NumPy, OpenVINO and Torch each supply.

Values are float32 and shaped `[outer, group, inner]`. `+`, `-`, `*`, `<`, `>` and `>=` are the engine's own.
"""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from .formats import Format
from .scales import F16_BITS, F16_LEAST, F16_MOST, largest_scale, scale_bits

Value: TypeAlias = Any

EPSILON = 2.0**-23
_BEYOND_ANY_CODE = 2.0**17  # and any entry of a table
_F16_LEAST_NORMAL = 2.0**-14


class Ops(Protocol):
    def min(self, groups: Value) -> Value: ...
    def max(self, groups: Value) -> Value: ...
    def abs(self, x: Value) -> Value: ...
    def select(self, condition: Value, then: Value, otherwise: Value) -> Value: ...
    def clamp(self, x: Value, low: float, high: float) -> Value: ...

    def round(self, x: Value) -> Value:
        """Ties go to even."""

    def divide(self, x: Value, y: Value) -> Value:
        """Correctly rounded, and never a multiplication by the reciprocal."""

    def binade(self, x: Value) -> tuple[Value, Value]:
        """The largest power of two that is not above it, and that power's reciprocal. It is within f16's range."""

    def outermost(self, fmt: Format) -> Value:
        """The largest magnitude in the format's table."""

    def level(self, steps: Value, fmt: Format) -> Value:
        """The table's nearest entry. A tie goes to the lower one."""

    def code(self, steps: Value, fmt: Format) -> Value:
        """That entry's place in the table."""


@dataclass(frozen=True)
class Primitive:
    """One of the four primitives, for one format."""

    format: Format
    fits_scale: bool = True  # else the scale and zero point are given
    decompresses: bool = False  # else the result is the codes
    invert_scale: bool = False

    @property
    def packs(self) -> bool:
        """Whether backends give packed bytes. A tile of narrower codes need not start on a byte."""
        return not self.decompresses and self.format.bits >= 4


def away_from_zero(ops: Ops, scale: Value) -> Value:
    return ops.select(ops.abs(scale) < EPSILON, EPSILON, scale)


def fit_asymmetric(ops: Ops, groups: Value, fmt: Format) -> tuple[Value, Value]:
    """Scale and zero point that map each group's range onto the format's levels."""
    # Zero must be inside the range, or the clamped zero point shifts a one-signed group.
    low, high = ops.min(groups), ops.max(groups)
    below, above = ops.select(low < 0.0, ops.abs(low), 0.0), ops.select(high < 0.0, 0.0, high)
    scale = away_from_zero(ops, ops.divide(above + below, float(fmt.steps)))
    return scale, ops.round(ops.clamp(ops.divide(below, scale), fmt.lowest, fmt.highest))


def fit_symmetric(ops: Ops, groups: Value, fmt: Format) -> Value:
    """The scale, of either sign, that puts each group's largest magnitude on the lowest level."""
    below, high = ops.abs(ops.min(groups)), ops.max(groups)
    return away_from_zero(ops, ops.divide(ops.select(below >= high, below, high * -1.0), float(fmt.steps)))


def fit_table(ops: Ops, groups: Value, fmt: Format) -> Value:
    """The stored scale that puts each group's largest magnitude on the outermost level."""
    below, high = ops.abs(ops.min(groups)), ops.max(groups)
    scale = away_from_zero(ops, ops.divide(ops.select(below >= high, below, high), ops.outermost(fmt)))
    size = ops.clamp(scale, F16_LEAST, F16_MOST)
    if fmt.scale_type == "f8e8m0":  # upward, so that no value is clipped
        power, _ = ops.binade(size)
        size = ops.select(power < size, power * 2.0, power)
    elif fmt.scale_type != "f16":
        size = _with_bits(ops, size, scale_bits(fmt), *ops.binade(size))
    size = ops.clamp(size, F16_LEAST, largest_scale(fmt))
    size = _with_bits(ops, size, F16_BITS, *ops.binade(ops.clamp(size, _F16_LEAST_NORMAL, F16_MOST)))
    return ops.select(scale > F16_MOST, scale, size)  # one that f16 cannot hold is left for the caller to notice


def _with_bits(ops: Ops, x: Value, bits: int, power: Value, reciprocal: Value) -> Value:
    return ops.round(x * reciprocal * 2.0 ** (bits - 1)) * power * 2.0 ** (1 - bits)


def fit(ops: Ops, groups: Value, fmt: Format) -> tuple[Value, Value | None]:
    if fmt.table is not None:
        return fit_table(ops, groups, fmt), None
    return (fit_symmetric(ops, groups, fmt), None) if fmt.symmetric else fit_asymmetric(ops, groups, fmt)


def encode(ops: Ops, groups: Value, scale: Value, zero_point: Value | None, primitive: Primitive) -> Value:
    """The codes, or for a table that is to be decompressed, the entries that they stand for."""
    fmt = primitive.format
    if primitive.invert_scale:
        # The clamp changes no code. It keeps compilers from fusing the product into the sum below.
        steps = ops.clamp(groups * ops.divide(1.0, scale), -_BEYOND_ANY_CODE, _BEYOND_ANY_CODE)
    else:
        steps = ops.divide(groups, scale)
    if fmt.table is not None:
        return ops.level(steps, fmt) if primitive.decompresses else ops.code(steps, fmt)
    if zero_point is not None:
        steps = steps + zero_point
    return ops.round(ops.clamp(steps, fmt.lowest, fmt.highest))


def decode(codes: Value, scale: Value, zero_point: Value | None) -> Value:
    return (codes if zero_point is None else codes - zero_point) * scale


def apply(
    ops: Ops, primitive: Primitive, groups: Value, scale: Value | None, zero_point: Value | None
) -> tuple[Value, Value, Value | None]:
    """The primitive's result, and the scale and zero point that it used."""
    if primitive.fits_scale:
        scale, zero_point = fit(ops, groups, primitive.format)
    codes = encode(ops, groups, scale, zero_point, primitive)
    return decode(codes, scale, zero_point) if primitive.decompresses else codes, scale, zero_point
