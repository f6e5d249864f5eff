"""What a run will do, from plain facts. No model is needed."""

from dataclasses import replace

import pytest

from wcompress.algorithms.layer import Method
from wcompress.api.keywords import parsed
from wcompress.quantization.facts import Facts, Traits
from wcompress.quantization.strategy import cache_may_be_bytes, choose_strategy

GB = 1e9
READS = {"takes_tokens": True, "reads_text": True}
DECODER = Facts(values=135e6, traits=Traits(is_decoder=True, compiles_to_sample=True, **READS))
SMALL_DECODER = replace(DECODER, values=20e6)
ENCODER = Facts(values=22e6, traits=Traits(**READS))
CLASSIFIER = Facts(values=86e6, traits=Traits(may_classify=True))
TEXT, PICTURES = {"data": "text", "items": 8}, {"data": "images", "items": 8}
INT8 = {"rounds_below_8_bits": False}

PLAIN, USUAL = Method(), Method(search=True, balance=True)
FULL = replace(USUAL, balances_fully=True)
BEST = replace(USUAL, gptq=True, rotate=True, gradients=True)
BRIEF = replace(USUAL, gptq=True, rotate=True, is_brief=True)
COARSE, ON_A_GPU = {"is_coarse": True}, {"accelerator": "GPU", "runs_on_accelerator": True}
LEFT = "This work is done on the CPU, and not on GPU:"


def chosen(facts, changes=(), mode="int4_asym", memory=64 * GB, sweeps=False, **options):
    facts = replace(facts, **dict(changes))
    dataset = {"dataset": ["any"]} if facts.data else {}
    return choose_strategy(parsed(mode, options | dataset, sweeps).compression, facts, memory)


