"""What gradients add to rounding and to bit allocation."""

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import INT4_ASYM, compress_checkpoint, plan_compression
from wcompress.algorithms import sensitivity
from wcompress.algorithms.sensitivity import ErrorShape, TokenWeights
from wcompress.frameworks.openvino.target import GraphTarget
from wcompress.ir.files import folder_files
from wcompress.ir.three_bits import as_the_runtime_reads
from wcompress.primitives.formats import FORMATS
from wcompress.quantization.calibration.graph import GraphObserver
from wcompress.quantization.calibration.inputs import inputs_for
from wcompress.quantization.calibration.matrices import matrix_of
from wcompress.quantization.calibration.observer import Inputs
from wcompress.quantization.sizes import DataSize
from wcompress.resources import memory
from wcompress.resources.cache import ResultCache

from ..algorithms.test_algorithms import activations
from ..decomposition.models import images, residual_net
from ..graphs import gaussian, parameter, relative_error, run, runtime_weight_types, weight
from .test_allocation import DATA, branches
from .test_calibration import report_of

ITEMS = [activations(256, seed) for seed in range(16)]


def narrowing(between=lambda x: x):
    """Only a few directions of the layer's output reach the model's."""
    x = parameter(256, 128)
    hidden = between(op.matmul(x, weight(gaussian(256, 128) / 300, "layer"), False, True))
    return ov.Model([op.matmul(hidden, weight(gaussian(8, 256), "kept"), False, True)], [x])


def rounded(model, **options):
    expected = run(model, [activations(256, 99)])[0]
    report = report_of(model, mode=INT4_ASYM, dataset=ITEMS, ignored_scope={"names": ["kept"]}, **options)
    return report, relative_error(run(model, [activations(256, 99)])[0], expected)


@pytest.mark.parametrize("rows", [1024, 128])
def test_best_moves_the_error_to_where_the_output_does_not_see_it(monkeypatch, rows):
    monkeypatch.setattr(sensitivity, "BLOCK_ROWS", rows)
    (report, error), (_, one_sided) = rounded(narrowing(), effort="best"), rounded(narrowing(), gptq=True)
    assert "gradients" in report.weights[0].methods
    assert error < 0.8 * one_sided


def test_a_graph_with_no_rule_keeps_the_other_methods_and_the_report_says_so():
    report, error = rounded(narrowing(op.atan), effort="best")
    assert ("gptq" in report.weights[0].methods, "gradients" in report.weights[0].methods) == (True, False)
    assert "No gradients are used. The backward pass has no rule for Atan." in report.notes
    assert error < 0.1


def test_a_backward_pass_that_would_not_fit_is_left_out(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "for_gradients", lambda *_: memory.MemoryEstimate(3e9, "The backward pass", ""))
    monkeypatch.setattr(GraphObserver, "expected_effects", None)
    report = compress_checkpoint(exported("qwen3"), tmp_path / "out", bits=5, max_memory="2GB").report
    assert any(note.startswith("No gradients are used. The backward pass needs about 3") for note in report.notes)


def test_a_budget_surveys_the_model_once_for_allocating_and_rounding(exported, tmp_path, monkeypatch):
    surveys, original = [], GraphObserver._float_stats
    monkeypatch.setattr(GraphObserver, "_float_stats", lambda *given: surveys.append(given) or original(*given))
    report = compress_checkpoint(exported("qwen3"), tmp_path / "out", bits=5.1).report
    assert (len(surveys), any("search" in weight.methods for weight in report.weights)) == (1, True)


def test_a_sink_counts_by_its_gradient():
    gradients, weights = np.ones((3, 100, 8), np.float32), TokenWeights()
    gradients[:, 0] = 5
    weights.add(gradients)
    np.testing.assert_allclose(weights.loudness(2, 6)[1, :, 0] ** 2, [25 / 1.24, 1, 1, 1, 1, 1], rtol=1e-5)


@pytest.mark.parametrize("name", ["qwen3", "mixtral", "t5", "convolutions"])
def test_one_backward_pass_says_what_a_run_for_each_weight_does(exported, name):
    if name == "convolutions":
        target, inputs = GraphTarget({"": residual_net()}), Inputs("", {"": [{"image": np.concatenate(images(32))}]})
    else:
        target = GraphTarget(folder_files(exported(name)).read(), exported(name))
        inputs = inputs_for(target, None, DataSize(samples=8, tokens=32), None, ResultCache())
    part, rng = inputs.encoder or "", np.random.default_rng(0)
    weights = [each for each in target.weights if each.part == part and each.count > 800 and each.role != "router"]
    if name == "mixtral":  # an error before a router may also change its choice, which no gradient shows
        weights = [each for each in weights if each.role == "expert" and "layers.1." in each.name]
        assert len(weights) == 3
    sizes = {each: 0.01 * matrix_of(target, each).std() for each in weights}
    shapes = {
        each: ErrorShape(np.ones(each.count // each.reduction, np.float32), np.full(each.reduction, sizes[each] ** 2))
        for each in weights
    }

    def noisy(info, run=None):
        values = matrix_of(target, info, run)
        return values + sizes[info] * rng.standard_normal(values.shape, np.float32)

    observer = GraphObserver(target, part, weights, inputs)
    expected = observer.expected_effects(shapes, 1024, None)
    measured = np.median([observer.effects([[each] for each in expected], noisy, 256, 32) for _ in range(3)], 0)
    assert (len(expected), observer.notes) == (len(weights), [])
    ratios = np.array(list(expected.values())) / measured
    assert (ratios.min() > 0.4, 2 / 3 < np.median(ratios) < 1.5, ratios.max() < 2.5) == (True,) * 3, ratios


def test_allocation_runs_the_model_for_no_single_weight(monkeypatch):
    monkeypatch.setattr(GraphObserver, "effects", None)
    sizes = {record.name: record.bytes_after for record in plan_compression(branches(), bits=5, dataset=DATA).weights}
    assert sizes["w0"] < sizes["w2"] < sizes["w1"]


@pytest.mark.runtime
@pytest.mark.filterwarnings("ignore:The result takes")
def test_three_bits_are_on_the_menu_only_where_the_runtime_keeps_them():
    model, is_kept = branches(), not as_the_runtime_reads(FORMATS["int3_asym"]).split_planes
    report = report_of(model, bits=3.4, dataset=DATA)
    assert ("int3_asym" in {record.mode for record in report.weights}) == is_kept
    assert ("u3" in runtime_weight_types(model)) == is_kept
    assert ("This model needs OpenVINO 2026.5 and later" in " ".join(report.notes)) == is_kept
    assert relative_error(ov.Core().compile_model(model, "CPU")(DATA[0])[0], run(branches(), DATA[0])[0]) < 0.15
