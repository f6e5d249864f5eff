"""The time that each candidate takes while a decoder writes one token: as on most CPUs, or as measured on this one."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...core.hardware import CPU
from ...core.weight import Role, WeightInfo
from ...primitives.formats import FORMATS, Scheme
from ..planner import fitting_size
from .candidates import Candidates, FusedWeights
from .sizing import MOST_CHOSEN_EXPERTS

Times = Mapping[WeightInfo, Mapping[Scheme | None, float]]

# Over the time of symmetric 4-bit codes with one scale a channel. docs/speed.md gives the method.
_EIGHT_BITS, _FLOATS, _ZERO_POINTS, _GROUPS = 1.45, 4.0, 1.2, 1.08
_VALUES_FOR_A_GROUP = 5  # that take as long as its scale does


def usual_times(candidates: Mapping[WeightInfo, Candidates]) -> Times:
    """They are the same on every machine, and so is what is chosen by them."""
    return {
        weight: {scheme: _usual_time(weight, scheme) for scheme in options} for weight, options in candidates.items()
    }


def uniform_time(weights: Sequence[WeightInfo], size: float) -> float:
    """Of those weights as `int4_asym` and `int8_asym` give them, or in between where the size is."""
    sizes, times = [], []
    for bits in (4, 8):
        schemes = {weight: _uniform(weight, bits) for weight in weights}
        sizes.append(sum(weight.bytes_as(scheme) for weight, scheme in schemes.items()))
        times.append(sum(for_a_token(weight, _usual_time(weight, scheme)) for weight, scheme in schemes.items()))
    return float(np.interp(size, sizes, times))


def _uniform(weight: WeightInfo, bits: int) -> Scheme:
    if bits == 8 or weight.role not in (Role.LINEAR, Role.EXPERT) or weight.auxiliary:
        return Scheme(FORMATS["int8_asym"])
    return Scheme(FORMATS["int4_asym"], fitting_size([weight], CPU.group_sizes))


def _usual_time(weight: WeightInfo, scheme: Scheme | None) -> float:
    return weight.count * weight.is_multiplied * _for_a_value(scheme)


def _for_a_value(scheme: Scheme | None) -> float:
    if scheme is None:
        return _FLOATS
    fmt, size = scheme.format, scheme.group_size
    for_groups = _GROUPS + _VALUES_FOR_A_GROUP / size if size else 1
    return (_EIGHT_BITS if fmt.bits == 8 else 1) * (1 if fmt.symmetric else _ZERO_POINTS) * for_groups


def for_a_token(weight: WeightInfo, time: float) -> float:
    """A token meets only a few of a block's experts, and none of the parts that serve the language model."""
    experts = math.prod(weight.shape[:-2]) if weight.role == Role.EXPERT else 1
    return 0.0 if weight.auxiliary else time * min(1, MOST_CHOSEN_EXPERTS / experts)


def times_of(sets: Sequence[FusedWeights], times: Times) -> list[list[float]]:
    """For each set, in the order of its candidates."""
    return [fused.totals(lambda weight, scheme: for_a_token(weight, times[weight][scheme])) for fused in sets]
