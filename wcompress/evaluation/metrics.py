"""Running measures, whose memory does not depend on how much they have seen."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..algorithms.comparison import Classes, Comparison, rows_of_output
from ..core.measures import OutputError, Predictions
from ..primitives.errors import WcompressError

_BINS = np.geomspace(1e-12, 1e3, 6000)  # neighbours differ by 0.6%
_ROWS = 32  # of logits at a time, so that temporaries stay in the cache


def _check_shapes(original: NDArray[Any], compressed: NDArray[Any]) -> None:
    if original.shape != compressed.shape:
        raise WcompressError(f"The models do not match: their outputs are {original.shape} and {compressed.shape}.")


def _check_finite(original: NDArray[Any], compressed: NDArray[Any]) -> None:
    for name, values in (("original", original), ("compressed", compressed)):
        if not np.isfinite(values).all():
            raise WcompressError(f"The {name} model gives NaN or infinite outputs on this data.")


def _surprise(logits: NDArray[Any], following: NDArray[Any]) -> float:
    """The sum of the negative log-probabilities of the tokens that came."""
    shifted = logits - logits.max(-1, keepdims=True)
    return float((np.log(np.exp(shifted).sum(-1)) - shifted[np.arange(len(logits)), following]).sum())


class _Spread:
    """The standard error of a mean over tokens, from how it differs between runs of them."""

    def __init__(self) -> None:
        self._moments = np.zeros((2, 2))  # of each finished run's (sum, token count)
        self._last, self.runs = np.zeros(2), 0

    def add(self, total: float, tokens: int, goes_on: bool = False) -> None:
        if not goes_on:
            self._moments += np.outer(self._last, self._last)
            self._last, self.runs = np.zeros(2), self.runs + 1
        self._last += total, tokens

    def standard_error(self, mean: float, tokens: int) -> float | None:
        away, moments = np.array([1, -mean]), self._moments + np.outer(self._last, self._last)
        spread = max(0.0, float(away @ moments @ away))
        return math.sqrt(spread * self.runs / (self.runs - 1)) / tokens if self.runs > 1 else None


class Divergence:
    """Compares next-token distributions, a sequence or a piece of one at a time."""

    def __init__(self) -> None:
        self._histogram = np.zeros(len(_BINS), np.int64)
        self._sequences, self._runs = _Spread(), _Spread()
        self._comparison = Comparison(by_kl=True)
        self._largest = 0.0
        self._surprise = np.zeros(2)

    def add(
        self, original: NDArray[Any], compressed: NDArray[Any], following: NDArray[Any], goes_on: bool = False
    ) -> None:
        """Logits as `[tokens, vocabulary]`, and the token that came after each. A piece `goes_on` from the last."""
        _check_shapes(original, compressed)
        for start in range(0, len(following), _ROWS):
            rows = slice(start, start + _ROWS)
            expected, actual = (np.asarray(logits[rows], np.float32) for logits in (original, compressed))
            _check_finite(expected, actual)
            kl = np.maximum(self._comparison.add(expected, actual), 0)
            np.add.at(self._histogram, np.searchsorted(_BINS[:-1], kl), 1)
            total = float(kl.sum())
            self._largest = max(self._largest, float(kl.max()))
            self._surprise += _surprise(expected, following[rows]), _surprise(actual, following[rows])
            self._sequences.add(total, len(kl), goes_on or start > 0)
            self._runs.add(total, len(kl))

    def result(self) -> Predictions:
        kl, tokens = self._comparison.kl, self._comparison.rows
        # Neighbouring tokens are far from independent, so the error comes from the spread between whole sequences.
        error = (self._sequences if self._sequences.runs > 1 else self._runs).standard_error(kl, tokens)
        p99 = min(self._largest, float(_BINS[np.searchsorted(self._histogram.cumsum(), 0.99 * tokens)]))
        original, compressed = np.exp(np.minimum(self._surprise / tokens, 700)).tolist()
        return Predictions(tokens, kl, error, p99, self._comparison.agreement, original, compressed)


def _cosine(product: float, energy: float, other_energy: float) -> float:
    norms = math.sqrt(energy * other_energy)
    return product / norms if norms else float(energy == other_energy)


class Distance:
    """The comparison of one output, an example at a time, with the examples' cosines."""

    def __init__(self, name: str, classes: Classes) -> None:
        self._name, self._classes = name, classes
        self._comparison = Comparison()
        self._sums = np.zeros(3)  # the outputs' product, and each one's energy
        self._cosines, self._lowest = 0.0, 1.0
        self._examples = self._items = 0
        self._is_one_number = self._has_scores = True

    def add(self, original: NDArray[Any], compressed: NDArray[Any]) -> None:
        _check_shapes(original, compressed)
        _check_finite(original, compressed)
        self._comparison.add(rows_of_output(original), rows_of_output(compressed))
        a, b = original.astype(np.float64).ravel(), compressed.astype(np.float64).ravel()
        sums = float(a @ b), float(a @ a), float(b @ b)
        self._sums += sums
        self._cosines += _cosine(*sums)
        self._lowest = min(self._lowest, _cosine(*sums))
        self._examples += 1
        self._items += len(original) if original.ndim > 1 else 1
        self._is_one_number &= a.size == 1
        self._has_scores &= original.shape[-1:] > (1,)

    def result(self) -> OutputError:
        found = self._comparison
        has_classes = bool(self._classes and self._has_scores and found.rows)
        cosine, lowest = self._cosines / self._examples, self._lowest
        if self._is_one_number:  # whose own cosine is always 1 or -1
            cosine = lowest = _cosine(*self._sums.tolist())
        return OutputError(
            self._name,
            found.relative_error,
            cosine,
            lowest,
            top1_agreement=found.agreement if has_classes else None,
            items=found.rows if has_classes else self._items,
            classes_are_guessed=self._classes == Classes.PERHAPS,
        )


def rank_correlation(scores: NDArray[Any], others: NDArray[Any]) -> float:
    """Spearman's, in which equal scores share their ranks."""
    a, b = (np.sign(each[:, None] - each).sum(1, dtype=float) for each in (scores, others))  # ranks around their mean
    return _cosine(float(a @ b), float(a @ a), float(b @ b))
