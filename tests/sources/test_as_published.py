"""Fields of published configs that transformers passes over, and positions far into a text."""

import json

import numpy as np
import openvino as ov
import openvino_genai as genai
import pytest
import torch
import transformers as hf

from wcompress import compress_checkpoint
from wcompress.ir.files import read_model
from wcompress.runtime.feeds import token_feeds

from ..graphs import CORE, relative_error
from .direct.decoders import EXACT, TOKENS, logits_in_torch, write_decoder

LONG = np.random.default_rng(0).integers(4, 512, (1, 1500))
WAYS = ["direct", "optimum"]


def edit(folder, **fields):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | fields))


def logits(folder, ids=TOKENS):
    model = read_model(folder / "openvino_model.xml")
    return CORE.compile_model(model, "CPU", EXACT)(token_feeds(model, ids))[0]


def floats(source, exporter="direct", weight_format="fp32"):
    output = source.with_name(f"{exporter}-{weight_format}")
    return compress_checkpoint(source, output, weight_format=weight_format, exporter=exporter).output


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        pytest.param("ministral", {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}, id="Ministral"),
        pytest.param("qwen3_moe", {"qkv_bias": False, "use_qk_norm": True, "shared_expert_intermediate_size": 0}),
    ],
)
def test_a_published_config_is_built_directly(tmp_path, name, fields):
    expected = logits_in_torch(source := write_decoder(name, tmp_path / "in"), padded=False)
    edit(source, **fields)
    assert relative_error(logits(floats(source)), expected) < 1e-4


@pytest.mark.parametrize("exporter", WAYS)
def test_yarns_attn_factor_multiplies_the_gain(exports_here, tmp_path, exporter):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    source = write_decoder("llama", tmp_path / "in", rope_scaling=yarn | {"attention_factor": 1.0}, dtype="float32")
    expected = logits_in_torch(source, padded=False)
    edit(source, rope_scaling=yarn | {"attn_factor": 1 / (1 + 0.1 * np.log(4))})
    assert relative_error(logits(floats(source, exporter)), expected) < 1e-4


def test_gemma_2_keeps_its_cap_and_runs_in_genai(tmp_path):
    source = write_decoder("gemma2", tmp_path / "in", attn_logit_softcapping=0.2, tie_word_embeddings=False)
    model = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    expected = model.generate(torch.from_numpy(TOKENS[:1]), max_new_tokens=8, do_sample=False)[0, -8:].tolist()
    pipeline = genai.LLMPipeline(floats(source), "CPU", INFERENCE_PRECISION_HINT="f32")
    assert pipeline.generate(ov.Tensor(TOKENS[:1].copy()), max_new_tokens=8).tokens == [expected]

    capped = logits(tmp_path / "direct-fp32")
    edit(source, attn_logit_softcapping=None)
    assert relative_error(logits(floats(source, weight_format="fp16")), capped) > 0.02


@pytest.mark.parametrize("exporter", WAYS)
def test_fp16_keeps_the_rotary_frequencies_exact(exports_here, tmp_path, exporter):
    source = write_decoder("mistral", tmp_path / "in", initializer_range=0.12, sliding_window=None, dtype="float32")
    exact, half = (logits(floats(source, exporter, each), LONG)[:, -200:] for each in ("fp32", "fp16"))
    assert relative_error(half, exact) < 0.01


def longrope(folder):
    rope = {"type": "longrope", "short_factor": [1.0] * 16, "long_factor": [1.4**n for n in range(16)]}
    sizes = {"original_max_position_embeddings": 64, "initializer_range": 0.1, "sliding_window": None}
    return write_decoder("phi3", folder, rope_scaling=rope, dtype="float32", **sizes)


def scores(folder, *lengths, chunk=256):
    """Of the first request's prompt, when all are served together."""
    scheduler = genai.SchedulerConfig()
    scheduler.num_kv_blocks, scheduler.max_num_batched_tokens = 32, chunk
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", EXACT)
    settings = genai.GenerationConfig(echo=True, max_new_tokens=0)
    handles = [pipeline.add_request(n, ov.Tensor(LONG[:, :n].copy()), settings) for n in lengths]
    while pipeline.has_non_finished_requests():
        pipeline.step()
    return np.array(handles[0].read_all()[0].generated_log_probs[1:])


@pytest.mark.parametrize("exporter", WAYS)
def test_longrope_chooses_its_factors_for_each_request(exports_here, tmp_path, exporter):
    folder = floats(longrope(tmp_path / "in"), exporter)
    for own, neighbour in ((48, 100), (100, 48)):
        model, ids = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "in"), torch.from_numpy(LONG[:, :own])
        expected = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].detach()
        np.testing.assert_allclose(scores(folder, own, neighbour), expected, atol=2e-3)


def test_longrope_gives_one_result_however_a_prompt_is_cut_into_chunks(tmp_path):
    folder = floats(longrope(tmp_path / "in"))
    by_16, by_40 = (scores(folder, 100, chunk=chunk) for chunk in (16, 40))
    np.testing.assert_allclose(by_16, by_40, atol=2e-3)
    np.testing.assert_allclose(by_16[:47], scores(folder, 48), atol=2e-3)
