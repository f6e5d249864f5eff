"""What the gradients at a layer's output say of the errors in its weight.

The gradients come from noise at the model's output whose covariance is the curvature of the loss. The mean square of a
gradient's product with an error is then what that error costs, to second order.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..primitives.matmul import Summing, TokenSums

_Matrix = NDArray[np.float32]

GRADIENT_TOKENS = 4096  # that the moments come from
BLOCK_ROWS = 1024  # of a wide layer, between which the moment is kept
_LOUDEST = 10.0  # times the mean squared size of a token's gradient
_SIGN_ROWS, _ROWS = 61, 16
_SKETCH = 32
_FIRST_PLACES, _HEAVIEST = 4, 50


def signs(rng: np.random.Generator, *shape: int) -> _Matrix:
    return np.asarray(rng.integers(0, 2, shape, np.int8) * 2 - 1, np.float32)


def fisher_noise(logits: NDArray[Any], rng: np.random.Generator) -> _Matrix:
    """Its covariance is `diag(p) - p p^T`, as for the gradient of a sampled label, and its size varies far less."""
    rows = logits.reshape(-1, logits.shape[-1])
    noise, patterns = np.empty(rows.shape, np.float32), signs(rng, min(_SIGN_ROWS, len(rows)), rows.shape[1])
    picks, flips = rng.integers(0, len(patterns), len(rows)), signs(rng, len(rows), 1)
    for piece in (slice(start, start + _ROWS) for start in range(0, len(rows), _ROWS)):  # within the cache
        roots = np.exp((rows[piece] - rows[piece].max(1, keepdims=True)) * np.float32(0.5))
        roots *= flips[piece] / np.sqrt(np.einsum("tv,tv->t", roots, roots))[:, None]
        own = patterns[picks[piece]]
        own -= roots * np.einsum("tv,tv->t", roots, own)[:, None]
        np.multiply(roots, own, out=noise[piece])
    return noise.reshape(logits.shape)


@dataclass(frozen=True)
class ErrorShape:
    """The variance of an `[outputs, inputs]` weight's rounding error, as the outer product of these."""

    rows: _Matrix
    columns: _Matrix
    left: float = 1.0  # of a product's cost, by careful rounding. A lookup gains nothing, so it counts as much more.

    def cost(self, gradients: _Matrix, inputs: _Matrix, experts: int, rng: np.random.Generator) -> float:
        """Both are `[..., tokens, channels]`. A sequence's tokens meet the same errors, so their effects add up."""
        sketch = np.sqrt(self.rows).reshape(experts, -1, 1) * signs(rng, len(self.rows) // experts, _SKETCH)
        pulls = np.swapaxes(gradients @ sketch, -1, -2) @ inputs
        return float((np.square(pulls) @ self.columns).sum(dtype=float)) / _SKETCH

    def lookup_cost(self, gradients: _Matrix, ids: NDArray[Any]) -> float:
        return float(((np.square(gradients) @ self.columns) * self.rows[ids]).sum(dtype=float)) / self.left


class TokenWeights:
    """How much the tokens at each of a sequence's first places count, by the size of their gradients.

    They are attention sinks, whose errors reach every later token. The other tokens differ too, but telling them apart
    takes a backward pass over all the data, and gains no more.
    """

    def __init__(self) -> None:
        self._sizes = np.zeros(_FIRST_PLACES + 1)  # the last is of an average token

    def add(self, gradients: _Matrix) -> None:
        """As `[sequences, tokens, outputs]`."""
        if gradients.shape[1] > _FIRST_PLACES:
            sizes = np.einsum("stn,stn->t", gradients, gradients)
            self._sizes += *sizes[:_FIRST_PLACES], sizes.mean()

    def loudness(self, sequences: int, tokens: int) -> _Matrix:
        """What to multiply each token by, as `[sequences, tokens, 1]`."""
        factors = np.ones((sequences, tokens, 1), np.float32)
        if 0 < self._sizes[-1] < math.inf:
            factors[:, :_FIRST_PLACES, 0] = np.sqrt(np.clip(self._sizes[:-1] / self._sizes[-1], 1, _HEAVIEST))[:tokens]
        return factors


def row_blocks(rows: int) -> list[slice]:
    count = math.ceil(rows / BLOCK_ROWS)
    return [slice(*ends) for ends in pairwise(rows * edge // count for edge in range(count + 1))]


@dataclass
class OutputMoment:
    """The sum over tokens of `g g^T`, for the gradients at a layer's output: whole, or in its `row_blocks`."""

    blocks: list[_Matrix]
    tokens: int = 0

    @classmethod
    def empty(cls, rows: int, is_whole: bool) -> "OutputMoment":
        sizes = [rows] if is_whole else [block.stop - block.start for block in row_blocks(rows)]
        return cls([np.zeros((size, size), np.float32) for size in sizes])

    def add(self, gradients: _Matrix, summing: Summing = TokenSums, is_last: bool = True) -> None:
        """The blocks are whole once a batch `is_last`."""
        sizes = np.einsum("tn,tn->t", gradients, gradients)
        if 0 < (limit := _LOUDEST * float(sizes.mean())) < math.inf:
            gradients = gradients * np.sqrt(limit / np.maximum(sizes, limit))[:, None]
            self.tokens += int(np.count_nonzero(sizes))
        else:
            gradients = gradients[:0]
        for block, (start, stop) in zip(self.blocks, self._ends, strict=True):
            summing(gradients[:, start:stop]).add_square(block, is_last)

    @property
    def _ends(self) -> list[tuple[int, int]]:
        return list(pairwise(np.cumsum([0, *map(len, self.blocks)]).tolist()))

    def of_rows(self, rows: slice) -> "OutputMoment":
        """Where they are all of its rows, or lie in one block."""
        if (rows.start, rows.stop) == (0, self._ends[-1][1]):
            return self
        ((block, start),) = (
            (b, at) for b, (at, end) in zip(self.blocks, self._ends, strict=True) if at <= rows.start < end
        )
        within = slice(rows.start - start, rows.stop - start)
        return OutputMoment([block[within, within]], self.tokens)

    def rotated(self, rotation: _Matrix) -> "OutputMoment":
        (whole,) = self.blocks
        return OutputMoment([rotation.T @ whole @ rotation], self.tokens)
