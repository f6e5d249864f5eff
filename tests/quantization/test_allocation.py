"""Asking for a size, a width, a loss or a ratio."""

import itertools
import re

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op
import optimum.intel as optimum
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from wcompress import (
    INT4_ASYM,
    Rule,
    WcompressError,
    WcompressWarning,
    compress_weights,
    evaluate,
    plan_compression,
    sweep,
)
from wcompress.algorithms.comparison import compare, rows_of_output
from wcompress.algorithms.knapsack import Frontier
from wcompress.core.budget import Budget
from wcompress.data.dataset import Data, with_held_out
from wcompress.data.tokens import builtin_passages

from ..frameworks.test_torch_modules import language_model
from ..graphs import CORE, fingerprint, gaussian, parameter, relative_error, run, runtime_weight_types, stack, weight
from .test_calibration import report_of

GAINS = (0.1, 10, 1, 0.1, 0.1, 1)
DATA = [[gaussian(16, 256, seed=10 * item + branch) for branch in range(len(GAINS))] for item in range(48)]


def branches(before=False):
    """Weights that are alike, but whose errors reach the output, or whose inputs come, with very different gains."""
    xs = [parameter(16, 256, name=f"x{index}") for index in range(len(GAINS))]
    total = None
    for index, (x, gain) in enumerate(zip(xs, np.float32(GAINS), strict=True)):
        y = op.matmul(
            op.multiply(x, gain) if before else x, weight(gaussian(64, 256, seed=index) / 160, f"w{index}"), False, True
        )
        y = y if before else op.multiply(y, gain)
        total = y if total is None else op.add(total, y)
    total.output(0).set_names({"logits"})
    return ov.Model([total], xs)


def saved_bytes(model, folder):
    ov.save_model(model, folder / "model.xml", False)
    return (folder / "model.bin").stat().st_size


def qwen(exported, name="qwen3"):
    return CORE.read_model(exported(name) / "openvino_model.xml")


@settings(max_examples=60)
@given(st.lists(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=1, max_size=4), max_size=5))
def test_the_frontier_is_the_best_of_all_combinations(items):
    frontier = Frontier(items)
    totals = [np.sum([(0, 0), *picked], 0) for picked in itertools.product(*items)]
    for limit in {size for size, _ in totals}:
        picked = [
            options[index]
            for options, index in zip(items, frontier.options_at(frontier.within_size(limit)), strict=True)
        ]
        size, loss = np.sum([(0, 0), *picked], 0)
        assert size <= limit
        assert loss == min(loss for size, loss in totals if size <= limit)


def test_a_thinned_frontier_stays_near_the_bound_that_prices_give():
    rng = np.random.default_rng(0)
    sizes = rng.integers(10**5, 10**6, (150, 1)) * np.array([2, 4, 4.3, 4.6, 8, 16])
    losses = rng.lognormal(0, 1.5, (150, 1)) * np.array([20, 1.6, 1, 0.8, 0.004, 0])
    frontier = Frontier([list(zip(s.astype(int), each, strict=True)) for s, each in zip(sizes, losses, strict=True)])
    for price in (1e-5, 1e-6, 1e-7):
        best = np.arange(150), (losses + price * sizes).argmin(1)
        assert frontier.losses[frontier.within_size(sizes[best].sum() * 1.001)] < 1.01 * losses[best].sum()


def kl_of(expected, actual, mask=None):
    return compare([rows_of_output(expected, mask)], [rows_of_output(actual, mask)], by_kl=True).kl


@pytest.mark.parametrize("size", [1e-2, 1, 30])
def test_the_distance_gives_the_kl_divergence_without_padding(size):
    expected, mask = gaussian(2, 20, 500) * 3, np.arange(40).reshape(2, 20) % 3
    actual = expected + gaussian(2, 20, 500, seed=1) * np.float32(size / 3)
    p, q = (torch.tensor(logits[mask != 0]).double().log_softmax(-1) for logits in (expected, actual))
    assert kl_of(expected, actual, mask) == pytest.approx(float((p.exp() * (p - q)).sum(-1).mean()), rel=0.05)


@pytest.mark.parametrize(
    ("text", "size"),
    [("75MB", 75e6), (" 75 mb ", 75e6), ("75M", 75e6), ("1.5GiB", 1.5 * 2**30), ("900 bytes", 900), (7, 7)],
)
def test_sizes_as_people_type_them(text, size):
    assert Budget.of(text, *[None] * 5).limit == size


