"""Weights that were rounded before: a checkpoint's codes are kept, and a compressed model can lose bits."""

import json
import warnings

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import Rule, WcompressError, compress_checkpoint, compress_weights, plan_compression
from wcompress.adapters.layers import Layers
from wcompress.frameworks.openvino.target import GraphTarget

from ..adapters.test_adapters import every_step_is_kept  # noqa: F401
from ..computed import Rounded, Stored, linked, open_as
from ..graphs import CORE, constants, gaussian, linear, parameter, relative_error, run, stack, weight
from .test_computed import experts, written

KEPT, TWICE = "are kept exactly", "Rounding twice costs accuracy"


def said(report, words):
    return any(words in note for note in report.notes)


def values_in(model):
    target = GraphTarget({"": model})
    return {info.name: target.read(info).copy() for info in target.weights}


def attention():
    x = parameter(16, 128)
    q, k, v = (op.matmul(x, weight(gaussian(128, 128, seed=ord(n)), f"layer.{n}"), False, True) for n in "qkv")
    y = op.matmul(q + k + v, weight(gaussian(128, 128), "layer.o"), False, True)
    return ov.Model([op.matmul(y, weight(gaussian(8, 128), "head"), False, True)], [x])


@pytest.fixture
def from_checkpoint(monkeypatch, tmp_path):
    """Compresses a checkpoint whose layers have that grid. Gives the report, and the layers that are unchanged."""

    def compress(grid, model=None, lacking=(), **options):
        def link(name, *data):
            is_layer = name.startswith(("layer", "expert"))
            return Rounded(*data, *grid, has_codes=name not in lacking) if is_layer else Stored(*data)

        files = linked(model or stack(), tmp_path / "source", link)
        report = compress_checkpoint(
            open_as(monkeypatch, tmp_path / "source", files), tmp_path / "out", **options
        ).report
        before, after = values_in(files.read()[""]), values_in(CORE.read_model(tmp_path / "out/openvino_model.xml"))
        return report, [name for name in before if np.allclose(before[name], after[name], 1e-6, 0)]

    return compress


LAYERS = [f"layer{index}.weight" for index in range(3)]


@pytest.mark.parametrize(
    ("grid", "options", "outcome"),
    [
        (("int4_asym", 32), {}, "int4_asym, groups of 32"),
        (("int4_sym", 64), {"mode": "int4_sym", "effort": "best"}, "int4_sym, groups of 64"),
        (("int4_sym", 32), {"mode": "int4_asym", "group_size": 32}, "int4_asym, groups of 32"),
        (("int8_sym", None), {"mode": "int8_asym"}, "int8_asym, per channel"),
        (("int2_sym", 32), {"effort": "balanced"}, "int2_sym, groups of 32"),
        (("nf4", 64), {}, "nf4, groups of 64"),
        (("int4_sym", 128), {"for_device": "npu"}, "int4_sym, groups of 128"),
        (("int4_asym", 32), {"rules": [Rule("layer", "int4_asym")]}, "int4_asym, groups of 32"),
    ],
)
def test_the_codes_are_kept(from_checkpoint, grid, options, outcome):
    report, unchanged = from_checkpoint(grid, **options)
    assert unchanged == LAYERS
    assert [(w.outcome, w.methods, w.error) for w in report.weights[1:4]] == [(outcome, (), 0)] * 3
    assert [w.mode[:4] for w in report.weights[::4]] == ["int8", "int8"]
    assert (said(report, f"{KEPT} in 3 weights (test {grid[0]})"), said(report, TWICE)) == (True, False)
    assert report.effort == options.get("effort", "fast")


@pytest.mark.parametrize(
    ("grid", "options", "outcome"),
    [
        (("int4_asym", 32), {"lacking": LAYERS}, "int8_asym, per channel"),
        (("int4_asym", 32), {"lacking": LAYERS, "mode": "int4_asym"}, "int4_asym, groups of 128"),
        (("int4_asym", 32), {"mode": "int4_sym"}, "int4_sym, groups of 128"),
        (("int4_asym", 32), {"mode": "int4_asym", "group_size": 64}, "int4_asym, groups of 64"),
        (("int4_asym", 128), {"for_device": "npu"}, "int4_sym, groups of 128"),
        (("int4_sym", 32), {"for_device": "npu"}, "int4_sym, groups of 128"),
    ],
)
def test_or_else_the_report_says_what_rounding_twice_costs(from_checkpoint, grid, options, outcome):
    report, unchanged = from_checkpoint(grid, effort="fast", **options)
    assert (unchanged, [w.outcome for w in report.weights[1:4]]) == ([], [outcome] * 3)
    assert (said(report, KEPT), said(report, TWICE), said(report, "float original")) == (False, True, True)
    assert said(report, "name a 4-bit mode") == outcome.startswith("int8")


def test_a_fused_set_keeps_its_codes_together_or_not_at_all(from_checkpoint):
    report, unchanged = from_checkpoint(("int4_asym", 32), attention(), ["layer.k"])
    assert unchanged == ["layer.o"]
    assert [w.mode for w in report.weights] == ["int8_asym"] * 3 + ["int4_asym", "int8_asym"]
    assert (said(report, f"{KEPT} in 1 weight "), said(report, "3 weights")) == (True, True)


def test_balancing_a_neighbour_leaves_the_codes_alone(from_checkpoint, every_step_is_kept, tmp_path):  # noqa: F811
    report, unchanged = from_checkpoint(("int4_asym", 32), lacking=["layer1.weight"], mode="int4_asym")
    assert "balance" in report.weights[2].methods
    assert unchanged == LAYERS[::2]
    assert relative_error(run(CORE.read_model(tmp_path / "out/openvino_model.xml"))[0], run(stack())[0]) < 0.35


