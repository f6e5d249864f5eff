"""Rotation of the residual stream (after QuaRot, Ashkboos et al.), which spreads its outliers over every channel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stats import Matrix, Stats


def random_reflection(width: int) -> Matrix:
    """Orthogonal and symmetric, so that one stored matrix turns the stream and turns it back. It holds f16 values."""
    half = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width // 2)))[0]
    return np.asarray((np.eye(width) - 2 * half @ half.T).astype(np.float16), np.float32)


@dataclass(frozen=True, eq=False)
class Turned:
    """A rotation as one group of weights meets it: behind a norm with this `gain`, or with None, writing the stream."""

    turn: Matrix
    gain: Matrix | None

    def weight(self, weight: NDArray[Any], rows: slice = slice(None)) -> Matrix:
        """Some rows of the turned weight."""
        if self.gain is None:
            return self.turn[rows] @ np.ascontiguousarray(weight, np.float32)
        return (np.ascontiguousarray(weight[rows], np.float32) * self.gain) @ self.turn

    def undone(self, weight: Matrix) -> Matrix:
        return self.turn @ weight if self.gain is None else (weight @ self.turn) / self.gain

    def stats(self, stats: Stats) -> Stats:
        return (
            stats.with_outputs_turned(self.turn) if self.gain is None else stats.turned(self.turn / self.gain[:, None])
        )
