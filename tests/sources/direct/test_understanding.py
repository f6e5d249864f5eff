"""What the builder does not understand is never passed over."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from wcompress import WcompressError
from wcompress.sources.checkpoint.tensors import NotUnderstood
from wcompress.sources.direct.export import model_of

from .decoders import built

UP = "model.layers.1.mlp.up_proj.weight"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def config_of(folder, **changes):
    return json.loads((folder / "config.json").read_text()) | changes


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("llama", {"model_type": "olmo"}, "its type is olmo"),
        ("llama", {"model_type": ["llama"]}, "its type is"),
        ("llama", {"architectures": ["LlamaForQuestionAnswering"]}, "sets architectures"),
        ("llama", {"clip_qkv": 8.0}, "sets clip_qkv to 8.0"),
        ("llama", {"use_rope": False}, "sets use_rope to false"),
        ("llama", {"rope_interleaved": True}, "sets rope_interleaved to true"),
        ("llama", {"sliding_window": 8}, "sets sliding_window"),
        ("llama", {"logits_scaling": 2}, "sets logits_scaling"),
        ("llama", {"hidden_act": "relu2"}, "sets hidden_act"),
        ("llama", {"partial_rotary_factor": 0.5}, "sets partial_rotary_factor"),
        ("llama", {"rope_scaling": {"partial_rotary_factor": 0.5}}, "only part of each head"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, 'type to "dynamic"'),
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 2.0, "mscale": 0.7}}, "mscale to 0.7"),
        ("mistral", {"attention_bias": True}, "sets attention_bias"),
        ("mixtral", {"layer_types": ["full_attention", "sliding_attention"]}, "sets layer_types"),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "sets layer_types"),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "sets layer_types"),
        ("qwen3_moe", {"shared_expert_intermediate_size": 64}, "sets shared_expert"),
        ("gemma3", {"use_bidirectional_attention": True}, "sets use_bidirectional_attention"),
        ("gemma3", {"rope_parameters": {"rope_theta": 5}}, "sets rope_parameters.rope_theta"),
    ],
)
def test_an_unknown_setting_is_left_to_optimum(decoder, name, changes, reason):
    with pytest.raises(NotUnderstood, match=reason):
        model_of(config_of(decoder(name), **changes), None)


def test_another_task_is_left_to_optimum(decoder):
    model_of(config_of(decoder("qwen3")), "text-generation-with-past")
    with pytest.raises(NotUnderstood, match="the task is token-classification"):
        model_of(config_of(decoder("qwen3")), "token-classification")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama", {"hidden_size": "128"}, 'hidden_size must be a whole number from 1 to 16,777,216, not "128"'),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers must be a whole number from 1 to 512"),
        ("llama", {"num_key_value_heads": 3}, "a divisor of the 4 attention heads"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps must be a positive number"),
        ("llama", {"tie_word_embeddings": "no"}, "must be true or false"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling must be an object"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "factor must be a positive number, not null"),
        ("llama", {"dtype": 16}, "dtype must be the name of a float type"),
        ("qwen2", {"layer_types": ["full_attention"]}, "an entry for each of the 2 layers"),
        ("mixtral", {"num_experts_per_tok": 5}, "from 1 to 4, not 5"),
        ("phi4", {"partial_rotary_factor": 1.0}, "short_factor must be a list of 16 positive numbers"),
    ],
)
def test_a_senseless_setting_is_named(decoder, name, changes, message):
    with pytest.raises(WcompressError, match=message):
        model_of(config_of(decoder(name), **changes), None)


def changed(decoder, name, folder, change):
    shutil.copytree(decoder(name), folder)
    tensors = load_file(decoder(name) / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda t: t.pop(UP), WcompressError, f"lacks {UP}"),
        (lambda t: t.update({UP: t[UP][:8].clone()}), WcompressError, r"shape \[8, 128\], and the config asks for"),
        (lambda t: t.update({UP: t[UP].to(torch.int8)}), NotUnderstood, f"{UP} is of the type int8"),
        (lambda t: t.update({UP.replace("weight", "bias"): torch.ones(256)}), NotUnderstood, "up_proj.bias"),
        (lambda t: t.update({HEAD: t[EMBEDDING].index_fill(0, torch.tensor(511), 1)}), NotUnderstood, "the two differ"),
    ],
)
def test_every_tensor_is_accounted_for(decoder, tmp_path, change, error, message):
    with pytest.raises(error, match=message):
        built(changed(decoder, "llama", tmp_path / "in", change), tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.update({HEAD: t[EMBEDDING].clone()}),
        lambda t: t.update({HEAD: t.pop(EMBEDDING)}),
        lambda t: t.update({"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(16)}),
    ],
)
def test_a_tied_weight_may_be_stored_under_either_name_and_buffers_are_harmless(decoder, tmp_path, change):
    def constants(model):
        return [node.data.tobytes() for node in model.get_ordered_ops() if node.get_type_name() == "Constant"]

    model = built(changed(decoder, "llama", tmp_path / "in", change), tmp_path / "out")
    assert constants(model) == constants(built(decoder("llama"), tmp_path / "original"))


def test_a_missing_generation_config_is_made_from_the_config(decoder, tmp_path):
    (shutil.copytree(decoder("qwen3"), tmp_path / "in") / "generation_config.json").unlink()
    built(tmp_path / "in", tmp_path / "out")
    generation = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert generation == {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