@pytest.mark.parametrize(
    "options", [{}, {"effort": "fast"}, {"lora_correction": True}, {"for_device": "gpu"}, {"mode": "nf4"}]
)
@pytest.mark.first_case
def test_a_size_is_met_by_the_real_file(exported, tmp_path, options):
    for size in (330_000,) if options else (200_000, 662_000):
        model = qwen(exported)
        report = report_of(model, target_size=size, **options)
        assert 0.99 * size <= saved_bytes(model, tmp_path) <= size
    assert size > 500_000 or "f32" not in runtime_weight_types(model)
    assert "for_device" not in options or all("int2" not in record.mode for record in report.weights)


def test_bits_are_the_average_with_scales(exported):
    records = [r for r in report_of(qwen(exported), bits=5.5, effort="fast").weights if r.count > 100]
    assert 8 * sum(r.bytes_after for r in records) / sum(r.count for r in records) == pytest.approx(5.47, abs=0.03)


def test_bits_go_where_they_reach_the_output_and_beat_the_uniform_scheme(tmp_path):
    expected, uniform, allocated = run(branches())[0], branches(), branches()
    compress_weights(uniform, INT4_ASYM, group_size=32, all_layers=True, dataset=DATA)
    records = report_of(allocated, target_size=saved_bytes(uniform, tmp_path), dataset=DATA).weights
    assert {r.name: r.mode for r in records if r.name in ("w0", "w1")} == {"w0": "int2_sym", "w1": "int8_asym"}
    assert relative_error(run(allocated)[0], expected) < 0.4 * relative_error(run(uniform)[0], expected)


@pytest.mark.parametrize("metric", [None, *(m for m in nncf.SensitivityMetric if "activation" in m.value)])
def test_ratio_spares_the_weights_that_each_metric_finds_sensitive(metric):
    options = {"mode": INT4_ASYM, "ratio": 0.5, "all_layers": True, "dataset": DATA, "sensitivity_metric": metric}
    plan = plan_compression(branches(before=True), **options)
    assert {record.name for record in plan.weights if record.mode == "int8_asym"} == {"w1", "w2", "w5"}


def test_a_metric_of_activations_needs_a_model_that_can_be_run():
    with pytest.raises(WcompressError, match="max_activation_variance needs the model's activations"):
        compress_weights(branches(), INT4_ASYM, ratio=0.5, sensitivity_metric="max_activation_variance")


