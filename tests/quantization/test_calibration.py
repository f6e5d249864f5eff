"""Efforts above min/max: the data that they use, the rewrites that they make, and awkward cases."""

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op
import optimum.intel as optimum
import pytest
import torch
from torch import nn

import wcompress
from wcompress import INT4_ASYM, WcompressError, WcompressWarning, compress_weights, evaluate
from wcompress.algorithms.balance import balancing_factors
from wcompress.algorithms.layer import LayerSolver, Method
from wcompress.core.weight import Choice
from wcompress.data.tokens import builtin_passages
from wcompress.frameworks.openvino.target import GraphTarget
from wcompress.frameworks.optimum import parts_of
from wcompress.primitives.formats import FORMATS, Scheme
from wcompress.quantization import job, pipeline
from wcompress.quantization.calibration import recording
from wcompress.quantization.calibration.graph import GraphObserver
from wcompress.quantization.calibration.observer import Inputs
from wcompress.quantization.planner import Draft
from wcompress.quantization.solving import rotation, tasks
from wcompress.runtime.feeds import token_feeds

from ..algorithms.test_algorithms import ENGINE, activations, stats_of
from ..frameworks.test_torch_modules import language_model
from ..graphs import CORE, constants, fingerprint, gaussian, linear, parameter, relative_error, run, stack, weight
from ..primitives.cases import MODES
from ..sources.test_hugging_face import inputs

ALL_4 = {"mode": INT4_ASYM, "all_layers": True}


def report_of(model, **options):
    reports = []
    compress_weights(model, on_report=reports.append, **options)
    return reports[0]


def batches(count=32):
    return [activations(16, seed) for seed in range(count)]


def logits(model):
    return run(model, token_feeds(model, np.arange(10, 50)[None]))[0]


def compress_finely(model, monkeypatch, effort):
    """A scale for every value leaves the weights as they were, so all that changes is the rewrites. All are forced."""
    rng = np.random.default_rng(0)
    monkeypatch.setattr(
        tasks.LayerSolver,
        "factors",
        lambda solver, weights, *_, **__: np.exp(rng.standard_normal(weights[0].shape[1], np.float32) / 2),
    )
    monkeypatch.setattr(rotation, "MOST_ROTATION_HARM", np.inf)
    monkeypatch.setattr(rotation, "ROTATION_ROOM", 1)
    fine, data = Choice(Scheme(FORMATS["int4_sym"], 1)), {"subset_size": 8, "tokens": 64} if effort == "best" else {}

    def draft(target, *_):
        choices = {
            weight: Choice(None) if weight.obstacle or weight.reduction < 8 else fine for weight in target.weights
        }
        return Draft(choices, [], [], None)

    monkeypatch.setattr(job, "draft_choices", draft)
    monkeypatch.setattr(pipeline, "cautions", lambda *_: [])
    return report_of(model, effort=effort, awq=True, **data)  # a switch fixes the steps


def inserted(model, suffix="/balance"):
    return [
        node.friendly_name.removesuffix(suffix)
        for node in model.get_ordered_ops()
        if node.friendly_name.endswith(suffix)
    ]


def dense(x, name, rows=64, transposed=True):
    values = gaussian(rows, 64, seed=len(name)) / 8
    return op.matmul(x, weight(values if transposed else values.T.copy(), name), False, transposed)


def vector(seed):
    return weight(gaussian(1, 64, seed=seed), f"vector{seed}", "f16")


@pytest.mark.parametrize(
    ("produce", "multiplies"),
    [
        (lambda x: op.multiply(x, vector(1)), []),
        (lambda x: op.reshape(op.add(op.multiply(vector(1), x), vector(2)), [2, 8, 64], False), []),
        (lambda x: op.relu(op.add(dense(x, "first"), vector(1))), ["first"]),
        (lambda x: dense(x, "first", transposed=False), ["first"]),
        (lambda x: op.multiply(op.swish(dense(x, "gate")), dense(x, "up")), ["gate"]),
        (lambda x: op.gelu(dense(x, "first"), "erf"), ["first", "last"]),
        (lambda x: op.add(op.multiply(x, vector(1)), x), ["last"]),
        (lambda x: op.multiply(gained := op.multiply(x, vector(1)), gained), ["last"]),
    ],
)
def test_balancing_folds_where_that_is_exact_and_else_multiplies(monkeypatch, produce, multiplies):
    x = parameter(16, 64)
    model = ov.Model([dense(produce(x), "last")], [x])
    expected = run(model)[0]
    assert all("balance" in record.methods for record in compress_finely(model, monkeypatch, "balanced").weights)
    assert relative_error(run(model)[0], expected) < 2e-3
    assert [name.replace("up", "gate") for name in inserted(model)] == multiplies


