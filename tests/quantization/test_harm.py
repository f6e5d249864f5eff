"""Poor data and odd weights, with which careful rounding must not end up worse than min/max."""

import itertools
import threading
import time
import warnings

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest
from threadpoolctl import threadpool_info

from wcompress import INT4_ASYM, WcompressWarning, compress_weights
from wcompress.algorithms import layer
from wcompress.data.tokens import builtin_passages
from wcompress.primitives.blas import one_blas_thread
from wcompress.quantization.calibration.routing import routed_nodes

from ..algorithms.test_algorithms import activations
from ..checkpoints import small_tokenizer
from ..graphs import fingerprint, gaussian, linear, parameter, relative_error, run, weight
from .test_calibration import report_of

IDS = np.random.default_rng(5).integers(0, 512, (8, 64))
BEST = {"effort": "best", "subset_size": 32, "tokens": 64}


def normed(x):
    size = op.add(op.reduce_mean(op.multiply(x, x), [-1], True), np.float32(1e-6))
    return op.multiply(
        op.multiply(x, op.power(size, np.float32(-0.5))), weight(np.exp(gaussian(1, 1, 128) / 4), "gain")
    )


def language_model(tied=False, outlier=None, logits=True):
    """Each token is on its own. With a tied head, it predicts itself again."""
    ids, table = parameter(-1, -1, dtype=np.int64, name="input_ids"), weight(gaussian(512, 128), "table")
    stream = op.gather(table, ids, 0)
    for block in range(3):
        values = {"up": gaussian(256, 128, seed=block + 1) / 11, "down": gaussian(128, 256, seed=block + 9) / 16}
        if outlier and outlier.endswith(str(block)):
            values[outlier[:-1]][3, 5] = 6e4
        up, down = (weight(each, f"{name}{block}") for name, each in values.items())
        stream = op.add(stream, op.matmul(op.relu(op.matmul(normed(stream), up, False, True)), down, False, True))
    head = op.matmul(normed(stream), table if tied else weight(gaussian(512, 128, seed=77) / 11, "head"), False, True)
    head.output(0).set_names({"logits" if logits else "features"})
    return ov.Model([head], [ids])


def outcome(model, **options):
    """The relative error on fresh tokens, and the report."""
    expected = run(model, [IDS])[0]
    report = report_of(model, mode=INT4_ASYM, **options)
    return relative_error(run(model, [IDS])[0], expected), report


@pytest.fixture(scope="module")
def tokenizer():
    return small_tokenizer()


@pytest.mark.parametrize("logits", [True, False], ids=["decoder", "encoder"])
@pytest.mark.parametrize(
    ("dataset", "lack"),
    [
        (["Hi"], "too little text"),
        (["the " * 5000], "too little variety"),
        (["One line that is said again and again."] * 500, "too little variety"),
        ([np.full((8, 64), 7)], "too little variety"),
    ],
    ids=["short", "word", "line", "ids"],
)
@pytest.mark.first_case
def test_a_poor_dataset_is_said_and_topped_up(tokenizer, dataset, lack, logits):
    with pytest.warns(WcompressWarning, match=f"{lack} .* topped up with the built-in text"):
        error, report = outcome(language_model(logits=logits), dataset=dataset, tokenizer=tokenizer)
    assert report.calibration.endswith("and the built-in text")
    assert error < outcome(language_model(), effort="fast")[0]


def test_a_short_dataset_of_real_text_is_used_alone(tokenizer):
    report = outcome(language_model(), dataset=builtin_passages("evaluation")[:4], tokenizer=tokenizer)[1]
    assert report.calibration == "the given texts"


def test_inputs_that_are_all_alike_are_said():
    with pytest.warns(WcompressWarning, match="of its 448 rows, all but 1 are repeats"):
        compress_weights(
            linear(gaussian(64, 128)), INT4_ASYM, all_layers=True, dataset=[np.tile(activations(1), (16, 1))] * 32
        )


def test_a_model_that_repeats_itself_is_not_fitted_to_its_own_text():
    error, report = outcome(language_model(tied=True), **BEST)
    assert report.calibration == "random token ids, since text that the model sampled repeats itself"
    assert error < 0.9 * outcome(language_model(tied=True), effort="fast")[0]


