import numpy as np
import pytest
from scipy.stats import binomtest

from wcompress.algorithms.close_calls import decided
from wcompress.algorithms.intervals import items_to_show, of_paired_shares, of_the_median
from wcompress.core.speed import Speedup


@pytest.mark.parametrize(("items", "gained", "lost"), [(40, 0.01, 0.12), (200, 0.05, 0.05), (1000, 0.0, 0.004)])
def test_a_paired_interval_holds_the_true_change_19_times_in_20(items, gained, lost):
    draws = np.random.default_rng(0).multinomial(items, [gained, lost, 1 - gained - lost], 1000)
    intervals = np.array([of_paired_shares(up, down, items) for up, down, _ in draws.tolist()])
    assert 0.92 < ((intervals[:, 0] <= gained - lost) & (gained - lost <= intervals[:, 1])).mean() < 0.99


def test_with_no_change_the_interval_is_wilsons_and_says_how_many_items_it_takes():
    wilson = binomtest(0, 40).proportion_ci(method="wilson").high
    assert of_paired_shares(0, 0, 40) == pytest.approx((-wilson, wilson))
    assert of_paired_shares(0, 5, 5)[0] == -1
    count = items_to_show(0.02)
    assert of_paired_shares(0, 0, count)[1] <= 0.02 < of_paired_shares(0, 0, count - 1)[1]


def test_a_medians_interval_needs_six_values_and_passes_over_a_few_wild_ones():
    assert of_the_median(range(5)) is None
    assert of_the_median(range(6)) == (0, 5)
    assert of_the_median([*range(1, 20), 1e9]) == (6, 15)


def test_equal_speeds_are_within_the_noise_and_a_real_gain_is_not():
    rng = np.random.default_rng(0)
    before, after = rng.lognormal(0, 0.2, (2, 200, 12)) * rng.choice([1, 1, 1, 3], (2, 200, 12))
    assert np.mean([Speedup.of(*both).is_noise for both in zip(before, after, strict=True)]) > 0.95
    assert str(Speedup.of([3.0] * 6, [2.0] * 6)) == "1.50x as fast (1.44 to 1.56)"
    assert str(Speedup.of([1.02] * 40, [1.0] * 40)).startswith("within the noise")


@pytest.mark.parametrize(("noise", "most_exact"), [(0.02, 0.2), (10, 1), (np.nan, 1)])
def test_close_calls_are_made_exactly(noise, most_exact):
    rng = np.random.default_rng(0)
    values, asked = 3 * rng.standard_normal((500, 4)), []
    rough = values + noise * rng.standard_normal(values.shape)
    found = decided(500, lambda some: list(rough[some]), lambda some: asked.extend(some) or list(values[some]), list)
    assert (np.argmax(found, 1) == values.argmax(1)).all()
    assert len(asked) == len(set(asked)) <= most_exact * 500
