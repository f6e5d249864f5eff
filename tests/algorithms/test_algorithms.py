"""The methods on plain arrays."""

import numpy as np
import pytest

from wcompress.algorithms.balance import balancing_factors
from wcompress.algorithms.hessian import Hessian
from wcompress.algorithms.layer import LayerSolver, Method, hessian_of
from wcompress.algorithms.rotation import Rotated, random_reflection
from wcompress.algorithms.stats import Stats, Upstream
from wcompress.algorithms.trial import nearest, values_of
from wcompress.primitives.engine import Engine
from wcompress.primitives.formats import FORMATS, Scheme

from ..graphs import gaussian, relative_error
from ..primitives.cases import MODES

ENGINE = Engine.open(backend="native")
WEIGHT = gaussian(48, 128)


def activations(tokens, seed=0):
    """Correlated channels of very different sizes, as in a real model."""
    mixed = gaussian(tokens, 16, seed=seed) @ gaussian(16, 128) / 4 + 0.3 * gaussian(tokens, 128, seed=seed)
    return mixed * np.exp(gaussian(128) / 4) * np.float32([16] + [1] * 31)[np.arange(128) % 32]


def stats_of(inputs, full=True, upstream=None):
    stats = Stats.empty(inputs.shape[1], full)
    stats.add(inputs, upstream)
    return stats


def restored(method, mode="int4_asym", stats=None, weight=WEIGHT):
    scheme, stats = Scheme(FORMATS[mode], 32), stats or stats_of(activations(2048), method.gptq)
    hessian = hessian_of(stats)
    solver = LayerSolver(ENGINE, method, stats, hessian)
    factors = solver.factors([weight], [scheme], is_free=True) if method.balance else None
    if hessian and factors is not None:
        hessian.balance(factors)
    rounded = solver.round(weight, scheme, factors)
    return rounded.values.T / (1 if factors is None else factors[:, None]), rounded


@pytest.mark.parametrize("mode", MODES)
def test_each_step_lowers_the_error_on_fresh_tokens(mode):
    fresh, steps, errors = activations(512, seed=1), {}, []
    for step in ({}, {"search": True}, {"balance": True}, {"gptq": True}, {"adapter_rank": 8}):
        steps |= step
        errors.append(relative_error(fresh @ restored(Method(**steps), mode)[0], fresh @ WEIGHT.T))
    assert errors == sorted(errors, reverse=True)
    assert errors[3] < 0.5 * errors[0]


def test_under_gptq_a_loud_direction_that_the_inputs_share_does_not_lead_balancing():
    inputs = gaussian(4096, 128) + 10 * gaussian(4096, 1) * gaussian(128)
    stats = stats_of(inputs)
    hessian = Hessian.of(stats.hessian, 10**9, shrink=0)
    by_energy, by_pivots = (balancing_factors([WEIGHT], stats, each) for each in (None, hessian.importance))
    assert np.log(by_pivots).std() < np.log(by_energy).std() / 2


def test_a_balanced_hessian_is_that_of_the_balanced_inputs():
    hessian, factors, wanted = hessian_of(stats_of(activations(2048))), np.exp(gaussian(128)), gaussian(128, 5)
    balanced = hessian.matrix.take(back := np.argsort(hessian.order), 0).take(back, 1) / np.outer(factors, factors)
    hessian.balance(factors)
    assert relative_error(hessian.by_input, balanced) < 1e-6
    assert relative_error(hessian.solve(balanced @ wanted), wanted) < 1e-2


@pytest.mark.parametrize("group_size", [None, 8, 32])
@pytest.mark.parametrize("mode", [*MODES, "int3_asym", "nf4"])
def test_the_quick_way_to_a_rounded_weights_values_gives_the_same_ones(mode, group_size):
    rounded = nearest(ENGINE, WEIGHT, Scheme(FORMATS[mode], group_size), None)
    assert np.array_equal(values_of(rounded), rounded.decompress())


def test_a_search_that_fails_on_held_out_tokens_is_undone():
    stats = stats_of(activations(2048), full=False)
    assert restored(Method(search=True), stats=stats)[1].used == ("search",)
    stats.energy[:] = np.where(np.arange(128) % 32, 1e-9, 1)  # so it clips all but one input of each group
    stats.held_out.inputs[:, ::32] = 0
    assert restored(Method(search=True), stats=stats, weight=WEIGHT**3)[1].used == ()


def test_a_step_that_fails_on_held_out_tokens_is_undone():
    stats = stats_of(activations(2048))
    assert "gptq" in restored(Method(gptq=True), stats=stats)[1].used
    stats.held_out.inputs[:] = gaussian(*stats.held_out.inputs.shape)  # nothing like what was fitted
    assert restored(Method(gptq=True), stats=stats)[1].used == ()


def test_the_correction_makes_up_for_earlier_layers():
    exact = activations(4096)
    inputs = exact * np.float32(0.8)
    stats = stats_of(inputs, upstream=Upstream(exact, {0: WEIGHT}, {}))
    values, rounded = restored(Method(gptq=True), "int8_sym", stats)
    assert "correct" in rounded.used
    assert relative_error(inputs @ values, exact @ WEIGHT.T) < 0.13  # 0.2 without it


def test_one_attention_sinks_error_does_not_lead_the_correction_astray():
    inputs, errors, fresh = activations(4096), gaussian(4096, 48) / 10, activations(512, seed=1)
    quiet = restored(Method(gptq=True), stats=stats_of(inputs, upstream=Upstream(inputs, {0: WEIGHT}, {0: errors})))[0]
    inputs[::64], errors[::64] = inputs[0], 1e4 * errors[0]
    loud = restored(Method(gptq=True), stats=stats_of(inputs, upstream=Upstream(inputs, {0: WEIGHT}, {0: errors})))[0]
    assert relative_error(fresh @ loud, fresh @ WEIGHT.T) < 1.2 * relative_error(fresh @ quiet, fresh @ WEIGHT.T)


def test_a_singular_hessian_is_damped_and_an_indefinite_one_refused():
    few = activations(3)
    assert np.isfinite(Hessian.of(few.T @ few, 3).feedback).all()
    assert Hessian.of(np.float32([[1, 1e4], [1e4, 1]]), 100) is None


def test_statistics_do_not_grow_and_the_sketch_estimates_the_held_out_moments():
    stats, batches = Stats.empty(128, full=False), [activations(800, seed) for seed in range(10)]
    for batch in batches:
        stats.add(batch)
    held = np.concatenate([batch[700:] for batch in batches])
    assert (stats.tokens, stats.held_out.tokens, stats.held_out.inputs.shape) == (7000, 1000, (256, 128))
    assert np.linalg.norm(stats.held_out.inputs @ WEIGHT.T) == pytest.approx(np.linalg.norm(held @ WEIGHT.T), rel=0.1)


def test_rotated_statistics_are_those_of_the_rotated_inputs():
    inputs, gain = activations(256), np.exp(gaussian(128, seed=3))
    rotation = Rotated(random_reflection(128), gain)
    rotated = (inputs / gain) @ rotation.rotation
    assert relative_error(rotation.stats(stats_of(inputs)).hessian, stats_of(rotated).hessian) < 1e-4
    assert relative_error(rotated @ rotation.weight(WEIGHT).T, inputs @ WEIGHT.T) < 5e-3