@pytest.mark.parametrize("options", [{}, BEST], ids=["balanced", "best"])
@pytest.mark.parametrize("outlier", ["up0", "down0", "down2"])
@pytest.mark.first_case
def test_one_huge_weight_never_makes_an_effort_worse_than_min_max(outlier, options):
    with warnings.catch_warnings(action="ignore", category=WcompressWarning):
        error = outcome(language_model(outlier=outlier), **options)[0]
    assert error < 1.1 * outcome(language_model(outlier=outlier), effort="fast")[0]


def test_a_step_that_harms_the_output_is_dropped_and_said(monkeypatch):
    falling = itertools.count(0, -1)
    monkeypatch.setattr(layer.Judge, "size", lambda *_: 1e9 + next(falling))  # every step seems to help
    monkeypatch.setattr(
        layer,
        "gptq",
        lambda engine, weights, hessian, grid, **_: (
            grid,
            np.zeros((len(grid.scale), len(weights) // len(grid.scale), weights.shape[1]), np.float32),
        ),
    )
    model = language_model()
    with pytest.warns(WcompressWarning, match="left out: GPTQ. The model's output had .* times the error"):
        report = report_of(model, mode=INT4_ASYM, **BEST, awq=False)
    assert {step for record in report.weights for step in record.methods} == {"search"}


def test_with_every_step_dropped_the_result_is_that_of_min_max(monkeypatch):
    monkeypatch.setattr("wcompress.quantization.solving.harm._error_share", lambda *_: 2.0)
    with pytest.warns(WcompressWarning, match="balancing, the search. .* down0 holds a value far beyond"):
        model = compress_weights(language_model(outlier="down0"), INT4_ASYM)
    assert fingerprint(model) == fingerprint(
        compress_weights(language_model(outlier="down0"), INT4_ASYM, effort="fast")
    )


def with_routed_experts():
    """Each of two experts runs on the tokens that the router sends it, so their number depends on earlier weights."""

    def dense(x, name, rows=128):
        return op.matmul(x, weight(gaussian(rows, 128, seed=sum(name.encode())) / 11, name), False, True, name=name)

    x = parameter(-1, 128)
    stream = dense(x, "first")
    choice = op.topk(op.matmul(stream, op.constant(gaussian(128, 2)), False, False), 1, 1, "max", "value").output(1)
    mixed = op.multiply(stream, np.float32(0))
    for expert in range(2):
        rows = op.gather(op.non_zero(op.equal(choice, np.int32(expert))), 0, 0)
        answer = dense(op.relu(dense(op.gather(stream, rows, 0), f"up{expert}")), f"down{expert}")
        mixed = op.scatter_update(mixed, rows, answer, 0)
    return ov.Model([dense(op.add(stream, mixed), "last")], [x])


def test_best_on_experts_that_see_only_their_own_tokens():
    model, data, fresh = with_routed_experts(), [activations(512, seed) for seed in range(6)], [activations(512, 99)]
    routed = routed_nodes(model)
    products = [node for node in model.get_ops() if node.get_type_name() == "MatMul"]
    assert {n.friendly_name for n in products if n.get_instance_id() in routed} == {"up0", "down0", "up1", "down1"}
    expected, options = run(model, fresh)[0], {"mode": INT4_ASYM, "all_layers": True}
    methods = {w.name: w.methods for w in report_of(model, **options, effort="best", dataset=data).weights}
    assert "gptq" in methods["up0"]
    assert "correct" not in methods["up0"]
    plain = compress_weights(with_routed_experts(), **options, effort="fast")
    assert relative_error(run(model, fresh)[0], expected) < relative_error(run(plain, fresh)[0], expected)


def test_blas_gets_its_threads_back_after_calls_that_overlap():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    entered, seen = threading.Event(), []

    def second():
        with one_blas_thread():
            entered.set()
            time.sleep(0.1)  # so that it comes second and leaves last
            seen.extend(threads())

    before, thread = threads(), threading.Thread(target=second)
    with one_blas_thread():
        thread.start()
        entered.wait()
    thread.join()
    assert (min(seen, default=1), threads()) == (1, before)
