"""A directly built model computes what transformers does, in each of the ways that OpenVINO runs it."""

import numpy as np
import openvino as ov
import openvino_genai as genai
import pytest
import torch
import transformers as hf
from safetensors.numpy import save_file
from scipy.special import log_softmax

from ...graphs import CORE, gaussian, relative_error
from .decoders import (
    EXACT,
    FAMILIES,
    NEWER,
    NEWER_VARIANTS,
    PROMPT_LENGTH,
    TOKENS,
    VARIANTS,
    built,
    logits_in_torch,
    logits_step_by_step,
)


@pytest.mark.parametrize("name", FAMILIES | VARIANTS | NEWER | NEWER_VARIANTS)
def test_the_logits_are_those_of_transformers_with_padding_and_a_cache(decoder, tmp_path, name):
    compiled = CORE.compile_model(built(decoder(name), tmp_path), "CPU", EXACT)
    # Gemma scales its embedding by a number that is rounded to the checkpoint's type.
    tolerance = 1e-3 if name in ("gemma3", "gemma4", "gemma4_moe") else 2e-5
    assert relative_error(logits_step_by_step(compiled), logits_in_torch(decoder(name))) < tolerance


@pytest.mark.parametrize("name", FAMILIES | VARIANTS | NEWER | NEWER_VARIANTS)
@pytest.mark.first_case
def test_the_config_that_transformers_saves_gives_the_same_model(decoder, tmp_path, name):
    resaved = tmp_path / "resaved"
    hf.AutoConfig.from_pretrained(decoder(name)).save_pretrained(resaved)
    (resaved / "model.safetensors").symlink_to(decoder(name) / "model.safetensors")
    built(decoder(name), tmp_path / "a"), built(resaved, tmp_path / "b")
    for file in ("openvino_model.xml", "openvino_model.bin"):
        assert (tmp_path / "a" / file).read_bytes() == (tmp_path / "b" / file).read_bytes()


def scored_with_paged_attention(folder, adapter=None):
    adapters = genai.AdapterConfig(genai.Adapter(adapter), 1.0) if adapter else genai.AdapterConfig()
    scheduler, prompt = genai.SchedulerConfig(), ov.Tensor(TOKENS[:1].copy())
    scheduler.num_kv_blocks = 16
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", {**EXACT, "adapters": adapters})
    pipeline.generate([prompt], [genai.GenerationConfig(max_new_tokens=1, adapters=adapters)])  # this loads them
    handle = pipeline.add_request(0, prompt, genai.GenerationConfig(echo=True, max_new_tokens=0))
    while pipeline.has_non_finished_requests():
        pipeline.step()
    return np.array(handle.read_all()[0].generated_log_probs[1:])


def scored_in_torch(checkpoint):
    log_chances = log_softmax(logits_in_torch(checkpoint, padded=False)[0, :-1], axis=-1)
    return np.take_along_axis(log_chances, TOKENS[0, 1:, None], axis=-1)[:, 0]


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES | NEWER if name != "gemma2"]
)  # which has no fused attention
def test_paged_attention_keeps_the_windows_and_takes_an_adapter(decoder, tmp_path, name):
    model, adapted = hf.AutoModelForCausalLM.from_pretrained(decoder(name)).float(), tmp_path / "adapted"
    lora = {}
    linear = [pair for pair in model.named_modules() if pair[0].endswith("_proj") and ".experts" not in pair[0]]
    for seed, (path, layer) in enumerate(pair for pair in linear if isinstance(pair[1], torch.nn.Linear)):
        down, up = gaussian(8, layer.in_features, seed=seed) / 16, gaussian(layer.out_features, 8, seed=seed) / 8
        lora |= {f"base_model.model.{path}.lora_A.weight": down, f"base_model.model.{path}.lora_B.weight": up}
        layer.weight.data += layer.weight.new_tensor(up @ down)
    save_file(lora, tmp_path / "lora.safetensors")
    model.save_pretrained(adapted)
    ov.save_model(built(decoder(name), tmp_path / "built"), tmp_path / "openvino_model.xml", compress_to_fp16=False)
    (tmp_path / "built/config.json").rename(tmp_path / "config.json")

    plain, with_adapter = scored_in_torch(decoder(name)), scored_in_torch(adapted)
    assert np.abs(with_adapter - plain).mean() > 0.03
    np.testing.assert_allclose(scored_with_paged_attention(tmp_path), plain, atol=2e-3)
    np.testing.assert_allclose(
        scored_with_paged_attention(tmp_path, tmp_path / "lora.safetensors"), with_adapter, atol=2e-3
    )


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.first_case
def test_npuw_keeps_the_windows_in_its_padded_cache(decoder, tmp_path, name):
    settings = {"NPU_USE_NPUW": "YES", "NPUW_LLM": "YES", "NPUW_DEVICES": "CPU", "NPUW_ONLINE_PIPELINE": "NONE"}
    settings |= {"NPUW_LLM_MAX_PROMPT_LEN": "64", "NPUW_LLM_MIN_RESPONSE_LEN": "64"}
    generated = logits_step_by_step(CORE.compile_model(built(decoder(name), tmp_path), "NPU", settings), rows=1)
    steps = TOKENS.shape[1] - PROMPT_LENGTH + 1
    assert relative_error(generated[0, -steps:], logits_in_torch(decoder(name))[0, -steps:]) < 0.05  # it may use bf16