def test_every_other_consumer_is_still_right_after_balancing(monkeypatch):
    x, gain, twice = parameter(16, 64), vector(1), weight(gaussian(64, 64, seed=9), "twice")
    first, second = op.multiply(x, gain), op.multiply(op.relu(x), gain)
    outputs = [
        dense(first, "a"),
        dense(second, "bb"),
        op.abs(second),
        *(op.matmul(y, twice, False, True) for y in (x, second)),
    ]
    model = ov.Model(outputs, [x])
    expected = run(model)
    compress_finely(model, monkeypatch, "balanced")
    assert max(map(relative_error, run(model), expected)) < 2e-3
    assert inserted(model) == ["bb"]


@pytest.mark.parametrize(("name", "effort"), [("qwen3", "balanced"), ("qwen3", "best"), ("mixtral", "balanced")])
@pytest.mark.first_case
def test_the_rewrites_leave_a_transformers_outputs_unchanged(exported, monkeypatch, name, effort):
    model = CORE.read_model(exported(name) / "openvino_model.xml")
    expected = logits(model)
    methods = {method for record in compress_finely(model, monkeypatch, effort).weights for method in record.methods}
    assert "balance" in methods
    assert ("rotate" in methods) == ("rotation" in constants(model)) == (effort == "best")
    assert relative_error(logits(model), expected) < 5e-3


def test_balancing_makes_no_activation_or_weight_overflow_f16():
    spiky = activations(4096)
    spiky[:, 5] = 6e4 * np.sign(spiky[:, 5])  # close to what f16 holds
    spiky[:, 7] *= 1e-3
    spiky[-1, 7] = 3e4  # in a channel that is quiet in every token that was fitted
    stats = stats_of(spiky, full=False)
    assert np.abs(spiky / balancing_factors([gaussian(64, 128)], stats)).max() <= 6e4 * 1.0001
    large = gaussian(64, 128) * np.float32(5e3)
    assert (
        LayerSolver(ENGINE, Method(), stats, None).factors([large], [Scheme(FORMATS[INT4_ASYM], 32)], is_free=True)
        is None
    )


def test_no_tensor_of_a_balanced_model_overflows_f16(monkeypatch):
    monkeypatch.setattr(
        tasks.LayerSolver, "factors", lambda solver, weights, *_, **__: balancing_factors(weights, solver.stats)
    )

    def spiky(seed):
        batch = activations(16, seed)
        batch[:, 5], batch[:, 7] = 6e4, batch[:, 7] * 1e-3
        batch[-1, 7] = 3e4 if seed == 31 else 0
        return batch

    x, data = parameter(16, 128), [spiky(seed) for seed in range(32)]
    gained = op.multiply(x, weight(np.ones((1, 128), np.float32), "gain", "f16"))
    model = ov.Model([op.matmul(gained, weight(gaussian(64, 128) / 50), False, True)], [x])
    assert "balance" in report_of(model, **ALL_4, dataset=data).weights[0].methods
    assert np.isfinite(CORE.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f16"})([data[-1]])[0]).all()
    # A processor with no f16 ignores that hint, so every tensor is looked at too.
    tensors = [node for node in model.get_ops() if node.get_type_name() in ("Multiply", "MatMul")]
    assert max(np.abs(values).max() for values in run(ov.Model(tensors, [x]), [data[-1]])) < 65504


@pytest.mark.parametrize("other_transposed", [False, True])
@pytest.mark.parametrize(("port", "transposed"), [(0, False), (0, True), (1, False), (1, True)])
def test_calibration_finds_the_reduction_axis(port, transposed, other_transposed):
    def rotated(batch):
        return batch.T.copy() if other_transposed == bool(port) else batch

    def error(**options):
        w, x = (
            weight(gaussian(33, 128) if transposed == bool(port) else gaussian(33, 128).T.copy()),
            parameter(*rotated(fresh).shape),
        )
        model = ov.Model(
            [op.matmul(x, w, other_transposed, transposed) if port else op.matmul(w, x, transposed, other_transposed)],
            [x],
        )
        expected = run(model, [rotated(fresh)])[0]
        return relative_error(run(compress_weights(model, **ALL_4, **options), [rotated(fresh)])[0], expected)

    fresh, data = activations(16, 99), [rotated(batch) for batch in batches()]
    assert 1.2 * error(effort="best", dataset=data) < error(dataset=data, gptq=False) < 0.7 * error(effort="fast")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("switch", "step"),
    [("awq", "balance"), ("scale_estimation", "search"), ("gptq", "gptq"), ("lora_correction", "adapter")],
)
def test_each_of_nncfs_switches_lowers_the_error(mode, switch, step):
    fresh, plain, model = activations(16, 99), linear(gaussian(64, 128)), linear(gaussian(64, 128))
    expected, options = run(model, [fresh])[0], {"mode": mode, "all_layers": True, "effort": "fast"}
    dataset = nncf.Dataset(batches(), lambda batch: {"x": batch})
    assert report_of(model, **options, dataset=dataset, **{switch: True}).weights[0].methods == (step,)
    compress_weights(plain, **options)
    assert relative_error(run(model, [fresh])[0], expected) < 0.95 * relative_error(run(plain, [fresh])[0], expected)


