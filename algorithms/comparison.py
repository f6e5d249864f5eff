"""The one comparison of a model's output with the original's. Outputs come as rows: one for each token or item."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stats import Matrix

_ROWS = 16  # of logits at a time, so that temporaries stay in the cache
_LARGEST_SHIFT = 80.0  # of a logit; float32 holds its exponential


class Classes(IntEnum):
    """Whether an output's last axis holds a score for each class."""

    NO = 0
    PERHAPS = 1  # it only has that shape
    YES = 2


@dataclass
class Comparison:
    """Running sums over all the rows that were added. A figure is NaN if some output was not finite."""

    by_kl: bool = False  # the rows are logits, whose KL divergence is wanted in place of their error
    rows: int = 0
    agreeing: int = 0  # rows whose largest value stayed in its place
    kl_sum: float = 0.0
    squared_error: float = 0.0
    energy: float = 0.0

    def add(self, expected: Matrix, actual: Matrix) -> NDArray[np.float32]:
        """Returns each row's KL divergence, if that is wanted."""
        self.rows += len(expected)
        if expected.size:
            self.agreeing += int((expected.argmax(1) == actual.argmax(1)).sum())
        divergences = np.zeros(len(expected), np.float32)
        with np.errstate(all="ignore"):
            if self.by_kl:
                for start in range(0, len(expected), _ROWS):
                    some = slice(start, start + _ROWS)
                    divergences[some] = token_divergences(expected[some], actual[some])
                self.kl_sum += float(divergences.sum(dtype=float))
            else:
                self.squared_error += float(np.square(actual - expected, dtype=float).sum())
                self.energy += float(np.square(expected, dtype=float).sum())
        return divergences

    @property
    def kl(self) -> float:
        return max(self.kl_sum, 0.0) / self.rows

    @property
    def agreement(self) -> float:
        return self.agreeing / self.rows

    @property
    def relative_error(self) -> float:
        return math.sqrt(self.squared_error / self.energy) if self.energy else float(self.squared_error != 0)

    @property
    def loss(self) -> float:
        """The figure that adds up over small, unrelated errors: the KL divergence, or the squared relative error."""
        return self.kl if self.by_kl else self.relative_error**2


def compare(expected: Iterable[Matrix], actual: Iterable[Matrix], *, by_kl: bool) -> Comparison:
    """Of two outputs that come in the same pieces."""
    comparison = Comparison(by_kl)
    for pieces in zip(expected, actual, strict=True):
        comparison.add(*pieces)
    return comparison


def rows_of_output(values: NDArray[Any], mask: NDArray[Any] | None = None) -> Matrix:
    """The vectors along an output's last axis, without those that `mask` marks as padding."""
    is_padded = mask is not None and mask.shape == values.shape[:-1] and mask.any() and not mask.all()
    values = np.atleast_1d(values[mask != 0] if is_padded else values)
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1]).astype(np.float32, copy=False)


def softmax(logits: Matrix) -> Matrix:
    probabilities: Matrix = np.exp(logits - logits.max(1, keepdims=True))
    probabilities /= probabilities.sum(1, keepdims=True)
    return probabilities


def token_divergences(expected: Matrix, actual: Matrix) -> NDArray[np.float32]:
    """The KL divergence of each row of logits. Rounding can leave a value just under zero."""
    probabilities = softmax(expected)
    # Written around the mean shift, so that a tiny divergence is not lost between two large sums.
    shift = actual - expected
    shift -= np.einsum("tv,tv->t", probabilities, shift)[:, None]
    excess = np.exp(np.minimum(shift, _LARGEST_SHIFT)) - 1 - shift
    return np.asarray(np.log1p(np.einsum("tv,tv->t", probabilities, excess)))
