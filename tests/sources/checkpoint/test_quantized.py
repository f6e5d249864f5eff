"""Checkpoints whose layers each format's own library packed, beside what that library unpacks."""

import json
import warnings

import numpy as np
import pytest

from wcompress import WcompressWarning, compress_checkpoint

from ...graphs import gaussian, relative_error
from .outputs import (
    GOLDEN,
    as_floats,
    logits_of,
    matrices_of,
    read_tensors,
    schemes_of,
    write_checkpoint,
    write_tensors,
)

# None where OpenVINO has no such grid.
KEPT_AS = {
    "awq": ("int4_asym", 32),
    "bnb-fp4": None,
    "bnb-int8": ("int8_sym", -1),
    "bnb-nf4": ("nf4", 32),
    "bnb-nf4-double": ("nf4", 32),
    "ct-fp8-block": ("fp8_e4m3", 32),
    "ct-fp8-channel": ("fp8_e4m3", -1),
    "ct-fp8-tensor": ("fp8_e4m3", -1),
    "ct-mxfp4": ("mxfp4", 32),
    "ct-mxfp8": ("mxfp8_e4m3", 32),
    "ct-nvfp4": ("fp4", 16),
    "ct-w3a16-asym": ("int4_asym", 32),
    "ct-w4a16": ("int4_sym", 32),
    "ct-w4a16-asym": ("int4_asym", 32),
    "ct-w8a8": ("int8_sym", -1),
    "fp8-block": ("fp8_e4m3", 32),
    "gptq-2": ("int2_sym", 32),
    "gptq-3-asym": ("int4_asym", 32),
    "gptq-4": ("int4_sym", 32),
    "gptq-4-desc-act": None,
    "gptq-4-short-group": None,
    "gptq-8-asym-channel": ("int8_asym", -1),
    "gptq-v2-4-asym": ("int4_asym", 32),
}
BLOCK = "model.layers.0"
GATE = f"{BLOCK}.mlp.gate_proj"
QUANTIZED = {
    name: f"{BLOCK}.{'self_attn' if len(name) == 6 else 'mlp'}.{name}"
    for name in ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
}
SIZES = {"vocab_size": 32, "hidden_size": 96, "intermediate_size": 64, "num_hidden_layers": 1}
LLAMA = {"model_type": "llama", **SIZES, "num_attention_heads": 2, "head_dim": 32, "tie_word_embeddings": True}
TOKENS = range(3, 19)


class Model:
    """A Llama with the golden layer in each place that has its shape."""

    def __init__(self, name, folder):
        layer, metadata = read_tensors(GOLDEN / "quantized" / f"{name}.safetensors")
        self.folder, self.expected = folder, layer.pop("expected")
        # A scale and its product with a code are each rounded to float16. For NVFP4, the library uses bfloat16.
        self.tolerance = 2.0**-7 if name == "ct-nvfp4" else 2.0**-9
        self.config, self.settings = dict(LLAMA), json.loads(metadata["quantization_config"])
        self.layer = {part.removeprefix("layer."): values for part, values in layer.items()}
        self.others = {
            "model.embed_tokens.weight": gaussian(32, 96) / 4,
            f"{BLOCK}.self_attn.o_proj.weight": gaussian(96, 64) / 32,
            f"{BLOCK}.mlp.down_proj.weight": gaussian(96, 64, seed=1) / 32,
            **{f"{norm}.weight": np.ones(96, "f4") / 2 for norm in (f"{BLOCK}.input_layernorm", "model.norm")},
            f"{BLOCK}.post_attention_layernorm.weight": np.ones(96, "f4") / 2,
        }

    def written(self):
        layers = {f"{path}.{part}": values for path in QUANTIZED.values() for part, values in self.layer.items()}
        config = self.config | {"quantization_config": self.settings}
        return write_checkpoint(self.folder / "source", config, layers | self.others)

    def check_values(self, output):
        for name, matrix in matrices_of(output).items():
            if name in QUANTIZED:
                np.testing.assert_allclose(matrix, self.expected, rtol=self.tolerance, atol=1e-7)


def test_every_golden_file_is_tested():
    assert {file.stem for file in (GOLDEN / "quantized").iterdir()} == set(KEPT_AS)


