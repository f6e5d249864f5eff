"""The result suits the device's passes: fused weights, the NPU's blocks, and optimum's fixes."""

import json
import re
import shutil
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import openvino as ov
import openvino.opset13 as op
import openvino_genai
import pytest
from optimum.intel import OVWeightQuantizationConfig
from optimum.intel.openvino import configuration

from wcompress import INT4_ASYM, INT4_SYM, Rule, WcompressWarning, compress_weights, plan_compression
from wcompress.core import hardware
from wcompress.core.fixes import KNOWN_FIXES, fixes_for

from ..graphs import CORE, compressed, gaussian, parameter, relative_error, run, stack, weight
from ..sources.test_hugging_face import SMOL

DQ = ["runtime_options", "DYNAMIC_QUANTIZATION_GROUP_SIZE"]


def times(x, name, *shape):
    values = gaussian(*shape, seed=len(name) + sum(name.encode())) / np.sqrt(shape[-1])
    return op.matmul(x, weight(values, f"{name}.weight"), False, True, name=name)


def block():
    """Attention's three projections, and experts of widths 256 and 192."""
    x = parameter(4, 8, 256)
    q, k, v = (times(x, name, 256, 256) for name in "qkv")
    hidden = op.add(op.add(q, k), v)
    inner = op.multiply(times(hidden, "gate", 4, 192, 256), times(hidden, "up", 4, 192, 256))
    return ov.Model([times(times(inner, "down", 4, 256, 192), "head", 50, 256)], [x])


def schemes(model, **options):
    weights = plan_compression(model, **{"mode": INT4_ASYM, **options}).weights
    by_name = {w.name.removesuffix(".weight"): f"{w.mode.removeprefix('int')}:{w.group_size}" for w in weights}
    return [" ".join(dict.fromkeys(by_name[name] for name in names)) for names in ("qkv", ("gate", "up", "down"))]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["4_asym:128", "4_asym:64"]),
        ({"mode": "nf4", "ratio": 0.0, "backup_mode": "fp8_e4m3"}, ["fp8_e4m3:128", "fp8_e4m3:64"]),
        (
            {"group_size": 128, "advanced_parameters": {"group_size_fallback_mode": "adjust"}},
            ["4_asym:128", "4_asym:64"],
        ),
        ({"rules": [Rule("^k", INT4_ASYM, 32)]}, ["4_asym:32", "4_asym:64"]),
        ({"rules": [Rule("^[qkv]", INT4_SYM), Rule("^k", INT4_SYM, 32)]}, ["4_sym:32", "4_asym:64"]),
        ({"rules": [Rule("down", "int8_asym")]}, ["4_asym:128", "8_asym:-1"]),
        ({"rules": [Rule("gate", INT4_SYM)]}, ["4_asym:128", "4_sym:64"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The CPU expands")
def test_fused_weights_share_a_scheme(options, expected):
    assert schemes(block(), **options) == expected


@pytest.mark.parametrize("options", [{"mode": None, "bits": 5.5}, {"ratio": 0.5}])
def test_allocation_follows_a_rule_for_one_of_the_set(options):
    projections, experts = schemes(block(), rules=[Rule("^v", "int8_asym")], effort="fast", **options)
    assert (projections, len(experts.split())) == ("8_asym:-1", 1)


@pytest.mark.parametrize(
    "options",
    [
        {"rules": [Rule("^v", "int8_asym")]},
        {"rules": [Rule("^q", INT4_ASYM, 32), Rule("^k", INT4_ASYM, 64)]},
        {"rules": [Rule("gate", INT4_ASYM, 128)]},
        {"ignored_scope": {"names": ["down"]}},
    ],
)
def test_a_set_that_the_caller_splits_has_a_warning(options):
    with pytest.warns(WcompressWarning, match="The runtime would fuse .* but their schemes differ"):
        schemes(block(), **options)


def test_the_npu_takes_nf4_and_large_models_per_channel(monkeypatch):
    assert schemes(block(), mode="nf4", for_device="npu") == ["nf4:-1", "nf4:-1"]
    monkeypatch.setitem(hardware.HARDWARE, "npu", replace(hardware.NPU, most_grouped_values=1e5))
    assert schemes(block(), mode=None, for_device="npu") == ["4_sym:-1", "4_sym:-1"]
    with pytest.warns(WcompressWarning, match="a group size of -1 for this model, not 64"):
        schemes(block(), mode=None, for_device="npu", group_size=64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "nf4", "group_size": 128}, "runs nf4 only per channel"),
        ({"group_size": 32}, "a group size of 128 or -1 for this model, not 32"),
        ({"rules": [Rule("layer1", INT4_SYM, -1)]}, r"these differ: layer0.weight \(int4_sym, groups of 128\)"),
    ],
)
def test_a_departure_from_the_npu_guide_has_a_warning(options, message):
    with pytest.warns(WcompressWarning, match=message):
        plan_compression(stack(), for_device="npu", **options)


@pytest.mark.parametrize("options", [{"bits": 6}, {"ratio": 0.6}])
def test_allocation_for_the_npu_keeps_blocks_alike_and_warns_of_the_mixture(exported, options):
    model = CORE.read_model(exported("qwen3") / "openvino_model.xml")
    with pytest.warns(WcompressWarning, match="asks for a ratio of 1"):
        weights = plan_compression(model, for_device="npu", effort="fast", **options).weights
    assert all("asym" not in weight.mode for weight in weights)
    outcomes = {(re.sub(r"\d+", "", weight.name), weight.outcome) for weight in weights}
    assert len(outcomes) == len({name for name, _ in outcomes})