@pytest.mark.parametrize(
    ("facts", "changes", "options", "expected"),
    [
        (DECODER, INT8, {"mode": "int8_asym"}, {"effort": "fast", "method": PLAIN, "runs_model": False}),
        (DECODER, INT8 | TEXT, {"mode": "int8_asym"}, {"effort": "balanced", "method": USUAL, "holds_out": True}),
        (DECODER, {}, {"effort": "fast"}, {"method": PLAIN, "unmeasured": "min/max rounding does not run the model"}),
        (DECODER, {}, {}, {"method": USUAL, "always_proves": False, "overlaps": True, "allocation": None}),
        (DECODER, COARSE, {}, {"method": BRIEF, "overlaps": True, "allocation": None}),
        (DECODER, COARSE, {"keep_activations": True}, {"method": replace(BRIEF, balance=False, rotate=False)}),
        (DECODER, COARSE, {"gptq": False}, {"method": USUAL}),
        (DECODER, COARSE, {"bits": 5}, {"method": USUAL}),
        (DECODER, COARSE | {"gptq_bytes": 99 * GB}, {}, {"method": USUAL}),
        (DECODER, COARSE, {"effort": "best"}, {"method": BEST}),
        (DECODER, ON_A_GPU, {"effort": "fast"}, {"notes": ()}),
        (DECODER, ON_A_GPU, {}, {"notes": (f"{LEFT} trials on a few rows, the verdict.",)}),
        (DECODER, ON_A_GPU | {"learns_tables": True}, {"effort": "fast"}, {"notes": (f"{LEFT} learning tables.",)}),
        (SMALL_DECODER, {}, {}, {"method": USUAL, "always_proves": True}),
        (DECODER, {"is_graph": False}, {}, {"overlaps": False}),
        (DECODER, {}, {"effort": "best"}, {"method": BEST, "overlaps": False, "is_long": True}),
        (DECODER, {}, {"effort": "best", "gptq": False}, {"method": USUAL, "adapts": False}),
        (
            DECODER,
            {},
            {"effort": "best", "keep_activations": True},
            {"method": replace(BEST, balance=False, rotate=False)},
        ),
        (DECODER, {"data": "text", "items": 7}, {"gptq": True}, {"holds_out": False}),
        (DECODER, {}, {"bits": 5}, {"allocation": "budget", "goes_backward": True, "measures_kl": False}),
        (DECODER, {}, {"max_kl": 0.1}, {"allocation": "budget", "measures_kl": True, "holds_out": False}),
        (DECODER, TEXT, {"sweeps": True}, {"allocation": "budget", "measures_kl": True, "holds_out": True}),
        (DECODER, {}, {"ratio": 0.5, "effort": "fast"}, {"allocation": "ratio", "runs_model": False}),
        (DECODER, {}, {"bits": 5, "sensitivity_metric": "max_activation_variance"}, {"goes_backward": False}),
        (ENCODER, {}, {}, {"method": FULL, "always_proves": True, "allocation": None}),
        (ENCODER, TEXT, {}, {"method": replace(FULL, gptq=True), "allocation": "spread", "goes_backward": True}),
        (ENCODER, TEXT, {"group_size": 64}, {"method": replace(FULL, gptq=True), "allocation": None}),
        (ENCODER, TEXT, {"for_device": "npu", "mode": "int4_sym"}, {"allocation": None}),
        (ENCODER, TEXT, {"awq": True}, {"method": FULL, "allocation": None}),
        (ENCODER, TEXT | {"values": 1e9}, {}, {"method": FULL}),
        (CLASSIFIER, {}, {}, {"effort": "fast", "method": PLAIN}),
        (CLASSIFIER, {}, {"awq": True}, {"effort": "balanced", "method": FULL}),
        (CLASSIFIER, PICTURES | {"items": 3}, {}, {"method": replace(FULL, gptq=True), "holds_out": True}),
        (CLASSIFIER, PICTURES | {"items": 1}, {}, {"method": FULL, "holds_out": False}),
    ],
)
def test_the_strategy_of_each_case(facts, changes, options, expected):
    strategy = chosen(facts, changes, **options)
    assert {name: getattr(strategy, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("facts", "changes", "options", "is_left_out", "note"),
    [
        (ENCODER, {"gptq_bytes": 2 * GB}, {}, lambda s: not (s.method.gptq or s.allocation), "GPTQ is left out"),
        (ENCODER, {"backward_bytes": 2 * GB}, {}, lambda s: not s.goes_backward, "No gradients"),
        (DECODER, {"backward_bytes": 2 * GB}, {"effort": "best"}, lambda s: not s.method.gradients, "No gradients"),
        (DECODER, {"sampling_bytes": 2 * GB}, {"effort": "best"}, lambda s: not s.calibration.mixes, "dataset alone"),
    ],
)
def test_what_the_memory_cannot_hold_is_left_out_with_a_note(facts, changes, options, is_left_out, note):
    tight, roomy = (chosen(facts, changes | TEXT, memory=size, **options) for size in (GB, 3 * GB))
    assert (is_left_out(tight), is_left_out(roomy), roomy.notes) == (True, False, ())
    assert note in tight.notes[0]


def test_the_size_that_is_asked_for_is_no_part_of_it_but_the_unit_of_loss_is():
    assert chosen(DECODER, bits=4) == chosen(DECODER, target_size="1GB") != chosen(DECODER, max_kl=0.1)


@pytest.mark.parametrize(
    ("facts", "options", "dropped"),
    [
        (DECODER, {"effort": "best"}, ["rotation", "GPTQ", "balancing", "the search"]),
        (ENCODER, {}, ["balancing", "the search"]),
        (ENCODER, {"effort": "fast", "awq": True}, ["balancing"]),
        (DECODER, {"lora_correction": True}, ["balancing", "the adapters", "the search"]),
    ],
)
def test_the_boldest_step_is_dropped_first_and_min_max_is_never_tried_as_a_step(facts, options, dropped):
    attempts, names = zip(*chosen(facts, **options).fallbacks(), strict=True)
    assert list(names) == dropped
    assert not any(attempt.method.is_plain for attempt in attempts)
    assert Method(balances_fully=True).is_plain


def test_a_gain_must_be_larger_around_an_outlier():
    usual, best = chosen(DECODER), chosen(DECODER, effort="best")
    assert (usual.checks_output(has_outlier=False), best.checks_output(has_outlier=False)) == (False, True)
    assert [usual.accepts(share, has_outlier=False) for share in (0.9, 1.1)] == [True, False]
    assert [each.accepts(0.75, has_outlier=True) for each in (usual, best)] == [True, False]


def test_the_cache_gets_8_bits_only_at_a_small_measured_cost():
    assert [cache_may_be_bytes(kl, 0.1) for kl in (None, 0.001, 0.004, 0.01)] == [False, True, True, False]
    assert not cache_may_be_bytes(0.001, 0.1, max_kl=0.1)