@pytest.mark.parametrize("name", KEPT_AS)
def test_the_values_are_the_librarys_and_the_codes_are_kept_where_openvino_has_the_grid(small_tiles, tmp_path, name):
    model, floats, output, scheme = Model(name, tmp_path), tmp_path / "floats", tmp_path / "out", KEPT_AS[name]
    as_floats(model.written(), floats)
    model.check_values(floats)
    assert "quantization_config" not in (floats / "config.json").read_text()
    with warnings.catch_warnings(record=True, action="always", category=WcompressWarning) as caught:
        result = compress_checkpoint(model.written(), output, effort="fast")
    assert any("to float as it loads them" in str(each.message) for each in caught) == ("fp8" in name)
    assert {schemes_of(result)[layer] for layer in QUANTIZED} == {scheme or ("int8_asym", -1)}
    assert ("kept exactly in 5 weights" in str(result)) == bool(scheme)
    assert ("Rounding twice costs accuracy, and 5 weights" in str(result)) == (not scheme)
    if scheme:
        model.check_values(output)
    assert relative_error(logits_of(output, TOKENS, {}), logits_of(floats, TOKENS)) < 0.05


@pytest.mark.parametrize(
    ("options", "scheme", "is_kept"),
    [
        ({}, ("int4_sym", 32), True),
        ({"mode": "int4_asym"}, ("int4_asym", 32), True),
        ({"mode": "int4_sym", "group_size": 16, "effort": "fast"}, ("int4_sym", 16), False),
        ({"mode": "nf4", "effort": "fast"}, ("nf4", 32), False),
    ],
)
def test_a_mode_keeps_the_codes_if_it_can_hold_them(tmp_path, options, scheme, is_kept):
    model = Model("gptq-4", tmp_path)
    result = compress_checkpoint(model.written(), tmp_path / "out", **options)
    assert schemes_of(result)["q_proj"] == scheme
    assert ("Rounding twice" not in str(result)) == is_kept
    if is_kept:
        model.check_values(tmp_path / "out")


def test_scales_that_float16_cannot_hold_are_not_kept(tmp_path):
    model = Model("fp8-block", tmp_path)
    model.layer["weight_scale_inv"] /= 4096
    result = compress_checkpoint(model.written(), tmp_path / "out", effort="fast")
    assert "kept exactly" not in str(result)
    assert relative_error(matrices_of(tmp_path / "out")["q_proj"], np.float32(model.expected) / 4096) < 0.01


def test_gptqmodel_lets_a_zero_point_of_0_borrow_from_the_next(tmp_path):
    model = Model("gptq-v2-4-asym", tmp_path)
    assert (model.layer["qzeros"] & 15 == 0).any()
    model.layer["qzeros"] -= 0x11111111
    model.settings["checkpoint_format"] = "gptq"
    as_floats(model.written(), tmp_path / "out")
    model.check_values(tmp_path / "out")


@pytest.mark.parametrize(("shift", "label"), [(0, "gptq_v2"), (0x11111111, "gptq")])
def test_zero_points_of_the_other_convention_are_noticed(tmp_path, refusal, shift, label):
    model = Model("gptq-4", tmp_path)
    model.layer["qzeros"] += shift
    model.settings["checkpoint_format"] = label
    assert f"its checkpoint_format is not {label}" in refusal(model.written())


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_an_early_autogptq_folder_with_its_own_files_and_idle_biases(tmp_path, kind):
    model = Model("gptq-4", tmp_path)
    model.config |= {"model_type": kind, "num_key_value_heads": 2}
    model.layer["bias"] = np.zeros(64, "f2")
    source = model.written()
    (source / "config.json").write_text(json.dumps(model.config))
    (source / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 32, "damp_percent": 0.01}))
    (source / "model.safetensors").rename(source / "gptq_model-4bit-32g.safetensors")
    as_floats(source, tmp_path / "out")
    model.check_values(tmp_path / "out")
    assert not (tmp_path / "out" / "quantize_config.json").exists()


def test_rounded_activations_are_said_to_be_left_out(tmp_path):
    results = (as_floats(Model(name, tmp_path).written(), tmp_path / "out") for name in ("ct-fp8-tensor", "ct-w4a16"))
    assert ["is not carried over" in str(result) for result in results] == [True, False]


def test_an_adapter_is_merged_into_the_dequantized_weight(tmp_path):
    model, down, up = Model("bnb-nf4-double", tmp_path), gaussian(2, 96) / 8, gaussian(64, 2) / 8
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 4}))
    lora = {f"base_model.model.{GATE}.lora_{part}.weight": values for part, values in (("A", down), ("B", up))}
    write_tensors(adapter / "adapter_model.safetensors", lora)
    result = compress_checkpoint(model.written(), tmp_path / "out", adapter=adapter, effort="fast")
    assert relative_error(matrices_of(tmp_path / "out")["gate_proj"], model.expected + 2 * up @ down) < 0.01
    assert "kept exactly in 3 weights" in str(result)
    assert "Rounding twice costs accuracy, and 2 weights" in str(result)


