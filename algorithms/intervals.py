"""95% intervals for the difference between two models that met the same items, or were timed in the same turns."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

Interval = tuple[float, float]

LEAST_TURNS = 6  # with fewer, even the extremes hold the median less than 95 times in 100
_Z, _TAIL = 1.959964, 0.025
_HALVINGS = 50


def of_paired_shares(gained: float, lost: float, items: float) -> Interval:
    """For the change in a share, when so many items became right and so many wrong (Tango, 1998)."""

    def statistic(change: float) -> float:
        linear = -gained - lost + (2 * items - gained + lost) * change
        root = math.sqrt(max(0.0, linear**2 + 8 * items * lost * change * (1 - change)))
        variance = items * ((root - linear) / (2 * items) + change * (1 - change))
        return abs(gained - lost - items * change) / math.sqrt(max(variance, 1e-300))

    def bound(outside: float) -> float:
        inside = (gained - lost) / items
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if statistic(middle) < _Z else (inside, middle)
        return inside

    return bound(-1.0), bound(1.0)


def by_resampling(difference: Callable[[NDArray[np.intp]], float], items: int, resamples: int) -> Interval:
    """The percentile bootstrap (Efron, 1979). `difference` is given the indices of the items to count."""
    rng = np.random.default_rng(0)
    found = [difference(rng.integers(0, items, items)) for _ in range(resamples)]
    low, high = np.quantile(found, [_TAIL, 1 - _TAIL])
    return float(low), float(high)


def of_the_median(values: Sequence[float]) -> Interval | None:
    """From the order of the values alone, so that a few disturbed ones do not move it. None if they are too few."""
    count, ordered = len(values), sorted(values)
    chances = accumulate(math.comb(count, below) / 2**count for below in range(count))
    left_out = sum(chance <= _TAIL for chance in chances) - 1
    return (ordered[left_out], ordered[-1 - left_out]) if left_out >= 0 else None


def items_to_show(margin: float, changed: float = 0) -> int:
    """How many keep the interval within `margin` below the change, if this share of them changes sides."""
    return math.ceil(_Z**2 * max(changed / margin**2, (1 - margin) / margin))
