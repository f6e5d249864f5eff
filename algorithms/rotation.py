"""Rotation of the residual stream (after QuaRot, Ashkboos et al.), which spreads its outliers over every channel.

Each attention head's values are left as they are: rotating them takes only 2.5% off the one layer that reads them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..primitives.matmul import product
from ..primitives.operands import widened
from .stats import Matrix, Stats


def random_reflection(width: int) -> Matrix:
    """Orthogonal and symmetric, so that one stored matrix rotates the stream there and back. It holds f16 values."""
    half = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width // 2)))[0]
    return np.asarray((np.eye(width) - 2 * half @ half.T).astype(np.float16), np.float32)


@dataclass(frozen=True, eq=False)
class Rotated:
    """A rotation as one group of weights meets it: behind a norm with this `gain`, or with None, writing the stream."""

    rotation: Matrix  # symmetric
    gain: Matrix | None

    def weight(self, weight: NDArray[Any], rows: slice = slice(None)) -> Matrix:
        """Some rows of the rotated weight."""
        if self.gain is None:
            return product(self.rotation[rows], weight.T)
        return product(widened(weight[rows]) * self.gain, self.rotation)

    def undone(self, weight: Matrix) -> Matrix:
        return product(self.rotation, weight.T) if self.gain is None else product(weight, self.rotation) / self.gain

    def stats(self, stats: Stats) -> Stats:
        return (
            stats.with_outputs_rotated(self.rotation)
            if self.gain is None
            else stats.rotated(self.rotation / self.gain[:, None])
        )
