"""How far a model's output has moved from the float model's."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .divergence import softmax, token_divergences

_ROWS = 16  # at a time, so that temporaries stay in the cache


class Classes(IntEnum):
    """Whether an output's last axis holds a score for each class."""

    NO = 0
    PERHAPS = 1  # it only has that shape
    YES = 2


class OutputDistance:
    """Of logits, the mean KL divergence. Of any other output, the squared relative error."""

    def __init__(self, expected: NDArray[Any], is_logits: bool, mask: NDArray[Any] | None = None) -> None:
        self.is_logits, self._shape = is_logits, expected.shape
        padded = mask is not None and mask.shape == expected.shape[:-1] and mask.any() and not mask.all()
        self._mask = mask != 0 if padded else None
        self._expected = self._rows(expected).copy()
        self.count = len(self._expected)
        if is_logits:
            self._probabilities = softmax(self._expected)

    def _rows(self, values: NDArray[Any]) -> NDArray[np.float32]:
        values = np.atleast_1d(values if self._mask is None else values[self._mask])
        return values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False)

    def __call__(self, actual: NDArray[Any]) -> float:
        """NaN if either output is not finite."""
        rows, total = self._rows(actual), 0.0
        with np.errstate(all="ignore"):
            if not self.is_logits:
                return float(
                    np.square(rows - self._expected).sum(dtype=float) / np.square(self._expected).sum(dtype=float)
                )
            for piece in (slice(start, start + _ROWS) for start in range(0, len(rows), _ROWS)):
                total += float(token_divergences(self._expected[piece], rows[piece], self._probabilities[piece]).sum())
        return max(total, 0.0) / len(rows)

    def fits(self, actual: NDArray[Any]) -> bool:
        return actual.shape == self._shape

    def agreement(self, actual: NDArray[Any]) -> float:
        """The share of the rows whose largest value is in the same place."""
        return float(np.mean(self._rows(actual).argmax(1) == self._expected.argmax(1)))


class Mean(NamedTuple):
    distance: float
    rows: int


def mean_distance(batches: Iterable[tuple[OutputDistance, NDArray[Any]]]) -> Mean:
    """Over batches, each with its actual output. A batch counts by its tokens."""
    total, rows = 0.0, 0
    for distance, actual in batches:
        total += distance(actual) * distance.count
        rows += distance.count
    return Mean(total / rows, rows)
