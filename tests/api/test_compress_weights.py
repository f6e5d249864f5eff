"""The arguments of `compress_weights`, and its promises about the caller's model."""

import gc
from concurrent.futures import ThreadPoolExecutor

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

import wcompress
from wcompress import (
    INT4_ASYM,
    INT4_SYM,
    IgnoredScope,
    Rule,
    Subgraph,
    WcompressError,
    WcompressWarning,
    compress_weights,
)
from wcompress.ir.editor import Editor
from wcompress.primitives import cache_info, clear_cache

from ..graphs import compressed, constants, fingerprint, gaussian, linear, parameter, run, stack, weight
from ..primitives.cases import MODES


def modes(**options):
    """Of the embedding, three layers and the head."""
    return " ".join(record.mode.removeprefix("int") for record in compressed(stack(), **options).values())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "8_asym 8_asym 8_asym 8_asym 8_asym"),
        ({"mode": "INT4-ASYM"}, "8_asym 4_asym 4_asym 4_asym 8_asym"),
        ({"mode": nncf.CompressWeightsMode.INT4_SYM}, "8_asym 4_sym 4_sym 4_sym 8_asym"),
        ({"mode": INT4_SYM, "all_layers": True}, "4_sym 4_sym 4_sym 4_sym 4_sym"),
        ({"mode": INT4_SYM, "backup_mode": nncf.BackupMode.INT8_SYM}, "8_sym 4_sym 4_sym 4_sym 8_sym"),
        ({"mode": INT4_SYM, "backup_mode": wcompress.BackupMode.NONE}, "none 4_sym 4_sym 4_sym none"),
        ({"mode": INT4_SYM, "ratio": 0.0}, "8_asym 8_asym 8_asym 8_asym 8_asym"),
        ({"for_device": "NPU"}, "8_sym 4_sym 4_sym 4_sym 8_sym"),
        ({"rules": [Rule("layer", INT4_SYM), Rule(r"layer1\.", "none")]}, "8_asym 4_sym none 4_sym 8_asym"),
        ({"ignored_scope": IgnoredScope(names=["layer1", "head.weight"])}, "8_asym 8_asym none 8_asym none"),
        ({"ignored_scope": nncf.IgnoredScope(patterns=["layer[01]"])}, "8_asym none none 8_asym 8_asym"),
        ({"ignored_scope": {"types": "Gather"}}, "none 8_asym 8_asym 8_asym 8_asym"),
        ({"ignored_scope": IgnoredScope(subgraphs=[Subgraph(["layer1"], ["head"])])}, "8_asym 8_asym none none none"),
        ({"ignored_scope": IgnoredScope(names=["nothing"], validate=False)}, "8_asym 8_asym 8_asym 8_asym 8_asym"),
    ],
)
def test_arguments_decide_each_weights_mode(options, expected):
    assert modes(**options) == expected


def test_ratio_gives_4_bits_to_the_weights_that_lose_least():
    rng = np.random.default_rng(0)
    values = {
        "heavy_tails": rng.standard_t(2, (64, 128)),
        "uniform": rng.uniform(-9, 9, (64, 128)),
        "normal": gaussian(64, 128),
    }
    for ratio, expected in ((0.3, []), (0.34, ["uniform"]), (0.7, ["normal", "uniform"])):
        xs = {name: parameter(4, 128, name=f"{name}_input") for name in values}
        model = ov.Model(
            [op.matmul(xs[name], weight(v, name), False, True) for name, v in values.items()], [*xs.values()]
        )
        records = compressed(model, mode=INT4_ASYM, all_layers=True, ratio=ratio)
        assert sorted(name for name, record in records.items() if record.mode == INT4_ASYM) == expected


