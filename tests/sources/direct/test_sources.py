"""Quantized checkpoints and adapters of the newer families."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from wcompress import compress_checkpoint
from wcompress.runtime.language import LanguageModel, language_roles
from wcompress.sources.checkpoint.open import open_checkpoint
from wcompress.sources.direct.export import build

from ...graphs import CORE, relative_error
from .decoders import EXACT, TOKENS, logits_in_torch, logits_step_by_step
from .seeing import in_torch
from .test_encoders import SIZES, assert_same_outputs, write


def test_gpt_oss_keeps_the_codes_of_its_mxfp4_experts(decoder, tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    packed, floats = (shutil.copytree(decoder("gpt_oss"), tmp_path / name) for name in ("packed", "floats"))
    tensors, codes = load_file(floats / "model.safetensors"), {}
    torch.manual_seed(0)
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors[name].shape
        blocks = codes[f"{name}_blocks"] = torch.randint(
            0, 256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8
        )
        scales = codes[f"{name}_scales"] = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        tensors[name] = convert_moe_packed_tensors(blocks, scales).contiguous()
    save_file(tensors, floats / "model.safetensors", {"format": "pt"})
    save_file(
        {name: each for name, each in tensors.items() if not name.endswith("_proj")} | codes,
        packed / "model.safetensors",
    )
    config = json.loads((packed / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    (packed / "config.json").write_text(json.dumps(config))

    result = compress_checkpoint(packed, tmp_path / "out", ignored_scope={"patterns": [".*(attn|embed|head|router).*"]})
    assert "kept exactly in 4 weights (MXFP4)" in str(result)
    compiled = CORE.compile_model(tmp_path / "out/openvino_model.xml", "CPU", EXACT)
    assert relative_error(logits_step_by_step(compiled), logits_in_torch(floats)) < 1e-4


@pytest.mark.parametrize(("name", "body"), [("qwen3_5", "model.language_model"), ("gemma3", "language_model.model")])
def test_an_adapter_is_merged_into_a_model_that_sees(seeing, tmp_path, name, body):
    model, adapter = in_torch(seeing(name)), tmp_path / "adapter"
    torch.manual_seed(0)
    tensors = {}
    for index, block in enumerate(model.model.language_model.layers):
        down, up = torch.randn(4, 128) / 8, torch.randn(256, 4) / 8
        block.mlp.up_proj.weight.data += up @ down
        start = f"base_model.model.{body}.layers.{index}.mlp.up_proj"
        tensors |= {f"{start}.lora_A.weight": down, f"{start}.lora_B.weight": up}
    adapter.mkdir()
    save_file(tensors, adapter / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 4, "target_modules": ["up_proj"]}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    parts = build(open_checkpoint(seeing(name), tmp_path, adapter), tmp_path)[0].read()
    wanted = model(torch.from_numpy(TOKENS)).logits.detach().numpy()
    assert relative_error(LanguageModel(parts, language_roles(parts)).step(TOKENS), wanted) < 1e-4


@pytest.mark.parametrize(("head", "task"), [("", "FEATURE_EXTRACTION"), ("ForSequenceClassification", "SEQ_CLS")])
def test_an_adapter_is_merged_into_an_encoder(tmp_path, head, task):
    model, adapter = write(tmp_path / "in", "bert", head, **SIZES), tmp_path / "adapter"
    tensors = {}
    for name, module in model.named_modules():
        if name.endswith("query"):
            down, up = torch.randn(4, 128) / 4, torch.randn(128, 4) / 4
            module.weight.data += up @ down
            tensors |= {f"base_model.model.{name}.lora_A.weight": down, f"base_model.model.{name}.lora_B.weight": up}
    adapter.mkdir()
    save_file(tensors, adapter / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 4, "target_modules": ["query"], "task_type": task}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    assert_same_outputs(build(open_checkpoint(tmp_path / "in", tmp_path, adapter), tmp_path)[0].read()[""], model)
