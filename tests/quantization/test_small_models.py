"""Encoders and image models at the default effort: better than min/max with a dataset, and never worse."""

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import INT4_ASYM, compress_checkpoint, compress_weights, plan_compression
from wcompress.algorithms.layer import LayerSolver, Method, hessian_of
from wcompress.algorithms.stats import Stats
from wcompress.data.tokens import builtin_passages
from wcompress.primitives.formats import FORMATS, Scheme

from ..algorithms.test_algorithms import ENGINE, WEIGHT, activations
from ..genai.test_run import EMBEDDER
from ..graphs import CORE, fingerprint, gaussian, parameter, relative_error, run, weight
from .test_calibration import report_of

ITEMS = [activations(64, seed)[None] for seed in range(32)]
FRESH = [activations(64, 99)[None]]


def encoder():
    """Its first block adds far more to the stream than the others do."""
    stream = x = parameter(-1, 64, 128)
    for block in range(8):
        up = weight(gaussian(512, 128, seed=block) / 30, f"up{block}")
        down = weight(gaussian(128, 512, seed=block) / (400 if block else 8), f"down{block}")
        stream = op.add(stream, op.matmul(op.relu(op.matmul(stream, up, False, True)), down, False, True))
    return ov.Model([stream], [x])


def error_of(model):
    return relative_error(run(model, FRESH)[0], run(encoder(), FRESH)[0])


def test_with_a_dataset_it_runs_gptq_and_spends_its_bits_where_they_matter():
    model, plain = encoder(), encoder()
    report, usual = report_of(model, mode=INT4_ASYM, dataset=ITEMS), report_of(plain, mode=INT4_ASYM, effort="fast")
    assert {record.role for record in usual.weights} == {"linear"}  # an encoder's last layer is no head
    assert error_of(model) < 0.5 * error_of(plain)
    assert report.bytes_after <= 1.02 * usual.bytes_after
    sizes = {record.name: record.bytes_after for record in report.weights}
    assert sizes["down0"] > sizes["down5"]
    planned = plan_compression(encoder(), INT4_ASYM, dataset=ITEMS)
    assert [w.bytes_after for w in planned.weights] == list(sizes.values())


def test_a_group_size_that_is_given_is_kept():
    report = report_of(encoder(), mode=INT4_ASYM, dataset=ITEMS, group_size=64)
    assert {(record.mode, record.group_size) for record in report.weights} == {("int4_asym", 64)}
    assert all("gptq" in record.methods for record in report.weights)


def test_with_no_data_or_no_gain_the_result_is_that_of_min_max(monkeypatch):
    expected, model = fingerprint(compress_weights(encoder(), INT4_ASYM, effort="fast")), encoder()
    assert report_of(model, mode=INT4_ASYM).effort == "fast"
    assert fingerprint(model) == expected
    monkeypatch.setattr("wcompress.quantization.solving.harm._error_share", lambda *_: 2.0)
    assert (
        "Steps that did not help are left out" in report_of(model := encoder(), mode=INT4_ASYM, dataset=ITEMS).notes[0]
    )
    assert fingerprint(model) == expected


def test_a_class_token_that_is_unlike_the_others_is_fitted_too():
    def errors(lengths):
        inputs, stats = activations(64 * 48).reshape(48, 64, 128), Stats.empty(128, full=True)
        inputs[:, 0] = gaussian(48, 128)
        for batch in np.split(inputs, 6):
            stats.add(batch.reshape(-1, 128), None, lengths)
        scheme, method = Scheme(FORMATS["int4_asym"], 32), Method(search=True, gptq=True)
        rounded = LayerSolver(ENGINE, method, stats, hessian_of(stats)).round(WEIGHT, scheme, None)
        return np.linalg.norm(gaussian(256, 128, seed=1) @ (rounded.values - WEIGHT).T)

    assert errors(np.full(8, 64)) < 0.93 * errors(None)


@pytest.mark.hub
@pytest.mark.slow
def test_a_real_embedder_loses_under_six_tenths_of_what_min_max_does(exported, tmp_path):
    from transformers import AutoTokenizer

    source, passages = exported(EMBEDDER), builtin_passages("evaluation")
    inputs = dict(AutoTokenizer.from_pretrained(source)(passages[0], return_tensors="np"))
    expected, errors = run(CORE.read_model(source / "openvino_model.xml"), inputs)[0], []
    for name, options in (("fast", {"effort": "fast"}), ("default", {"dataset": builtin_passages("calibration") * 3})):
        compress_checkpoint(source, tmp_path / name, INT4_ASYM, **options)
        errors.append(relative_error(run(CORE.read_model(tmp_path / name / "openvino_model.xml"), inputs)[0], expected))
    assert errors[1] < 0.6 * errors[0]