@pytest.mark.parametrize(
    ("options", "expected"), [({"group_size": -1}, ["int4_sym", "-1"]), ({"mode": "int8_sym"}, ["int8_sym", "-1"])]
)
def test_the_rt_info_that_the_npu_reads_is_saved(options, expected, tmp_path):
    ov.save_model(compress_weights(stack(), for_device="npu", **options), tmp_path / "model.xml")
    model = CORE.read_model(tmp_path / "model.xml")
    assert [model.get_rt_info(["nncf", "weight_compression", key]).value for key in ("mode", "group_size")] == expected


@pytest.mark.parametrize("more", [{}, {"lora_correction": True}])
def test_for_the_npu_every_block_gets_the_nodes_that_one_needs(more):
    def model():
        x = y = parameter(256, 128)
        uneven = np.exp(1.5 * gaussian(128))
        for index, gain in enumerate([uneven, np.ones(128, np.float32)] * 2):
            values = weight(gaussian(128, 128, seed=index) / gain / 11, f"layer{index}.weight")
            y = op.add(y, op.matmul(op.abs(op.multiply(op.tanh(y), gain)), values, False, True, name=f"layer{index}"))
        return ov.Model([times(y, "head", 50, 128)], [x])

    def count(device):
        result, data = model(), [gaussian(256, 128, seed=seed) for seed in range(4)]
        compress_weights(result, INT4_SYM, for_device=device, dataset=data, **more)
        assert relative_error(run(result)[0], run(model())[0]) < 0.2
        return Counter(node.friendly_name.rpartition("/")[2] for node in result.get_ops())

    on_cpu, on_npu = count("cpu"), count("npu")
    assert 0 < on_cpu["balance"] < on_npu["balance"] == 4
    assert on_npu["adapted"] == 4 * len(more)


@pytest.mark.hub
@pytest.mark.slow
def test_npuw_compiles_the_blocks_of_a_balanced_model_once_and_it_answers(cli_json, exported, tmp_path):
    report = cli_json("compress", exported(SMOL), "-o", tmp_path / "out", "--for", "npu", "--samples", 2)
    assert any("balance" in weight["methods"] for weight in report["weights"])
    dump = {"++GENERATE_CONFIG": {"NPUW_ONLINE_DUMP_PLAN": str(tmp_path / "plan.xml")}}
    pipeline = openvino_genai.LLMPipeline(
        tmp_path / "out", "NPU", NPUW_DEVICES="CPU", MAX_PROMPT_LEN=64, MIN_RESPONSE_LEN=16, **dump
    )
    assert "Paris" in pipeline.generate("What is the capital of France?", max_new_tokens=12)
    groups = re.findall(r"<group [^>]*>", (tmp_path / "plan.xml").read_text())
    repeated = Counter(re.findall(r'repeated="(\w+)"', "".join(groups)))
    assert (len(repeated), len(groups) - repeated.total()) == (1, 2)


@pytest.mark.parametrize(
    "name",
    [
        "openai/gpt-oss-20b",
        "/models/GPT-OSS-20b/",
        "D:\\models\\gpt-oss-20b",
        "hub/models--openai--gpt-oss-20b/snapshots/6cee5e81",
    ],
)
def test_a_model_with_fixes_is_known_by_its_id_or_folder(name):
    assert fixes_for([name]).model == "openai/gpt-oss-20b"
    assert not fixes_for([name.replace("20b", "20b-other"), ""]).model


def test_the_fixes_are_optimums():
    def has_fix(config):
        return isinstance(config, dict) and any(
            key in ("ignored_scope", "dq_group_size") or has_fix(value) for key, value in config.items()
        )

    theirs = {name for name, config in configuration._DEFAULT_4BIT_WQ_CONFIGS.items() if has_fix(config)}
    assert {fixes.model for fixes in KNOWN_FIXES} <= theirs | configuration._DEFAULT_IGNORED_SCOPE_CONFIGS.keys()
    for fixes in KNOWN_FIXES:
        assert fixes.dq_group_size == configuration._DEFAULT_4BIT_WQ_CONFIGS.get(fixes.model, {}).get("dq_group_size")


def test_the_command_applies_optimums_fixes_and_says_so(cli, cli_json, exported, tmp_path):
    folder = shutil.copytree(exported("qwen3"), tmp_path / "gpt-oss-20b")
    flags = ("--mode", "int4_asym", "--effort", "fast")
    report = cli_json("compress", folder, "-o", tmp_path / "a", *flags, "--rule", "o_proj=int4_sym")
    modes = {w["name"].split(".")[-2]: w["mode"] for w in report["weights"] if "_proj" in w["name"]}
    assert (modes["q_proj"], modes["o_proj"], modes["up_proj"]) == ("int8_asym", "int4_sym", "int4_asym")
    assert report["notes"] == ["optimum's fixes for openai/gpt-oss-20b are applied: 6 weights keep more precision."]

    folder = folder.rename(tmp_path / "mine")
    config = json.loads((folder / "config.json").read_text()) | {"_name_or_path": "Qwen/Qwen2.5-Coder-3B-Instruct"}
    (folder / "config.json").write_text(json.dumps(config))
    assert "dq_group_size is 128" in cli("compress", folder, "-o", tmp_path / "b", *flags)[1]
    assert CORE.read_model(tmp_path / "b" / "openvino_model.xml").get_rt_info(DQ).value == "128"
    assert "dq_group_size is 128" in json.loads((tmp_path / "b" / "wcompress.json").read_text())["report"]["notes"][0]


def test_optimums_config_may_give_dq_group_size():
    with warnings.catch_warnings(action="ignore"):
        config = OVWeightQuantizationConfig(bits=4, dq_group_size=64)
    model = stack()
    compressed(model, quantization_config=config)
    assert CORE.compile_model(model, "CPU").get_property(DQ[1]) == 64
