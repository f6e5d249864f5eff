"""Tucker-2 of a weight: HOSVD, then HOOI (De Lathauwer et al.). Weights here are `[outputs, taps, inputs]`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .stats import Matrix

_MOST_SWEEPS = 50
_LEAST_GAIN = 2e-4  # of the relative error, in one sweep


class Ranks(NamedTuple):
    """None leaves that side whole, with no factor."""

    outputs: int | None
    inputs: int | None

    def values(self, shape: tuple[int, ...]) -> int:
        """In the factors of a weight of that shape."""
        outputs, taps, inputs = shape
        core = (self.outputs or outputs) * taps * (self.inputs or inputs)
        return core + outputs * (self.outputs or 0) + inputs * (self.inputs or 0)


@dataclass(frozen=True)
class Factors:
    down: Matrix | None  # [rank of the inputs, inputs]
    core: Matrix
    up: Matrix | None  # [outputs, rank of the outputs]
    shift: Matrix | None = None  # [outputs], added to the bias

    @classmethod
    def blank(cls, shape: tuple[int, ...], ranks: Ranks) -> "Factors":
        """Only for timing. The values are random, so that the runtime neither drops nor shares any."""
        (outputs, taps, inputs), rng = shape, np.random.default_rng(0)

        def values(*sizes: int) -> Matrix:
            return (rng.random(sizes, np.float32) - np.float32(0.5)) * math.sqrt(12 / math.prod(sizes[1:]))

        return cls(
            values(ranks.inputs, inputs) if ranks.inputs else None,
            values(ranks.outputs or outputs, taps, ranks.inputs or inputs),
            values(outputs, ranks.outputs) if ranks.outputs else None,
        )

    @property
    def ranks(self) -> Ranks:
        return Ranks(None if self.up is None else len(self.core), None if self.down is None else len(self.down))

    def weight(self) -> Matrix:
        return mix(self.up, self.core, self.down)


def mix(left: Matrix | None, weight: Matrix, right: Matrix | None) -> Matrix:
    """Multiplies the first axis from the left, and the last from the right."""
    if right is not None:
        weight = (weight.reshape(-1, len(right)) @ right).reshape(*weight.shape[:-1], -1)
    if left is not None:
        weight = (left @ weight.reshape(len(weight), -1)).reshape(-1, *weight.shape[1:])
    return weight


def transposed(matrix: Matrix | None) -> Matrix | None:
    return None if matrix is None else matrix.T


def leading(rows: Matrix, rank: int) -> Matrix:
    """The first right singular vectors, as columns. Past the matrix's own rank, any orthonormal ones."""
    if rank <= len(rows) < rows.shape[1] / 2:  # the other Gram matrix is much the smaller
        return np.linalg.qr(rows.T @ leading(rows.T, rank))[0].astype(np.float32, copy=False)
    return np.ascontiguousarray(np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :rank], np.float32)


def hooi(weight: Matrix, ranks: Ranks, sweeps: int = _MOST_SWEEPS) -> Factors:
    """The factors of least weight error. `up` and `down` are orthonormal."""
    size = float(np.abs(weight).max()) or 1.0
    weight = weight / size  # squares of very large or small values would leave float32
    energy, error, up, down = _energy(weight), np.inf, None, None
    for _ in range(1 + sweeps if ranks.outputs and ranks.inputs else 1):
        if ranks.inputs:
            down = leading(mix(transposed(up), weight, None).reshape(-1, weight.shape[2]), ranks.inputs).T
        core = mix(None, weight, transposed(down))
        if ranks.outputs:
            up = leading(core.reshape(len(core), -1).T, ranks.outputs)
        core = mix(transposed(up), core, None)
        before, error = error, max(0, 1 - _energy(core) / (energy or 1)) ** 0.5
        if before - error <= _LEAST_GAIN * error:
            break
    return Factors(down, core * size, up)


def truncation_errors(weight: Matrix, wanted: list[Ranks]) -> list[float]:
    """The squared relative error of HOSVD at each of the ranks. HOOI's is no larger."""
    weight, inputs = weight / (np.abs(weight).max() or 1), weight.shape[2]
    if any(ranks.inputs for ranks in wanted):
        weight = mix(None, weight, leading(weight.reshape(-1, inputs), inputs))
    return nested_errors(np.ascontiguousarray(weight.transpose(2, 1, 0)), _energy(weight), wanted)


def nested_errors(gains: Matrix, energy: float, wanted: list[Ranks]) -> list[float]:
    """The share of `energy` that is lost at each of the ranks, where orthonormal `[inputs, taps]` give the outputs."""
    kept = {}
    for inputs in {ranks.inputs for ranks in wanted}:
        rows = gains[:inputs].reshape(-1, gains.shape[2])
        kept[inputs] = np.linalg.eigvalsh(rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T)[::-1]
    return [max(0.0, 1 - float(kept[r.inputs][: r.outputs].sum(dtype=float)) / energy) if energy else 0 for r in wanted]


def relative_error(factors: Factors, weight: Matrix) -> float:
    return float((_energy(factors.weight() - weight) / (_energy(weight) or 1)) ** 0.5)


def _energy(values: Matrix) -> float:
    return float(np.square(values, dtype=float).sum())
