"""Low-rank adapters for the error that rounding leaves (after LQER, Zhang et al.)."""

from dataclasses import dataclass

import numpy as np

from .stats import Matrix

_OVERSAMPLING = 8
_POWER_STEPS = 3


@dataclass(frozen=True)
class Adapter:
    """Adds `up @ down` to a weight. Both hold f16 values."""

    down: Matrix  # [rank, inputs]
    up: Matrix  # [outputs, rank]


def fit_adapter(error: Matrix, metric: Matrix, rank: int) -> Adapter:
    """The best of that rank for an `[inputs, outputs]` error, under a Hessian or its diagonal."""

    def weigh(values: Matrix) -> Matrix:
        return metric @ values if metric.ndim == 2 else metric[:, None] * values

    # The leading eigenvectors of error^T metric error, by subspace iteration (Halko et al.).
    width = min(rank + _OVERSAMPLING, *error.shape)
    basis = np.random.default_rng(0).standard_normal((error.shape[1], width), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(error.T @ weigh(error @ basis))[0]
    projected = error @ basis
    up = basis @ np.linalg.eigh(projected.T @ weigh(projected))[1][:, ::-1][:, :rank]
    return Adapter(*(part.astype(np.float16).astype(np.float32) for part in ((error @ up).T, up)))
