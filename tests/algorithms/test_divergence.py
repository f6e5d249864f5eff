"""The KL divergence, against SciPy's in double precision."""

import numpy as np
import pytest
from scipy import special, stats

from wcompress.algorithms.comparison import compare, token_divergences

from ..graphs import gaussian

LOGITS = 3 * gaussian(40, 500)


def exact(expected, actual):
    return stats.entropy(*(special.softmax(np.float64(logits), -1) for logits in (expected, actual)), axis=-1)


@pytest.mark.parametrize("noise", [3, 0.1, 0.003])
def test_large_and_tiny_divergences_keep_their_digits(noise):
    actual = LOGITS + noise * gaussian(40, 500, seed=1) + 5
    found = token_divergences(LOGITS, actual)
    np.testing.assert_allclose(found, exact(LOGITS, actual), rtol=1e-4, atol=np.finfo(np.float32).eps)


def test_the_mean_over_batches_counts_each_token_once():
    actual = LOGITS + gaussian(40, 500, seed=1) * np.linspace(0, 1, 40, dtype=np.float32)[:, None]
    assert compare(np.split(LOGITS, [3]), np.split(actual, [3]), by_kl=True).kl == pytest.approx(
        exact(LOGITS, actual).mean(), rel=1e-4
    )
