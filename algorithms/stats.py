"""What calibration learns about one input of a layer: running second moments, never the samples."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..primitives.matmul import Packed, Summing, TokenSums, product
from .class_tokens import ClassTokens, loudness
from .sensitivity import OutputMoment

Matrix: TypeAlias = NDArray[np.float32]

SKETCH_ROWS = 256
LEAST_HELD_OUT = 8
_LOUDEST_INPUT, _LOUDEST_ERROR = 10.0, 3.0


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
    total: NDArray[np.float64]  # of x_j, where there is no Hessian
    peak: Matrix  # the largest |x_j|
    held_out: HeldOut
    hessian: Matrix | None = None  # of x x^T
    drifts: dict[int, Matrix] = field(default_factory=dict)  # of x shortfall^T, for a weight that writes the stream
    cross: Matrix | None = None  # of x (float x - x)^T, which gives that sum for any other weight
    tokens: int = 0
    drift_tokens: int = 0  # the float model may be run on only some of the tokens
    class_tokens: ClassTokens | None = None
    outputs: dict[int, OutputMoment] = field(default_factory=dict)  # by weight, where a backward pass has found it

    @classmethod
    def empty(cls, width: int, full: bool) -> "Stats":
        held_out = HeldOut(np.zeros((SKETCH_ROWS, width), np.float32))
        hessian = np.zeros((width, width), np.float32) if full else None
        return cls(np.zeros(width), np.zeros(width), np.zeros(width, np.float32), held_out, hessian)

    def add(
        self,
        inputs: Matrix,
        upstream: "Upstream | None" = None,
        lengths: NDArray[np.intp] | None = None,
        louder: Matrix | None = None,
        summing: Summing = TokenSums,
        is_last: bool = True,
    ) -> None:
        """Takes `[tokens, inputs]`, and holds the last few out. Where some batches have an upstream, only of those.

        `lengths` are those of its sequences, if each begins with a class token. Otherwise `louder`, a column, may
        make some tokens count more. The Hessian is whole once a batch `is_last`.
        """
        may_hold_out = upstream is not None or not self.drift_tokens
        seen = self.tokens + self.held_out.tokens + len(inputs)
        due = seen // (8 if self.hessian is None else 32) - self.held_out.tokens
        split = len(inputs) - may_hold_out * min(due, len(inputs))
        with np.errstate(all="ignore"):  # `usable` notices
            np.maximum(self.peak, np.maximum(inputs.max(0, initial=0), -inputs.min(0, initial=0)), out=self.peak)
            missed = upstream.missed(inputs) if upstream else None
            inputs = _softened(inputs, _LOUDEST_INPUT)
            if lengths is not None:
                split, louder = self._add_class_tokens(inputs, lengths, may_hold_out), loudness(lengths)
            if louder is not None:
                inputs, missed = inputs * louder, missed and missed.times(louder)
            fitted = inputs[:split]
            self.energy += np.einsum("tj,tj->j", fitted, fitted)
            sums = summing(fitted)
            if self.hessian is not None:
                sums.add_square(self.hessian, is_last)
            else:
                self.total += fitted.sum(0)
            if missed and missed.stream_errors:
                for index, values in missed.shortfalls(slice(split)).items():
                    if index not in self.drifts:
                        self.drifts[index] = np.zeros((len(self.energy), values.shape[1]), np.float32)
                    sums.add_product(self.drifts[index], values)
            elif missed:
                self.cross = np.zeros((len(self.energy),) * 2, np.float32) if self.cross is None else self.cross
                sums.add_product(self.cross, missed.lacking[:split])
            self.held_out.add(inputs[split:], missed.shortfalls(slice(split, None)) if missed else {})
        self.tokens += split
        self.drift_tokens += split if upstream else 0

    def _add_class_tokens(self, inputs: Matrix, lengths: NDArray[np.intp], may_hold_out: bool) -> int:
        """Gives the number of tokens to fit to."""
        self.class_tokens = self.class_tokens or ClassTokens(np.zeros(len(self.energy)))
        lengths = lengths[: self.class_tokens.take(len(lengths), may_hold_out)]
        level = self.class_tokens.spread(inputs[np.cumsum(lengths) - lengths], lengths)
        self.energy += level
        if self.hessian is not None:
            self.hessian[np.diag_indices_from(self.hessian)] += level
        return int(lengths.sum())

    def drift(self, weight: Matrix) -> Matrix | None:
        """Of the weight that `of_weight` chose, as if the float model had been run on every token."""
        drift = self.drifts.get(0) if self.cross is None else product(self.cross, weight, rough=True)
        return None if drift is None else drift * np.float32(self.tokens / max(self.drift_tokens, 1))

    @property
    def variance(self) -> NDArray[np.float64]:
        return np.maximum(self.energy / self.tokens - np.square(self.total / self.tokens), 0)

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
        moments = {0: self.outputs[index].of_rows(outputs)} if index in self.outputs else {}
        return replace(self, drifts=drifts, held_out=replace(self.held_out, shortfalls=shortfalls), outputs=moments)

    def of_inputs(self) -> "Stats":
        """Without what is known of any weight's outputs, so that they serve any rows."""
        return replace(self, drifts={}, cross=None, held_out=replace(self.held_out, shortfalls={}), outputs={})

    def rotated(self, rotation: Matrix) -> "Stats":
        """The statistics of `x @ rotation`."""
        assert self.hessian is not None
        hessian = rotation.T @ self.hessian @ rotation
        held_out = HeldOut(self.held_out.inputs @ rotation, self.held_out.shortfalls, self.held_out.tokens)
        energy = np.maximum(hessian.diagonal().astype(np.float64), 0)
        drifts = {index: rotation.T @ drift for index, drift in self.drifts.items()}
        peak = np.abs(held_out.inputs).max(0)
        cross = None if self.cross is None else rotation.T @ self.cross @ rotation
        return replace(self, energy=energy, peak=peak, held_out=held_out, hessian=hessian, drifts=drifts, cross=cross)

    def with_noise(self, share: float) -> "Stats":
        """As if each input held white noise too, of this share of the median input's energy."""
        level = share * float(np.median(self.energy))
        hessian = None if self.hessian is None else self.hessian + level * np.eye(len(self.energy), dtype=np.float32)
        return replace(self, energy=self.energy + level, hessian=hessian)

    def with_outputs_rotated(self, rotation: Matrix) -> "Stats":
        """The statistics for weights whose outputs are multiplied by `rotation`."""
        shortfalls = {index: values @ rotation for index, values in self.held_out.shortfalls.items()}
        drifts = {index: drift @ rotation for index, drift in self.drifts.items()}
        held_out = HeldOut(self.held_out.inputs, shortfalls, self.held_out.tokens)
        moments = {index: moment.rotated(rotation) for index, moment in self.outputs.items()}
        return replace(self, held_out=held_out, drifts=drifts, outputs=moments)


