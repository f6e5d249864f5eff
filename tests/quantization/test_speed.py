"""Asking for speed, and what a size costs in speed. The times are made up, so that no test depends on the processor."""

import json

import numpy as np
import openvino as ov
import openvino.opset13 as op
import openvino_genai as genai
import pytest
import torch

from wcompress import WcompressError, compress_checkpoint, compress_weights, plan_compression, sweep
from wcompress.core.report import Curve, Point
from wcompress.core.speed import Speedup
from wcompress.core.weight import Role
from wcompress.data.tokens import builtin_passages
from wcompress.frameworks.openvino.target import GraphTarget
from wcompress.output.chart import curve_figure
from wcompress.primitives.formats import FORMATS, Scheme
from wcompress.quantization import pace, strategy
from wcompress.quantization.allocation import allocator, for_speed
from wcompress.quantization.allocation.times import uniform_time, usual_times
from wcompress.runtime import scheme_times as timing

from ..graphs import fingerprint, gaussian, parameter, stack, weight
from ..static_graphs import feed_forward, pictures, residual_network, tokens
from .test_allocation import qwen
from .test_calibration import report_of

TEXT = builtin_passages("calibration")


def costing(cost):
    def times(candidates, tokens, dq_group_size):
        return {w: {s: 1e-6 * w.count * w.is_multiplied * cost(s) for s in own} for w, own in candidates.items()}

    return times


def zero_points_are_slow(scheme):
    return 9 if scheme is None else (1 + scheme.format.bits / 8) * (1 if scheme.format.symmetric else 3)


def eight_bits_are_fast(scheme):
    return 1 if scheme and (scheme.format.name, scheme.group_size) == ("int8_asym", None) else 2


def multiplied(report):
    return [each for each in report.weights if each.role in ("linear", "head") and each.count > 100]


def test_the_fastest_model_keeps_the_defaults_quality_and_runs_in_genai(exported, tmp_path, monkeypatch, cli_json):
    monkeypatch.setattr(for_speed, "scheme_times", costing(zero_points_are_slow))
    limits, original = [], for_speed.Budget
    monkeypatch.setattr(for_speed, "Budget", lambda *given: limits.append(given[1]) or original(*given))
    (tmp_path / "text.txt").write_text("\n\n".join(TEXT * 2), encoding="utf-8")
    flags = ["--prefer", "speed", "--dataset", tmp_path / "text.txt"]
    result = cli_json("compress", exported("qwen3"), "-o", tmp_path / "out", *flags)
    modes = {each["mode"] for each in result["weights"] if each["role"] in ("linear", "head")} - {"none"}
    assert (all(mode.endswith("_sym") for mode in modes), "int4_sym" in modes) == (True, True)
    assert 0.5 * limits[0] < result["check"]["kl"] <= limits[0]
    assert any("times as fast as those of int4_asym" in note for note in result["notes"])
    assert "--prefer speed" in (tmp_path / "out" / "README.md").read_text(encoding="utf-8")
    pipeline = genai.LLMPipeline(tmp_path / "out", "CPU")
    assert len(pipeline.generate(ov.Tensor(np.array([[5, 6]])), max_new_tokens=3, ignore_eos=True).tokens[0]) == 3


def test_the_times_decide_and_not_the_sizes(exported, monkeypatch):
    monkeypatch.setattr(for_speed, "scheme_times", costing(eight_bits_are_fast))
    options = {"prefer": "speed", "max_kl": 0.05, "dataset": TEXT, "tokenizer": str(exported("qwen3"))}
    plan = plan_compression(qwen(exported), **options)
    assert {(each.mode, each.group_size) for each in multiplied(plan)} == {("int8_asym", -1)}
    assert all(each.mode != "none" for each in plan.weights if each.role == "embedding")


@pytest.mark.parametrize(("slower", "bits"), [(1.01, "int8"), (1.5, "int4")])
def test_no_quality_is_spent_on_a_gain_too_small_to_notice(exported, monkeypatch, slower, bits):
    monkeypatch.setattr(for_speed, "scheme_times", costing(lambda s: 1 if s and s.format.bits == 4 else slower))
    options = {"prefer": "speed", "max_kl": 100, "dataset": TEXT, "tokenizer": str(exported("qwen3"))}
    modes = [each.mode[:4] for each in multiplied(plan_compression(qwen(exported), **options))]
    assert modes.count(bits) > 0.7 * len(modes)