def test_a_stack_of_experts_keeps_its_codes(from_checkpoint):
    assert from_checkpoint(("int4_asym", 32), experts())[1] == ["experts/joined"]


def test_a_saved_plan_keeps_them_too(from_checkpoint, tmp_path):
    from_checkpoint(("int4_asym", 32), save_plan=tmp_path / "plan.json")
    assert "own codes" in str(plan_compression(tmp_path / "source"))
    compress_checkpoint(tmp_path / "source", tmp_path / "again", plan=tmp_path / "plan.json")
    assert written(tmp_path / "again") == written(tmp_path / "out")


def test_a_budget_with_room_for_the_codes_takes_them(from_checkpoint):
    with warnings.catch_warnings(action="ignore"):  # it has no use for all of the room
        assert from_checkpoint(("nf4", 64), bits=6.2, effort="fast")[1] == LAYERS


@pytest.mark.runtime
@pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
@pytest.mark.parametrize(
    "mode", ["int8_sym", "int4_asym", "int3_sym", "int2_asym", "nf4", "nvfp4", "mxfp8_e4m3", "cb4"]
)
def test_a_compressed_weight_is_read_as_the_runtime_reads_it(mode):
    model = compress_weights(linear(gaussian(24, 128)), mode, all_layers=True, effort="fast")
    x = gaussian(16, 128)
    assert relative_error(x @ values_in(model)["w"].T, run(model, [x])[0]) < 1e-3


@pytest.mark.parametrize("tool", ["wcompress", "nncf"])
@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_an_int8_model_becomes_what_its_values_would(tool, effort):
    import nncf

    model = compress_weights(stack()) if tool == "wcompress" else nncf.compress_weights(stack())
    wide, reports, expected = values_in(model), [], stack()
    for name, node in constants(expected).items():
        if name in wide:
            node.output(0).replace(weight(wide[name], name).output(0))
    compress_weights(expected, "int4_asym", effort=effort, backup_mode="none")
    compress_weights(model, "int4_asym", effort=effort, on_report=reports.append)
    assert relative_error(run(model)[0], run(expected)[0]) < (1e-3 if effort == "fast" else 0.1)
    assert [w.outcome for w in reports[0].weights[:2]] == ["kept as int8_asym", "int4_asym, groups of 128"]
    assert said(reports[0], f"{TWICE}, and 3 weights (int8_asym)")
    assert model.get_rt_info(["nncf", "weight_compression", "mode"]).astype(str) == "int4_asym"
    assert GraphTarget({"": model}).file_bytes() < 1.05 * reports[0].bytes_after


def test_the_command_takes_an_int8_model_to_4_bits_or_to_a_size(cli, cli_json, tmp_path):
    ov.save_model(stack(layers=12), tmp_path / "model.xml")
    size = cli_json("compress", tmp_path / "model.xml", "-o", tmp_path / "int8")["file_bytes"]
    status, out, err = cli("compress", tmp_path / "int8", "-o", tmp_path / "int4", "--weight-format", "int4")
    assert (status, err, TWICE in out) == (0, [], True)
    config = json.loads((tmp_path / "int4/openvino_config.json").read_text())["quantization_config"]
    assert (config["bits"], config["ratio"], config["backup_precision"]) == (4, 1, "int8_asym")
    for flags in (("--target-size", int(0.8 * size)), ("--mode", "int4_sym", "--ratio", 0.5)):
        report = cli_json("compress", tmp_path / "int8", "-o", tmp_path / "part", *flags, "--force")
        assert 0.75 * size < report["file_bytes"] <= 0.81 * size
        assert {w["mode"][:4] for w in report["weights"]} <= {"none", "int4", "int2"}
    with pytest.raises(WcompressError, match="as it is now, the model takes"):
        compress_checkpoint(tmp_path / "int8", tmp_path / "larger", target_size=2 * size)


def test_a_weight_whose_codes_are_read_elsewhere_stays():
    model = compress_weights(stack())
    model.add_outputs(next(iter(constants(model)["layer1.weight"].output(0).get_target_inputs())).get_node().output(0))
    with pytest.warns(match="layer1.weight is int8_asym already"):
        plan = plan_compression(model, "int4_sym")
    assert [w.mode for w in plan.weights[1:4]] == ["int4_sym", "none", "int4_sym"]


@pytest.mark.filterwarnings("ignore:.*too few tokens")
@pytest.mark.parametrize("first", [{"awq": True}, {"effort": "best"}])
@pytest.mark.first_case
def test_transforms_stay_true_through_a_second_compression(exported, every_step_is_kept, tmp_path, first):  # noqa: F811
    few = {"subset_size": 4, "tokens": 32}
    compress_checkpoint(exported("qwen3"), tmp_path / "int8", "int8_asym", **first, **few)
    compress_checkpoint(tmp_path / "int8", tmp_path / "int4", "int4_asym", group_size=32, effort="best", **few)
    original, model = (
        CORE.read_model(folder / "openvino_model.xml") for folder in (exported("qwen3"), tmp_path / "int4")
    )
    layers, before, after = Layers({"": model}), values_in(original), values_in(model)
    assert "rotation" in after
    for name in (name for name in before if "_proj" in name):
        expected = before[name].astype(np.float32)
        for side, step in layers.named(name.removeprefix("self.").removesuffix(".weight")).steps:
            expected = expected if side == "input" else expected.T
            expected = expected * step if step.ndim == 1 else expected @ step
            expected = expected if side == "input" else expected.T
        assert relative_error(after[name], expected) < 0.5, name