def test_subset_size_limits_what_is_read():
    items = iter(batches(100))
    compress_weights(linear(gaussian(8, 128)), **ALL_4, dataset=items, subset_size=3)
    assert len(list(items)) == 100 - 26  # as far as the fourth of the items that are held out for the verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": []}, "The dataset is empty"),
        ({"dataset": [np.full((16, 128), np.nan, np.float32)]}, "x holds NaN"),
        ({"dataset": [gaussian(16, 64)]}, r"gives x the shape \[16, 64\]"),
        ({"dataset": ["some text"]}, "holds text, and the model takes neither"),
        ({"dataset": batches(1), "effort": "fast"}, "would be ignored"),
    ],
)
def test_bad_data_is_an_error_and_changes_nothing(options, message):
    model = linear(gaussian(8, 128))
    before = fingerprint(model)
    with pytest.raises(WcompressError, match=message):
        compress_weights(model, **ALL_4, **options)
    assert fingerprint(model) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": [np.zeros((16, 128), np.float32)]}, "no usable input"),
        ({"dataset": [np.zeros((16, 128), np.float32)], "effort": "best"}, "no usable input"),
        ({"dataset": batches(2), "effort": "best"}, "too few tokens"),
        ({"effort": "best"}, "GPTQ is left out"),
    ],
)
def test_poor_data_gives_a_warning_and_a_healthy_weight(options, message):
    model = linear(gaussian(64, 128))
    expected = run(model, batches(1))[0]
    with pytest.warns(WcompressWarning, match=message):
        compress_weights(model, **ALL_4, **options)
    assert relative_error(run(model, batches(1))[0], expected) < 0.15


@pytest.mark.parametrize("effort", ["balanced", "best"])
def test_an_expert_that_no_sample_reaches(effort):
    x = parameter(3, 512, 128)
    model = ov.Model([op.matmul(x, weight(gaussian(3, 32, 128)), False, True)], [x])
    sample = np.stack([activations(512), np.zeros((512, 128), np.float32), activations(512)[:, ::-1]])
    fresh = np.stack([activations(512, 1), gaussian(512, 128), activations(512, 1)[:, ::-1]])
    expected = run(model, [fresh])[0]
    with pytest.warns(WcompressWarning, match="no usable input"):
        compress_weights(model, mode=INT4_ASYM, dataset=[sample], effort=effort)
    errors = list(map(relative_error, run(model, [fresh])[0], expected))
    assert max(errors[0], errors[2]) < 0.8 * errors[1] < 0.1


@pytest.mark.parametrize("size", [1e-8, 1e-5, 1e-3, 3e3, 1e6])
def test_extreme_weights_stay_healthy_at_the_default_effort(size):
    model = linear(gaussian(64, 128) * np.float32(size))
    expected = run(model, batches(1))[0]
    compress_weights(model, **ALL_4, dataset=batches())
    assert relative_error(run(model, batches(1))[0], expected) < 0.15


def test_segments_give_the_statistics_of_the_whole_model_without_its_padding(exported, monkeypatch):
    model, ids = CORE.read_model(exported("qwen3") / "openvino_model.xml"), np.arange(10, 42)[None]
    target = GraphTarget({"": model})
    weights = [weight for weight in target.weights if weight.reduction >= 8]
    padded = token_feeds(model, np.pad(ids, ((0, 0), (0, 9))))
    padded["attention_mask"][:, -9:] = 0

    def energies(feeds, follow=False):
        observer = GraphObserver(target, "", weights, Inputs("", {"": [feeds]}))
        found = (
            observer.sequential_stats(observer.groups, {})
            if follow
            else observer.float_stats(observer.groups, full=True)
        )
        return np.concatenate([stats.energy for _, (stats,) in found])

    expected = energies(token_feeds(model, ids))
    monkeypatch.setattr("wcompress.quantization.calibration.graph._BLOCK_VALUES", 1)
    for actual in (energies(padded), energies(padded, follow=True)):
        np.testing.assert_allclose(actual, expected, rtol=2e-3)