@dataclass(frozen=True)
class Upstream:
    """The float model's side of a batch, when the inputs come from compressed layers."""

    inputs: Matrix
    weights: dict[int, Matrix]  # [outputs, inputs]
    stream_errors: dict[int, Matrix]  # float less compressed, of the residual stream that a weight's output joins

    def missed(self, inputs: Matrix) -> "_Missed":
        errors = {index: _softened(error, _LOUDEST_ERROR) for index, error in self.stream_errors.items()}
        return _Missed(_softened(self.inputs - inputs, _LOUDEST_ERROR), self.weights, errors)


@dataclass(frozen=True)
class _Missed:
    lacking: Matrix  # what the float model's inputs have over the compressed ones
    weights: dict[int, Matrix]
    stream_errors: dict[int, Matrix]

    def times(self, factors: Matrix) -> "_Missed":
        errors = {index: error * factors for index, error in self.stream_errors.items()}
        return _Missed(self.lacking * factors, self.weights, errors)

    def shortfalls(self, rows: slice) -> dict[int, Matrix]:
        lacking = Packed(self.lacking[rows], rough=True)
        found: dict[int, Any] = {index: product(lacking, weight) for index, weight in self.weights.items()}
        for index, error in self.stream_errors.items():
            found[index] += error[rows]
        return found


def _softened(tokens: Matrix, loudest: float) -> Matrix:
    """With no token more than so many times as large as the median one.

    An attention sink and its error can be a thousand times as large, and would be all that a fit sees. But the norm
    that follows scales every token alike.
    """
    sizes = np.sqrt(np.einsum("tj,tj->t", tokens, tokens))
    if not (sizes > 0).any() or sizes.max() <= (limit := loudest * np.median(sizes[sizes > 0])):
        return tokens
    return np.asarray(tokens * (limit / np.maximum(sizes, limit))[:, None], np.float32)