@pytest.mark.parametrize(("fallback", "expected"), [("ignore", ("none", -1)), ("adjust", (INT4_ASYM, 64))])
def test_nncfs_group_size_fallback(fallback, expected):
    advanced = nncf.AdvancedCompressionParameters(group_size_fallback_mode=nncf.GroupSizeFallbackMode(fallback))
    x = parameter(4, 576)
    hidden = op.matmul(x, weight(gaussian(128, 576), "first"), False, True)
    model = ov.Model([op.matmul(hidden, weight(gaussian(8, 128), "second"), False, True)], [x])
    record = compressed(model, mode=INT4_ASYM, group_size=128, advanced_parameters=advanced)["first"]
    assert (record.mode, record.group_size) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "int4_asim"}, "Valid values: int8_sym, int8_asym, int4_sym, int4_asym"),
        ({"mode": nncf.CompressWeightsMode.CODEBOOK}, "codebook needs a table"),
        ({"mode": "mxfp4", "group_size": 64}, "always has groups of 32"),
        ({"ratio": 1.5}, "from 0 to 1"),
        ({"ratio": float("nan")}, "from 0 to 1"),
        ({"mode": "int8_sym", "ratio": 0.5}, "cannot go with int8_sym"),
        ({"mode": "int8_sym", "backup_mode": "none"}, "cannot go with int8_sym"),
        ({"group_size": 64.5}, "whole number"),
        ({"group_size": -2}, "whole number"),
        ({"backup_mode": "int4_sym"}, "Valid values: none, int8_sym, int8_asym"),
        ({"effort": "quick"}, "Valid values: fast, balanced, best"),
        ({"for_device": "tpu"}, "Valid values: cpu, gpu, npu"),
        (
            {"ignored_scope": IgnoredScope(names=["layer_1"])},
            "'layer_1' in ignored_scope matches nothing. Nearest: layer1",
        ),
        ({"ignored_scope": IgnoredScope(patterns=["weight"])}, "matches nothing. Nearest: head.weight"),
        ({"ignored_scope": IgnoredScope(types=["Matmul"])}, "Nearest: MatMul"),
        ({"ignored_scope": IgnoredScope(patterns=["*"])}, "not a regular expression"),
        ({"ignored_scope": ["layer1"]}, "must be an IgnoredScope"),
        ({"rules": [Rule("mlp", INT4_SYM)]}, "'mlp' matches no weight"),
        ({"sensitivity_metric": "variance"}, "Valid values: weight_quantization_error"),
        ({"compression_format": nncf.CompressionFormat.FQ}, "not supported yet"),
        ({"advanced_parameters": nncf.AdvancedCompressionParameters(statistics_path="x")}, "statistics_path is not"),
        (
            {
                "advanced_parameters": wcompress.AdvancedCompressionParameters(
                    awq_params=nncf.AdvancedAWQParameters(steps=5)
                )
            },
            "awq_params.steps is not supported",
        ),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(options, message):
    model = stack()
    before = fingerprint(model)
    with pytest.raises(WcompressError, match=message):
        compress_weights(model, **{"mode": INT4_ASYM, **options})
    assert fingerprint(model) == before


def test_something_that_is_no_model():
    with pytest.raises(TypeError, match=r"openvino\.Model.*not str"):
        compress_weights("model.xml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"for_device": "npu"}, "NPU cannot run int4_asym"),
        ({"for_device": "gpu", "group_size": 16}, "GPU has no fast kernel for groups of 16"),
        ({"group_size": 8}, "CPU has no fast kernel for groups of 8"),
    ],
)
def test_a_choice_that_the_device_cannot_run_gives_a_warning(options, message):
    with pytest.warns(WcompressWarning, match=message):
        compressed(stack(), mode=INT4_ASYM, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "numpy"},
        {"backend": "torch"},
        {"backend": "openvino"},
        {"dynamic_compression": True},
        {"recompile": True},
        {"input_dtype": "fp32"},
        {"int8_output": False},
        {"share_outputs": True},
        {"threads": 5},
    ],
)
def test_no_backend_or_toggle_changes_the_model(options):
    expected = fingerprint(compress_weights(stack(), mode=INT4_ASYM, effort="fast"))
    assert fingerprint(compress_weights(stack(), mode=INT4_ASYM, effort="fast", **options)) == expected


def test_a_whole_model_needs_one_compilation_for_each_scheme():
    clear_cache()
    compressed(stack(layers=12), mode=INT4_ASYM, backend="openvino")
    assert (cache_info().misses, cache_info().hits) == (2, 12)


@pytest.mark.parametrize("backend", ["native", "openvino"])
@pytest.mark.first_case
def test_several_threads_give_the_bytes_of_one(backend):
    def work(index):
        return fingerprint(compress_weights(stack(width=256 * (1 + index % 3)), mode=MODES[index % 4], backend=backend))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(12))) == [work(index) for index in range(12)]


@pytest.mark.parametrize("moves", [1, 4, 7])
def test_ctrl_c_while_the_graph_is_changed_undoes_it(monkeypatch, moves):
    def interrupted(editor, port, source):
        move(editor, port, source)
        if len(editor.undoing) == moves:
            raise KeyboardInterrupt

    move, model = Editor.move, stack()
    monkeypatch.setattr(Editor, "move", interrupted)
    before = fingerprint(model)
    with pytest.raises(KeyboardInterrupt):
        compress_weights(model, mode=INT4_ASYM, lora_correction=True)
    assert fingerprint(model) == before