@pytest.mark.parametrize(("name", "fused"), [("qwen3", r"[qkv]_proj"), ("mixtral", "expert")])
@pytest.mark.first_case
def test_fused_weights_share_a_scheme_and_rules_still_decide(exported, name, fused):
    plan = plan_compression(qwen(exported, name), bits=6, rules=[Rule(r"layers\.1\..*o_proj", "int8_sym")])
    alike = [r for r in plan.weights if r.role == fused or re.search(rf"layers\.0\..*{fused}", r.name)]
    alike = alike[: len(alike) // 2] if fused == "expert" else alike
    assert len(alike) > 1
    assert len({record.outcome for record in alike}) == 1
    assert [record.mode for record in plan.weights if record.note.startswith("rule")] == ["int8_sym"]
    assert all(record.mode in ("int8_asym", "none") for record in plan.weights if record.role == "router")


@pytest.mark.parametrize("limit", [0.003, 0.03])
@pytest.mark.first_case
def test_max_kl_holds_on_other_text_and_leaves_little_room(exported, limit):
    model, tokenizer = qwen(exported), str(exported("qwen3"))
    check = report_of(model, max_kl=limit, dataset=builtin_passages("calibration"), tokenizer=tokenizer).check
    assert (check.data, 0.8 * limit < check.kl <= limit) == ("a held-out part of the given texts", True)
    texts = builtin_passages("evaluation")
    found = evaluate(qwen(exported), model, dataset=texts, tokenizer=tokenizer, tokens=256, quick=True)
    assert found.predictions.kl == pytest.approx(limit, rel=0.3)


@pytest.mark.filterwarnings("ignore:Steps that did not help")  # on white noise, GPTQ gains or loses by chance
def test_max_kl_is_tightened_when_the_estimates_are_far_too_kind(monkeypatch):
    monkeypatch.setattr("wcompress.quantization.allocation.losses._GPTQ_SHARE", 1e-3)
    model = branches()
    assert report_of(model, max_kl=1e-4, dataset=DATA, gptq=True).check.kl <= 1e-4
    assert kl_of(run(branches())[0], run(model)[0]) < 1.5e-4


def test_a_size_that_leaves_no_finer_step_has_a_warning():
    with pytest.warns(WcompressWarning, match=r"3\.\d% under the size asked for"):
        compress_weights(branches(), bits=5.5, effort="fast")


@pytest.mark.slow
def test_a_sweep_measures_and_changes_nothing(exported):
    model = qwen(exported)
    before, points = fingerprint(model), sweep(model, effort="fast").points
    assert fingerprint(model) == before
    assert len(points) == 6
    assert all(a.file_bytes < b.file_bytes and a.kl > b.kl > 0 for a, b in itertools.pairwise(points))


def test_a_torch_module_meets_a_size_and_a_loss():
    model, ids = language_model("llama"), torch.randint(3, 300, (8, 64), generator=torch.Generator().manual_seed(0))
    size = sum(tensor.numel() for tensor in model.parameters()) * 3 // 4
    compress_weights(model, target_size=size)
    assert 0.99 * size <= sum(t.nbytes for t in {t.data_ptr(): t for t in model.state_dict().values()}.values()) <= size
    model = compress_weights(language_model("llama"), max_kl=1e-3, dataset=[{"input_ids": row[None]} for row in ids])
    with torch.no_grad():
        assert 5e-4 < kl_of(language_model("llama")(ids).logits.numpy(), model(ids).logits.numpy()) < 1.3e-3


@pytest.mark.slow
def test_an_encoders_weights_are_judged_by_the_decoders_output(exported):
    model = optimum.OVModelForSeq2SeqLM.from_pretrained(exported("t5"), compile=False)
    report = report_of(model, max_kl=0.01, effort="fast", rules=[Rule("^decoder:", "none")])
    assert 0.003 < report.check.kl <= 0.01


def test_an_empty_row_is_never_what_is_held_out():
    kept, held = with_held_out(Data("text", "rows", ["one", "", " \n", "two", "three"]))
    assert (list(kept.items), list(held.items)) == (["one", "three"], ["two"])


def test_held_out_text_is_apart_from_the_rest():
    words = [f"word{index}" for index in range(20_000)]
    kept, held = (" ".join(data.items).split() for data in with_held_out(Data("text", "text", [" ".join(words)])))
    assert not set(kept) & set(held) & set(words[1000:])
    assert len(held) / len(words) == pytest.approx(1 / 8, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_size": "1kB"}, r"at least, the model takes 2\d,\d+ bytes"),
        ({"target_size": "75GB"}, "uncompressed, the model takes 324,6"),
        ({"bits": 1}, r"at least, the weights take 2\.\d\d bits"),
        ({"target_size": "1,5GB"}, "decimals with a point"),
        ({"target_size": "big"}, "such as 75MB"),
        ({"max_kl": 0}, "above zero"),
        ({"bits": float("nan")}, "above zero"),
        ({"bits": 4, "max_kl": 0.1}, "cannot go together"),
        ({"bits": 4, "mode": INT4_ASYM, "ratio": 0.5}, "`ratio` cannot go with it"),
        ({"max_kl": 0.1}, "first output is named logits"),
        ({"max_kl": 0.1, "dataset": [np.zeros((1, 16), np.int64)]}, "too small to hold a part of it out"),
    ],
)
def test_an_impossible_request_is_refused_before_any_calibration(monkeypatch, options, message):
    monkeypatch.setattr("wcompress.quantization.allocation.losses.Estimator.losses", None)
    model = stack()
    before = fingerprint(model)
    with pytest.raises(WcompressError, match=message):
        compress_weights(model, **options)
    assert fingerprint(model) == before


@pytest.mark.filterwarnings("ignore:The result takes")
@pytest.mark.parametrize("name", ["target_size", "bits"])
def test_the_nearest_request_that_is_named_can_be_met(name):
    with pytest.raises(WcompressError) as refusal:
        compress_weights(stack(), **{name: 1})
    nearest = float(re.search(r"takes? ([\d.,]+)", str(refusal.value))[1].replace(",", ""))
    assert report_of(stack(), **{name: nearest}).weights[1].mode == "int2_sym"