def _scheme_with(**fields):
    return {"config_groups": {"group_0": {"weights": {"num_bits": 4, "group_size": 32, **fields}}}}


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("gptq-4", {"quant_method": "hqq"}, "it is quantized by hqq"),
        ("gptq-4", {"checkpoint_format": "marlin"}, "packed for marlin"),
        ("gptq-4", {"is_marlin_format": True}, "packed for marlin"),
        ("gptq-4", {"pack_dtype": "int16"}, "packed into int16"),
        ("gptq-4", {"bits": 5}, "have 5 bits"),
        ("gptq-4", {"bits": 8}, "qzeros, int32 of shape [3, 8], does not fit"),
        ("gptq-4", {"group_size": 16}, "scales, float16 of shape [3, 64], does not fit"),
        ("gptq-4", {"rotation": "hadamard"}, "sets rotation"),
        ("awq", {"version": "GEMV"}, "packed for gemv"),
        ("awq", {"shuffle": True}, "sets shuffle"),
        ("fp8-block", {"weight_scale_semantics": "inverse"}, "sets weight_scale_semantics"),
        ("fp8-block", {"weight_block_size": [128, 128]}, "weight_scale_inv, float32 of shape [4, 3], does not fit"),
        ("ct-w4a16", {"format": "marlin-24"}, "format marlin-24"),
        ("ct-w4a16", {"transform_config": {"config_groups": {"R1": {}}}}, "sets transform_config"),
        ("ct-w4a16", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "format sparse-24-bitmask"),
        ("ct-w4a16", _scheme_with(sub_block_structure=[1, 8]), "sets sub_block_structure"),
        ("ct-w4a16", _scheme_with(num_bits="4"), "its num_bits, '4', is no whole number"),
        ("ct-w4a16", _scheme_with(symmetric=False), "lacks model.layers.0.self_attn.q_proj.weight_zero_point"),
        ("ct-w4a16", _scheme_with(actorder="group"), "lacks model.layers.0.self_attn.q_proj.weight_g_idx"),
        ("bnb-nf4", {"quant_method": "gptq", "bits": 4, "load_in_4bit": None}, "does not explain"),
    ],
)
def test_settings_that_are_not_understood_or_do_not_fit(tmp_path, refusal, name, settings, cause):
    model = Model(name, tmp_path)
    model.settings |= settings
    assert cause in refusal(model.written())


@pytest.mark.parametrize(
    ("name", "part", "change", "cause"),
    [
        ("gptq-4", "scales", None, "lacks model.layers.0.self_attn.q_proj.scales"),
        ("gptq-4-desc-act", "g_idx", None, "lacks model.layers.0.self_attn.q_proj.g_idx"),
        ("gptq-4-desc-act", "g_idx", lambda groups: groups + 1, "names groups that have no scales"),
        ("gptq-4", "scales", lambda scales: scales * np.nan, "NaN"),
        ("gptq-4", "weight", lambda _: np.zeros((64, 96), "f2"), "holds both"),
        ("gptq-4", "bias", lambda _: np.ones(64, "f2"), "q_proj.bias"),
        ("awq", "qzeros", lambda zeros: zeros[:2], "qzeros, int32 of shape [2, 8], does not fit"),
        (
            "awq",
            "weight_rotation",
            lambda _: np.ones(4, "f2"),
            "weight_rotation, which its quantization_config does not",
        ),
        ("fp8-block", "weight_scale_inv", None, "lacks model.layers.0.self_attn.q_proj.weight_scale"),
        ("fp8-block", "weight", lambda codes: np.full_like(codes, np.nan), "NaN"),
        ("bnb-int8", "weight_format", lambda _: np.array(2, "u1"), "shuffled for a GPU"),
        ("bnb-nf4", "weight", lambda codes: codes[1:], "does not fit its layer"),
        ("bnb-nf4", "weight.quant_state.bitsandbytes__nf4", lambda text: text[:-3], "cannot be read"),
    ],
)
def test_layers_that_are_damaged(tmp_path, refusal, name, part, change, cause):
    model = Model(name, tmp_path)
    before = model.layer.pop(part, None)
    model.layer |= {part: change(before)} if change else {}
    assert cause in refusal(model.written())


@pytest.mark.parametrize("name", ["awq", "bnb-int8", "ct-fp8-channel"])
def test_codes_are_never_taken_for_floats(tmp_path, refusal, name):
    model = Model(name, tmp_path)
    model.settings = None
    assert "which no quantization_config explains" in refusal(model.written())


@pytest.mark.parametrize(
    ("name", "packing"),
    [("gptq-4", "auto_round:auto_gptq"), ("gptq-v2-4-asym", "auto_round"), ("awq", "auto_round:auto_awq")],
)
def test_auto_rounds_config_names_the_packing(tmp_path, name, packing):
    model = Model(name, tmp_path)
    model.settings = {
        "quant_method": "auto-round",
        "bits": 4,
        "group_size": 32,
        "packing_format": packing,
        "iters": 200,
    }
    model.check_values(as_floats(model.written(), tmp_path / "out").output)