def test_each_shape_is_timed_once_and_a_lookup_takes_no_time(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("WCOMPRESS_CACHE", str(tmp_path))
    monkeypatch.setattr(timing, "_SECONDS", 0)
    weights = GraphTarget({"": qwen(exported)}).weights
    linear, lookup = (next(each for each in weights if each.role == role) for role in (Role.LINEAR, Role.EMBEDDING))
    schemes = (None, Scheme(FORMATS["int4_sym"]), Scheme(FORMATS["int4_asym"], 32))
    times = timing.scheme_times({linear: schemes, lookup: schemes}, 1, None)
    assert (min(times[linear].values()) > 0, any(times[lookup].values())) == (True, lookup.is_multiplied)
    (table,) = tmp_path.glob("latency-*.json")
    forms = next(iter(json.loads(table.read_text())["layers"].values()))
    assert list(forms) == ["int8_sym:-1", "float", "int4_sym:-1", "int4_asym:32"]
    monkeypatch.setattr(timing, "compiled_request", None)
    assert timing.scheme_times({linear: schemes, lookup: schemes}, 1, None) == times


def test_a_size_budget_is_no_slower_than_the_uniform_model(exported, monkeypatch):
    weights = {each.name: each for each in GraphTarget({"": qwen(exported)}).weights}
    size = plan_compression(qwen(exported), "int4_asym").bytes_after

    def over_uniform():
        plan = plan_compression(qwen(exported), target_size=size, effort="fast")
        own = (each for each in plan.weights if each.mode != "none")
        chosen = {weights[w.name]: [Scheme(FORMATS[w.mode], max(w.group_size, 0) or None)] for w in own}
        return sum(sum(each.values()) for each in usual_times(chosen).values()) / uniform_time(list(chosen), 0)

    assert over_uniform() <= 1
    monkeypatch.setattr(allocator, "_WORTH_OF_TIME", ())
    assert over_uniform() > 1


def test_a_sweep_and_its_page_give_tokens_a_second(exported, monkeypatch):
    monkeypatch.setattr("wcompress.quantization.allocation.sweep._SWEPT_BITS", (4.25, 8.1))
    curve = sweep(qwen(exported), effort="fast", dataset=TEXT, tokenizer=str(exported("qwen3")))
    assert [point.tokens_per_second > 0 for point in curve.points] == [True, True]
    assert all("tokens a second" in str(each) for each in (curve, curve_figure(curve, None)))
    assert "tokens a second" not in str(Curve((Point(10, 4, 0.1),), "fast", "text"))


@pytest.mark.parametrize(
    ("speed", "words"), [(Speedup(3, 2, 4, 21), "3.00 times as fast"), (Speedup(1, 0.9, 1.1, 21), "no faster")]
)
@pytest.mark.first_case
def test_a_model_that_writes_no_text_gets_static_int8_and_is_timed(monkeypatch, speed, words):
    monkeypatch.setattr(pace, "model_times", lambda rivals: ([each() for each in rivals], speed))
    report = report_of(feed_forward(), prefer="speed", dataset=tokens(16), effort="fast")
    assert any("static" in each.methods for each in report.weights)
    assert any(words in note for note in report.notes)


@pytest.mark.parametrize(("cost", "is_said"), [(1.1, True), (0.99, True), (0.6, False)])
def test_the_summary_says_if_smaller_weights_are_no_faster(monkeypatch, cost, is_said):
    monkeypatch.setattr(strategy, "_MOST_UNTIMED_VALUES", 0)
    monkeypatch.setattr(pace, "scheme_times", costing(lambda scheme: cost if scheme else 1))
    x = parameter(-1, 256)
    model = ov.Model([op.matmul(x, weight(gaussian(64, 256), "w"), False, True)], [x])
    summary = " ".join(str(report_of(model)).split())
    assert ("no faster than the original" in summary, "--prefer speed" in summary) == (is_said, is_said)


def test_the_summary_says_that_convolutions_gain_no_speed(monkeypatch):
    monkeypatch.setattr(strategy, "_MOST_UNTIMED_VALUES", 0)
    assert any("convolutions still run in floats" in note for note in report_of(residual_network()).notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefer": "size"}, "Valid values: speed"),
        ({"target_size": "1MB"}, "`target_size` cannot go with it"),
        ({"for_device": "npu"}, "this machine's CPU"),
        ({"mode": "int4_asym", "dataset": pictures(2)}, "cannot be int4_asym"),
        ({}, "needs a `dataset`"),
    ],
)
def test_what_cannot_go_with_it_is_refused(options, message):
    model = residual_network()
    before = fingerprint(model)
    with pytest.raises(WcompressError, match=message):
        compress_weights(model, **{"prefer": "speed", **options})
    assert fingerprint(model) == before


def test_a_module_a_sweep_and_a_plan_are_refused(tmp_path, exported):
    with pytest.raises(WcompressError, match="for OpenVINO models"):
        compress_weights(torch.nn.Linear(64, 64), prefer="speed")
    with pytest.raises(WcompressError, match="gives the speed of each"):
        compress_checkpoint(exported("qwen3"), tmp_path / "out", prefer="speed", sweep=True)
    with pytest.raises(WcompressError, match="The plan decides every weight"):
        compress_weights(stack(), prefer="speed", plan=plan_compression(stack()))
