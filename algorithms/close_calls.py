"""Makes many decisions as an exact method would, with a rough one for all that are not close."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")

_FIRST = 16  # closest decisions, which show how rough the rough method is
_SAFETY = 2.5  # times the largest error seen in a lead; a lead beyond that stands


def decided(
    count: int,
    rough: Callable[[Sequence[int]], list[T]],
    exact: Callable[[Sequence[int]], list[T]],
    values: Callable[[T], Sequence[float]],
) -> list[T]:
    """Each result has `values`, of which the highest wins. A rough method that is far off is replaced throughout."""
    if count <= 4 * _FIRST:
        return exact(range(count))
    results = rough(range(count))
    leads = np.nan_to_num([np.diff(np.sort(values(each)))[-1] for each in results], posinf=0)
    order, done, wanted, error = np.argsort(leads, kind="stable").tolist(), 0, _FIRST, 0.0
    while done < wanted:
        for index, result in zip(order[done:wanted], exact(order[done:wanted]), strict=True):
            best_two = np.argsort(values(results[index]))[-2:]
            off = np.ptp(np.subtract(values(result), values(results[index]))[best_two])
            results[index], error = result, max(error, float(np.nan_to_num(off, nan=np.inf)))
        done, wanted = wanted, int((leads <= _SAFETY * error).sum())
    return results
