"""Every run says what it cost, on data that calibration did not see."""

import numpy as np
import openvino as ov
import pytest

from wcompress import WcompressError, compress_checkpoint, compress_weights, evaluate
from wcompress.core.verdict import Verdict
from wcompress.data.tokens import builtin_passages
from wcompress.output.record import read_record
from wcompress.quantization.calibration import graph

from ..graphs import fingerprint, gaussian, linear, relative_error, run, stack


def report_of(model, mode="int4_asym", **options):
    reports = []
    compress_weights(model, mode, all_layers=True, on_report=reports.append, **options)
    return reports[0]


def items(count):
    return [{"x": gaussian(16, 128, seed=seed)} for seed in range(count)]


def test_the_summary_ends_with_the_kl_that_evaluate_finds(exported, tmp_path):
    result = compress_checkpoint(exported("qwen3"), tmp_path / "out", "int4_asym")
    measured = result.report.measurement
    found = evaluate(exported("qwen3"), tmp_path / "out", dataset=builtin_passages("evaluation")).predictions
    assert measured.kl == pytest.approx(found.kl, rel=0.25)
    assert measured.top1_agreement == pytest.approx(found.top1_agreement, abs=0.15)
    figures = f"KL {measured.kl:.2g}, same next token {measured.top1_agreement:.0%}."
    assert str(result.report).endswith(figures)
    assert read_record(tmp_path / "out").report.measurement == measured


def test_the_measured_items_are_not_calibrated_on(monkeypatch):
    seen, follow = [], graph.GraphObserver.sequential_stats

    def watched(self, *arguments):
        seen.extend(feeds["x"][0, 0] for feeds in self._batches)
        return follow(self, *arguments)

    monkeypatch.setattr(graph.GraphObserver, "sequential_stats", watched)
    original, model, data = linear(gaussian(64, 128)), linear(gaussian(64, 128)), items(32)
    measured = report_of(model, dataset=data).measurement
    held = [item["x"] for item in data if item["x"][0, 0] not in seen]
    assert len(held) == 4
    errors = [relative_error(run(model, [x])[0], run(original, [x])[0]) for x in held]
    assert measured.relative_error == pytest.approx(np.mean(errors), rel=0.02)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (stack, {"effort": "fast"}, "min/max rounding does not run the model"),
        (stack, {}, "no data to measure on"),
        (lambda: linear(gaussian(64, 128)), {}, "no data to measure on"),
        (lambda: linear(gaussian(64, 128)), {"dataset": items(1)}, "no data to measure on"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*too few tokens")
def test_it_says_why_nothing_was_measured(model, options, cause):
    report = report_of(model(), **options)
    assert report.measurement.verdict is None
    assert cause in " ".join(str(report).split()).partition("The loss was not measured: ")[2]


def test_a_large_loss_names_what_has_not_been_tried():
    report = report_of(linear(gaussian(64, 128)), "int2_sym", dataset=items(16))
    assert report.measurement.verdict.advice == "To lose less, try --effort best or a larger size (--target-size)."
    assert Verdict.worst_of([Verdict.of_kl(0.13, 0.82)], ("dataset", "size")).advice is None
    assert "try a dataset" in str(Verdict.worst_of([Verdict.of_kl(0.5, 0.6)], ("dataset", "size")))


def test_a_result_that_gives_nan_is_refused(monkeypatch):
    outputs = graph.outputs_of

    def spoiled(model, *arguments, **options):
        found = outputs(model, *arguments, **options)
        if any(node.get_element_type() == ov.Type.u4 for node in model.parts[""].get_ops()):
            found.others[0][0, 0] = np.nan
        return found

    monkeypatch.setattr(graph, "outputs_of", spoiled)
    before = fingerprint(model := linear(gaussian(64, 128)))
    with pytest.raises(WcompressError, match="The compressed model's output is not finite"):
        report_of(model, dataset=items(16))
    assert fingerprint(model) == before


def test_a_torch_module_is_measured_too():
    import torch

    torch.manual_seed(0)
    model, data = torch.nn.Sequential(torch.nn.Linear(128, 64)), [torch.randn(16, 128) for _ in range(8)]
    with torch.no_grad():
        expected, measured = model(data[1]), report_of(model, dataset=data).measurement
        assert measured.relative_error == pytest.approx(relative_error(model(data[1]), expected), rel=1e-3)