@pytest.mark.slow
def test_the_data_that_is_used_is_reported_and_runs_repeat(exported):
    folder, small = exported("qwen3"), {"effort": "best", "subset_size": 8, "tokens": 64}

    def once(bare=False, **options):
        model = optimum.OVModelForCausalLM.from_pretrained(folder, compile=False)
        return report_of(model.model if bare else model, mode=INT4_ASYM, **options).calibration, fingerprint(
            model.model
        )

    for options, source in (
        ({}, "the built-in text"),
        ({"bare": True}, "random token ids"),
        ({"dataset": builtin_passages("evaluation")}, "the given texts"),
        (small, "text that the model sampled"),
    ):
        first = once(**options)
        assert options not in ({}, small) or first == once(**options)
        assert first[0] == source
    assert (
        once(dataset=builtin_passages("evaluation"), **small)[0] == "the given texts, and text that the model sampled"
    )
    assert report_of(linear(gaussian(8, 128)), **ALL_4, awq=True).calibration == "the weights alone"


def test_no_backend_changes_a_calibrated_model():
    expected = fingerprint(compress_weights(stack(), mode=INT4_ASYM))
    for options in ({"backend": "numpy"}, {"share_outputs": True}, {"backend": "torch"}):
        assert fingerprint(compress_weights(stack(), mode=INT4_ASYM, **options)) == expected


@pytest.mark.parametrize(("options", "source"), [({}, None), ({"awq": True}, "the weights alone")])
def test_a_model_that_cannot_be_probed_goes_by_min_max_or_if_asked_by_its_weights(options, source):
    ids, extra = parameter(1, 4, dtype=np.int64, name="input_ids"), parameter(1, 4, 128, name="speaker")
    hidden = op.add(op.gather(weight(gaussian(50, 128), "table"), ids, 0), extra)
    model = ov.Model([op.matmul(hidden, weight(gaussian(8, 128)), False, True)], [ids, extra])
    with pytest.warns(WcompressWarning, match="'speaker' that the data does not fill"):
        assert report_of(model, **ALL_4, **options).calibration == source


@pytest.mark.slow
def test_through_optimum_each_parts_real_inputs_are_recorded(exported):
    model = optimum.OVModelForVisualCausalLM.from_pretrained(exported("llava"))
    item = inputs(exported("llava"), "VisualCausalLM")
    expected = model(**item).logits.numpy()
    calls = recording.record(model, parts_of(model), [item])
    np.testing.assert_array_equal(calls["vision_embeddings"][0]["pixel_values"], item["pixel_values"])
    assert calls["language"][0]["inputs_embeds"].shape[:2] == item["input_ids"].shape
    assert report_of(model, mode=INT4_ASYM, dataset=[item] * 2).calibration == "the given inputs"
    assert relative_error(model(**item).logits.numpy(), expected) < 0.3
    on_text = compress_weights(optimum.OVModelForVisualCausalLM.from_pretrained(exported("llava")), mode=INT4_ASYM)
    assert fingerprint(parts_of(model)["language"]) != fingerprint(parts_of(on_text)["language"])


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_torch_models_gain_and_keep_it_in_their_file(kind, tmp_path):
    ids = torch.randint(3, 300, (16, 64), generator=torch.Generator().manual_seed(0))

    def error(model):
        with torch.no_grad():
            return relative_error(model(ids).logits.numpy(), language_model(kind)(ids).logits.numpy())

    plain = error(compress_weights(language_model(kind), mode=INT4_ASYM, effort="fast"))
    model = language_model(kind).train()
    compress_weights(model, mode=INT4_ASYM, dataset=[{"input_ids": ids}], gptq=True, lora_correction=True)
    assert model.training
    assert error(model.eval()) < 0.8 * plain
    wcompress.save_packed(model, tmp_path / "model")
    assert error(wcompress.load_packed(language_model(kind, seed=1), tmp_path / "model")) == error(model)
    sampled = report_of(language_model(kind), mode=INT4_ASYM, effort="best", subset_size=16, tokens=32)
    assert sampled.calibration == "text that the model sampled"


def test_a_torch_layer_is_balanced_by_its_own_inputs():
    def error(**options):
        layer, fresh = nn.Linear(128, 48, bias=False), activations(64, 99)
        layer.weight.data = torch.tensor(gaussian(48, 128))
        compress_weights(layer, **ALL_4, **options)
        return relative_error(layer(torch.tensor(fresh)).numpy(), fresh @ gaussian(48, 128).T)

    assert error(dataset=batches()) < 0.7 * error(effort="fast")


@pytest.mark.hub
@pytest.mark.slow
def test_the_default_beats_min_max_on_a_real_model(cli_json, exported, tmp_path):
    """The tutorial's test holds a decoder to its figure."""
    name, kl, data = "google-t5/t5-small", {}, {"dataset": builtin_passages("evaluation"), "tokens": 64, "samples": 8}
    for effort in ("fast", "balanced"):
        cli_json("compress", exported(name), "-o", tmp_path / effort, "--mode", "int4_asym", "--effort", effort)
        kl[effort] = evaluate(exported(name), tmp_path / effort, **data, quick=True).predictions.kl
    assert kl["balanced"] < 0.85 * kl["fast"]
