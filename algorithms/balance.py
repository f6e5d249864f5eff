"""Channel balancing, after AWQ (Lin et al.): important inputs get larger weights, and so finer rounding."""

from collections.abc import Sequence

import numpy as np

from .stats import Matrix, Stats

# The powers of an input's importance and of its weights' energy. A quarter of each would be best if a group's scale
# did not follow its largest value. The milder ones are for decoders: they raise t5-small's error by a fifth.
_FULL_POWERS, _MILD_POWERS, _GPTQ_POWERS = (0.25, 0.25), (0.15, 0.25), (0.1, 0.35)
_BLIND_POWER = 0.375  # with no data, the weights' own spread is a guess at importance too
WIDEST_FACTOR = 32.0  # no factor is further than this from one, so that what absorbs it stays within f16


def balancing_factors(
    weights: Sequence[Matrix], stats: Stats | None, pivots: Matrix | None = None, fully: bool = False
) -> Matrix:
    """What to multiply each input's weights by, and so to divide that input by. Weights are `[outputs, inputs]`.

    Under GPTQ the other inputs make up for most of a loud one's error. Its `pivots` say what is left to matter.
    With `fully`, the factors follow the inputs' whole energy, and more closely.
    """
    spread = np.array([_column_energy(weight) for weight in weights], np.float64).sum(0) / sum(map(len, weights))
    if stats is None:
        factors = _floored(spread) ** -_BLIND_POWER
    else:
        up, down = _FULL_POWERS if fully else _MILD_POWERS if pivots is None else _GPTQ_POWERS
        factors = _floored(spread) ** -down * _floored(stats.energy if fully or pivots is None else pivots) ** up
    factors = np.clip(factors / np.exp(np.log(factors).mean()), 1 / WIDEST_FACTOR, WIDEST_FACTOR)
    if stats is not None:  # no input may grow past the largest that there was
        factors = np.maximum(factors, stats.peak / stats.peak.max())
    return np.asarray(factors, np.float32)


def _column_energy(weight: Matrix) -> Matrix:
    """After giving each row the same size, since each row has scales of its own."""
    rows = np.einsum("nj,nj->n", weight, weight) / weight.shape[1]
    inverses = np.divide(1, rows, out=np.zeros_like(rows), where=rows > 1e-30)
    return np.asarray(np.einsum("n,nj,nj->j", inverses, weight, weight))


def _floored(values: np.ndarray) -> np.ndarray:
    """A channel that was silent in calibration need not be silent in use."""
    return np.maximum(values, max(1e-3 * float(np.median(values)), 1e-9 * float(values.max()), 1e-30))  # type: ignore[no-any-return]