@pytest.mark.parametrize("mapped", [False, True])
def test_a_clone_keeps_its_weights_and_the_result_owns_its_own(tmp_path, mapped):
    model = stack(width=256)
    if mapped:
        ov.save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
        model = ov.Core().read_model(tmp_path / "model.xml")
    before, clone = fingerprint(model), model.clone()
    after = fingerprint(compress_weights(clone, mode=INT4_ASYM))
    assert fingerprint(model) == before
    del model
    gc.collect()
    litter = [np.ones(1 << 15, np.uint8) for _ in range(100)]
    assert fingerprint(clone) == after, len(litter)


def test_the_summary_says_what_became_of_each_weight_and_why(capsys):
    reports = []
    compress_weights(
        stack(), mode=INT4_ASYM, effort="fast", ignored_scope={"names": ["head"]}, on_report=reports.append
    )
    rows = [" ".join(line.split()) for line in str(reports[0]).splitlines()]
    assert "layer*.weight 3 int4_asym, groups of 128 196.6 kB 25.5 kB" in rows
    assert {"head.weight 1 kept as float32 25.6 kB 25.6 kB (2)", "(2) in ignored_scope"} <= set(rows)
    assert "4 of 5 weights compressed: 324.6 kB -> 77.3 kB." in rows
    assert any("native backend on CPU" in row for row in rows)
    compress_weights(stack())
    assert capsys.readouterr() == ("", "")  # quiet off a terminal


def test_the_runtime_options_are_kept():
    model = stack()
    model.set_rt_info("f16", ["runtime_options", "KV_CACHE_PRECISION"])
    model.set_rt_info("8.0", ["runtime_options", "ACTIVATIONS_SCALE_FACTOR"])
    compress_weights(model)
    assert model.get_rt_info("runtime_options").value == {
        "ACTIVATIONS_SCALE_FACTOR": "8.0",
        "KV_CACHE_PRECISION": "f16",
    }


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("mode", MODES)
def test_the_constants_equal_nncfs(mode, dtype):
    options = {"all_layers": True, "group_size": 32} if "4" in mode else {}
    values = gaussian(256, 256)
    values[0, :32], values[1] = np.abs(values[0, :32]), 0.5
    ours = compress_weights(linear(values, dtype), mode=mode, effort="fast", **options)
    theirs = nncf.compress_weights(linear(values, dtype), mode=nncf.CompressWeightsMode(mode), **options)
    for name in ("w", "w/scale", "w/zero_point")[: 2 if "_sym" in mode else 3]:
        assert constants(ours)[name].data.tobytes() == constants(theirs)[name].data.tobytes()
    np.testing.assert_array_equal(run(ours), run(theirs))


def test_an_nncf_script_works_with_only_its_import_changed():
    def script(nncf):
        return nncf.compress_weights(
            stack(),
            mode=nncf.CompressWeightsMode.INT4_SYM,
            group_size=64,
            ratio=1.0,
            backup_mode=nncf.BackupMode.INT8_SYM,
            ignored_scope=nncf.IgnoredScope(patterns=["layer0"]),
            sensitivity_metric=nncf.SensitivityMetric.WEIGHT_QUANTIZATION_ERROR,
            compression_format=nncf.CompressionFormat.DQ,
            advanced_parameters=nncf.AdvancedCompressionParameters(
                group_size_fallback_mode=nncf.GroupSizeFallbackMode.ADJUST
            ),
        )

    ours, theirs = (
        {
            name: (node.get_element_type(), node.shape)
            for name, node in constants(script(module)).items()
            if name.endswith("weight")
        }
        for module in (wcompress, nncf)
    )
    assert ours == theirs


@pytest.mark.parametrize("name", [name for name in wcompress.__all__ if hasattr(nncf, name) and name[0].isupper()])
def test_nncfs_types_have_the_same_members_and_fields(name):
    ours, theirs = getattr(wcompress, name), getattr(nncf, name)
    if hasattr(theirs, "__members__"):
        assert {m.name: m.value for m in ours if m.name not in ("INT2_ASYM", "INT3_ASYM")} == {
            m.name: m.value for m in theirs
        }
    elif name == "Dataset":
        assert list(ours([1, 2], str).get_inference_data()) == list(theirs([1, 2], str).get_inference_data())
    else:
        assert list(vars(ours())) == list(vars(theirs()))
