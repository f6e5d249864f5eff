"""Tucker-2 factors of least output error on real inputs.

For a given `down`, the best core and `up` are a reduced-rank regression. `down` is then improved by conjugate
gradients, and the two alternate. The targets, and the treatment of a ReLU, follow Zhang et al. (2015).
"""

from dataclasses import dataclass, replace

import numpy as np

from .stats import Matrix
from .tucker import Factors, Ranks, hooi, leading, mix, nested_errors, transposed

# A ridge pulls towards the original weight: the fewer rows there are for each unknown, the harder.
_RIDGE, _LEAST_RIDGE = 1.2, 1e-3
_QUIET_INPUT = 0.05  # of the mean variance, since a channel that is silent in these rows may not be in others
_LEAST_IMPORTANCE = 0.01  # of the mean
_ROUNDS, _GRADIENT_STEPS, _MOMENTUM = 4, 3, 0.5
_BLOCK = 128


@dataclass(frozen=True)
class Rows:
    """A layer at some of its positions."""

    inputs: Matrix  # [rows, taps, inputs], as the decomposed layers before it give them
    wanted: Matrix  # [rows, outputs]: what would bring the model back to the original, without the bias
    rectified: Matrix | None = None  # what the ReLU after it received in the original


class Regression:
    def __init__(self, weight: Matrix, rows: Rows, importance: Matrix | None = None) -> None:
        """`importance` weighs each output's squared error. The rows' inputs are centred in place."""
        self._rows, (_, self._taps, self._width) = rows, weight.shape
        self._inputs = rows.inputs.reshape(len(rows.inputs), -1)
        self._mean = self._inputs.mean(0, dtype=float).astype(np.float32)
        self._inputs -= self._mean
        self._covariance = self._inputs.T @ self._inputs
        variances = self._covariance.diagonal()
        ridge = max(_RIDGE * len(variances) / len(self._inputs), _LEAST_RIDGE)
        extra = ridge * (variances + _QUIET_INPUT * (variances.mean() or 1))
        self._covariance.flat[:: len(extra) + 1] += extra
        self._prior = weight.reshape(len(weight), -1) * extra

        usable = importance is not None and 0 < importance.mean() < np.inf
        shares = importance / importance.mean() if importance is not None and usable else np.ones(len(weight))
        self._scale = np.sqrt(shares + _LEAST_IMPORTANCE).astype(np.float32)[:, None]
        self._cross = self._cross_with(rows.wanted)
        channels = np.einsum("titj->ij", self._covariance.reshape(self._taps, self._width, self._taps, -1))
        self._weight, self._channels = weight * self._scale[..., None], channels

    def _cross_with(self, wanted: Matrix) -> Matrix:
        cross = (wanted - wanted.mean(0)).T @ self._inputs + self._prior
        return np.asarray(cross * self._scale).reshape(len(cross), self._taps, -1)

    def errors(self, wanted: list[Ranks]) -> list[float]:
        """The squared relative error at each of the ranks, from one factorization."""
        down = self._first_down(Ranks(None, self._width)) if any(ranks.inputs for ranks in wanted) else None
        gains = self._gains(down, self._whitener(down), self._cross)
        energy = float(np.square(gains, dtype=float).sum())
        return nested_errors(gains.reshape(self._width, self._taps, -1), energy, wanted)

    def fit(self, ranks: Ranks, rounds: int = _ROUNDS) -> Factors:
        down = self._first_down(ranks) if ranks.inputs else None
        whitener, cross, wanted = self._whitener(down), self._cross, self._rows.wanted
        factors, slack = self._regressed(down, whitener, cross, ranks), None
        for _ in range(rounds):
            if (rectified := self._rows.rectified) is not None:
                # Where the ReLU gave zero, any output that keeps it there will do.
                missed = self._outputs(self._unscaled(factors)) + wanted.mean(0) - self._rows.wanted
                earlier, slack = slack, np.where(rectified > 0, 0, np.minimum(missed, -rectified))
                wanted = self._rows.wanted + slack + (0 if earlier is None else _MOMENTUM * (slack - earlier))
                cross = self._cross_with(wanted)
                factors = self._regressed(down, whitener, cross, ranks)
            if down is not None and len(down) < self._width:
                down = self._better_down(factors, cross)
                whitener = self._whitener(down)
                factors = self._regressed(down, whitener, cross, ranks)
        factors = _orthonormal(self._unscaled(factors))
        return replace(factors, shift=wanted.mean(0) - factors.weight().reshape(len(cross), -1) @ self._mean)

    def error_of(self, factors: Factors) -> float:
        """Relative, on these rows, after the ReLU if there is one."""
        assert factors.shift is not None
        constant = factors.weight().reshape(len(factors.shift), -1) @ self._mean + factors.shift
        missed, expected = self._outputs(factors) + constant - self._rows.wanted, self._rows.wanted
        if (rectified := self._rows.rectified) is not None:
            expected = np.maximum(rectified, 0)
            missed = np.maximum(rectified + missed, 0) - expected
        return float(np.linalg.norm(missed) / (np.linalg.norm(expected) or 1))

    def _outputs(self, factors: Factors) -> Matrix:
        inner = self._inputs @ mix(None, factors.core, factors.down).reshape(len(factors.core), -1).T
        return mix(None, inner, transposed(factors.up))

    def _unscaled(self, factors: Factors) -> Factors:
        if factors.up is None:
            return replace(factors, core=factors.core / self._scale[..., None])
        return replace(factors, up=factors.up / self._scale)

    def _first_down(self, ranks: Ranks) -> Matrix:
        """The best if taps were uncorrelated: HOOI of the weight on whitened channels."""
        whitener = _inverse_cholesky(self._channels)
        down = hooi(mix(None, self._weight, self._channels @ whitener.T), ranks, sweeps=2).down
        assert down is not None
        return down @ whitener

    def _whitener(self, down: Matrix | None) -> Matrix:
        """Of the core's inputs, ordered by channel and then by tap, so that fewer channels are a leading block."""
        taps, blocks = self._taps, self._covariance.reshape(self._taps, self._width, self._taps, -1)
        if down is not None:
            blocks = (down @ mix(None, blocks, down.T).reshape(taps, self._width, -1)).reshape(
                taps, -1, taps, len(down)
            )
        return _inverse_cholesky(blocks.transpose(1, 0, 3, 2).reshape(taps * blocks.shape[1], -1))

    def _gains(self, down: Matrix | None, whitener: Matrix, cross: Matrix) -> Matrix:
        """What each whitened input of the core adds to each output."""
        return whitener @ mix(None, cross, transposed(down)).transpose(2, 1, 0).reshape(len(whitener), -1)

    def _regressed(self, down: Matrix | None, whitener: Matrix, cross: Matrix, ranks: Ranks) -> Factors:
        gains = self._gains(down, whitener, cross)
        up = leading(gains, ranks.outputs) if ranks.outputs else None
        core = (mix(None, gains, up).T @ whitener).reshape(ranks.outputs or len(cross), -1, self._taps)
        return Factors(down, np.ascontiguousarray(core.swapaxes(1, 2)), up)

    def _better_down(self, factors: Factors, cross: Matrix) -> Matrix:
        down, core = factors.down, factors.core.reshape(-1, factors.core.shape[2])
        assert down is not None

        def curvature(direction: Matrix) -> Matrix:
            pulled = (core @ direction).reshape(len(factors.core), -1) @ self._covariance
            return core.T @ pulled.reshape(-1, self._width)

        # The preconditioner is the curvature's inverse if taps are uncorrelated.
        gram, whitener = core.T @ core, _inverse_cholesky(self._channels)
        left = np.linalg.inv(gram + np.eye(len(gram), dtype=np.float32) * (1e-5 * gram.trace() / len(gram) or 1))
        residual = core.T @ mix(transposed(factors.up), cross, None).reshape(-1, self._width) - curvature(down)
        direction, progress = np.zeros_like(down), 1.0
        for _ in range(_GRADIENT_STEPS):
            steepest = left @ residual @ whitener.T @ whitener
            before, progress = progress, float(np.vdot(residual, steepest))
            direction = steepest + progress / before * direction
            bent = curvature(direction)
            if not min(progress, bend := float(np.vdot(direction, bent))) > 0:
                break
            down, residual = down + progress / bend * direction, residual - progress / bend * bent
        return np.asarray(np.linalg.qr(whitener @ self._channels @ down.T)[0].T @ whitener)


def _inverse_cholesky(matrix: Matrix) -> Matrix:
    """By halves, in float32 products: NumPy has no triangular solver, and factors only in float64."""
    if len(matrix) <= _BLOCK:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(matrix)))
    half, result = len(matrix) // 2, np.zeros_like(matrix)
    first = result[:half, :half] = _inverse_cholesky(matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    second = result[half:, half:] = _inverse_cholesky(matrix[half:, half:] - below @ below.T)
    result[half:, :half] = -(second @ below @ first)
    return result


def _orthonormal(factors: Factors) -> Factors:
    """The same weight, with all of its scale in the core, so that the factors bear rounding as the weight did."""
    down, core, up = factors.down, factors.core, factors.up
    if down is not None:
        basis, rest = np.linalg.qr(down.T)
        down, core = basis.T, mix(None, core, rest.T)
    if up is not None:
        up, rest = np.linalg.qr(up)
        core = mix(rest, core, None)
    return Factors(down, core, up)
