"""What calibration learns about one input of a layer: running second moments, never the samples."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Matrix: TypeAlias = NDArray[np.float32]

SKETCH_ROWS = 256
LEAST_HELD_OUT = 8


@dataclass
class HeldOut:
    """The second moments of tokens that no fit has seen, as a matrix whose Gram matrix estimates theirs.

    Each token is added, with a random sign, to one of a fixed number of rows (a CountSketch, after Charikar et al.).
    """

    inputs: Matrix  # [rows, inputs], as the compressed layers before give them
    shortfalls: dict[int, Matrix] = field(default_factory=dict)  # by weight, [rows, outputs]
    tokens: int = 0

    def add(self, inputs: Matrix, shortfalls: dict[int, Matrix]) -> None:
        for index, values in shortfalls.items():
            self.shortfalls.setdefault(index, np.zeros((SKETCH_ROWS, values.shape[1]), np.float32))
        signs = np.random.default_rng(self.tokens).choice(np.array([-1, 1], np.float32), (len(inputs), 1))
        rows = (self.tokens + np.arange(len(inputs))) % SKETCH_ROWS
        for sketch, values in ((self.inputs, inputs), *((self.shortfalls[i], v) for i, v in shortfalls.items())):
            for start in range(0, len(inputs), SKETCH_ROWS):
                piece = slice(start, start + SKETCH_ROWS)
                sketch[rows[piece]] += signs[piece] * values[piece]
        self.tokens += len(inputs)


@dataclass
class Stats:
    """Sums over tokens. A shortfall is what the float model's output has over the float layer on this input."""

    energy: NDArray[np.float64]  # of x_j^2
    peak: Matrix  # the largest |x_j|
    held_out: HeldOut
    hessian: Matrix | None = None  # of x x^T
    drifts: dict[int, Matrix] = field(default_factory=dict)  # by weight, of x shortfall^T
    tokens: int = 0

    @classmethod
    def empty(cls, width: int, full: bool) -> "Stats":
        held_out = HeldOut(np.zeros((SKETCH_ROWS, width), np.float32))
        hessian = np.zeros((width, width), np.float32) if full else None
        return cls(np.zeros(width), np.zeros(width, np.float32), held_out, hessian)

    def add(self, inputs: Matrix, upstream: "Upstream | None" = None) -> None:
        """Takes `[tokens, inputs]`. The last few tokens of every batch are held out."""
        seen = self.tokens + self.held_out.tokens + len(inputs)
        split = len(inputs) - (seen // (8 if self.hessian is None else 32) - self.held_out.tokens)
        fitted = inputs[:split]
        with np.errstate(all="ignore"):  # `usable` notices
            self.energy += np.einsum("tj,tj->j", fitted, fitted)
            np.maximum(self.peak, np.maximum(inputs.max(0, initial=0), -inputs.min(0, initial=0)), out=self.peak)
            if self.hessian is not None:
                self.hessian += fitted.T @ fitted
            for index, drift in (upstream.drifts(inputs, split) if upstream else {}).items():
                self.drifts[index] = self.drifts.get(index, 0) + drift
            self.held_out.add(inputs[split:], upstream.shortfalls(inputs, slice(split, None)) if upstream else {})
        self.tokens += split

    @property
    def usable(self) -> bool:
        return bool(np.isfinite(self.peak).all() and 0 < self.energy.sum() < 1e30)

    @property
    def is_starved(self) -> bool:
        """Whether there were too few tokens to trust the Hessian, or to check what is fitted to it."""
        return self.hessian is not None and (self.tokens < len(self.energy) or self.held_out.tokens < LEAST_HELD_OUT)

    def of_weight(self, index: int, outputs: slice) -> "Stats":
        """With the drift and shortfall of some outputs of one weight alone, under the index 0."""
        drifts, shortfalls = (
            {0: found[index][:, outputs]} if index in found else {} for found in (self.drifts, self.held_out.shortfalls)
        )
        return replace(self, drifts=drifts, held_out=replace(self.held_out, shortfalls=shortfalls))

    def turned(self, turn: Matrix) -> "Stats":
        """The statistics of `x @ turn`."""
        assert self.hessian is not None
        hessian = turn.T @ self.hessian @ turn
        held_out = HeldOut(self.held_out.inputs @ turn, self.held_out.shortfalls, self.held_out.tokens)
        energy = np.maximum(hessian.diagonal().astype(np.float64), 0)
        drifts = {index: turn.T @ drift for index, drift in self.drifts.items()}
        return Stats(energy, np.abs(held_out.inputs).max(0), held_out, hessian, drifts, self.tokens)

    def with_outputs_turned(self, turn: Matrix) -> "Stats":
        """The statistics for weights whose outputs are multiplied by `turn`."""
        shortfalls = {index: values @ turn for index, values in self.held_out.shortfalls.items()}
        drifts = {index: drift @ turn for index, drift in self.drifts.items()}
        held_out = HeldOut(self.held_out.inputs, shortfalls, self.held_out.tokens)
        return Stats(self.energy, self.peak, held_out, self.hessian, drifts, self.tokens)


@dataclass(frozen=True)
class Upstream:
    """The float model's side of a batch, when the inputs come from compressed layers."""

    inputs: Matrix
    weights: dict[int, Matrix]  # [outputs, inputs]
    stream_errors: dict[int, Matrix]  # float less compressed, of the residual stream that a weight's output joins

    def shortfalls(self, inputs: Matrix, rows: slice) -> dict[int, Matrix]:
        missing = self.inputs[rows] - inputs[rows]
        found: dict[int, Any] = {index: missing @ weight.T for index, weight in self.weights.items()}
        for index, error in self.stream_errors.items():
            found[index] += error[rows]
        return found

    def drifts(self, inputs: Matrix, split: int) -> dict[int, Matrix]:
        fitted = inputs[:split]
        if self.stream_errors:
            return {index: fitted.T @ values for index, values in self.shortfalls(inputs, slice(split)).items()}
        # Cheaper this way round when the weights have more outputs than inputs, as those that share one do.
        cross = fitted.T @ (self.inputs[:split] - fitted)
        return {index: cross @ weight.T for index, weight in self.weights.items()}
