"""GGUF files that llama.cpp's converter or the gguf package wrote."""

import json
import struct

import gguf
import numpy as np
import openvino_genai as genai
import pytest
from gguf import GGMLQuantizationType as Type
from tokenizers import Tokenizer

from wcompress import Rule, compress_checkpoint
from wcompress.sources.checkpoint.open import open_checkpoint

from ...graphs import gaussian, relative_error
from .outputs import EXACT, GOLDEN, as_floats, logits_of, matrices_of, read_tensors, schemes_of, write_tensors

FILES = GOLDEN / "gguf"
LOGITS, _ = read_tensors(FILES / "logits.safetensors")
WORDS = json.loads((FILES / "byte-level.json").read_text())
TOKENS, WIDTH, HEADS = range(3, 23), 64, 2

SIZES = {"block_count": 1, "context_length": 64, "embedding_length": WIDTH, "feed_forward_length": 256}
ATTENTION = {"attention.head_count": HEADS, "attention.layer_norm_rms_epsilon": 1e-5}
TOKENIZER = {
    **{"model": "gpt2", "pre": "qwen2", "tokens": WORDS["tokens"], "merges": WORDS["merges"]},
    **{"token_type": [3] * 3 + [1] * (len(WORDS["tokens"]) - 3), "bos_token_id": 0, "eos_token_id": 0},
}
LAYERS = {
    **{f"{kind}_proj": (f"attn_{kind}", WIDTH, WIDTH) for kind in "qkv"},
    **{f"{kind}_proj": (f"ffn_{kind}", 256, WIDTH) for kind in ("gate", "up")},
    "o_proj": ("attn_output", WIDTH, WIDTH),
    "down_proj": ("ffn_down", WIDTH, 256),
}
MATRICES = {name: gaussian(*shape, seed=seed) / 16 for seed, (name, (_, *shape)) in enumerate(LAYERS.items())}


def paired(matrix):
    """Each head's halves, woven into pairs, as llama.cpp has Llama's queries and keys."""
    return matrix.reshape(HEADS, 2, -1, WIDTH).swapaxes(1, 2).reshape(matrix.shape)


def write_llama(file, kind=Type.F32, fields=None, tensors=None, **splitting):
    """None takes a field or a tensor out."""
    writer = gguf.GGUFWriter(file, "llama", **splitting)
    usual = {f"llama.{key}": value for key, value in (SIZES | ATTENTION).items()}
    usual |= {f"tokenizer.ggml.{key}": value for key, value in TOKENIZER.items()}
    for key, value in (usual | (fields or {})).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    held = {"token_embd.weight": (gaussian(len(WORDS["tokens"]), WIDTH) / 4, Type.F32)}
    for norm in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        held[f"{norm}.weight"] = np.ones(WIDTH, "f4"), Type.F32
    for name, matrix in MATRICES.items():
        rows = paired(matrix) if name in ("q_proj", "k_proj") else matrix
        held[f"blk.0.{LAYERS[name][0]}.weight"] = gguf.quantize(rows, kind), kind
    for name, tensor in (held | (tensors or {})).items():
        if tensor is not None:
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    return file


@pytest.mark.parametrize("family", LOGITS)
def test_the_logits_are_those_of_the_checkpoint_that_was_converted(tmp_path, family):
    result = as_floats(FILES / f"{family}.gguf", tmp_path)
    assert relative_error(logits_of(tmp_path, TOKENS)[..., :48], LOGITS[family]) < 1e-3
    assert "quantized" not in str(result)


@pytest.mark.parametrize(
    ("kind", "scheme"),
    [
        (Type.Q4_0, ("int4_sym", 32)),
        (Type.Q5_0, ("int8_sym", 32)),
        (Type.Q8_0, ("int8_sym", 32)),
        (Type.MXFP4, ("mxfp4", 32)),
        (Type.Q4_1, None),
    ],
)
def test_the_values_are_those_of_the_gguf_package_and_its_grids_are_kept(small_tiles, tmp_path, kind, scheme):
    source = write_llama(tmp_path / "model.gguf", kind)
    as_floats(source, floats := tmp_path / "floats")
    result = compress_checkpoint(source, output := tmp_path / "out", effort="fast")
    for folder in (floats, output) if scheme else (floats,):
        found = matrices_of(folder)
        for name, matrix in MATRICES.items():
            np.testing.assert_allclose(found[name], gguf.dequantize(gguf.quantize(matrix, kind), kind), 2**-10, 1e-7)
    assert set(schemes_of(result).values()) == {scheme or ("int8_asym", -1)}
    note = "kept exactly in" if scheme else "Rounding twice costs accuracy, and"
    assert f"{note} 7 weights (GGUF {kind.name})" in str(result)
    assert relative_error(logits_of(output, TOKENS, {}), logits_of(floats, TOKENS)) < 0.05


def test_a_k_quant_is_rounded_to_the_mode_that_is_named(tmp_path):
    blocks = np.random.default_rng(0).integers(256, size=(WIDTH, 144), dtype=np.uint8)
    blocks[:, :4] = np.array([1e-4, 1e-3], "f2").view(np.uint8)  # the scales of its scales and of its minimums
    source = write_llama(tmp_path / "model.gguf", tensors={"blk.0.ffn_down.weight": (blocks, Type.Q4_K)})
    result = compress_checkpoint(source, tmp_path / "out", "int4_asym", group_size=32, effort="fast")
    assert relative_error(matrices_of(tmp_path / "out")["down_proj"], gguf.dequantize(blocks, Type.Q4_K)) < 0.1
    assert "Rounding twice costs accuracy, and 1 weight (GGUF Q4_K)" in str(result)


def test_stacked_experts_keep_their_codes(tmp_path):
    dense = {f"blk.0.ffn_{kind}.weight": None for kind in ("gate", "up", "down")}
    stacks = {
        f"blk.0.ffn_{kind}_exps.weight": (gguf.quantize(gaussian(3, *shape, seed=seed) / 8, Type.Q4_0), Type.Q4_0)
        for seed, (kind, *shape) in enumerate([("gate", 32, WIDTH), ("up", 32, WIDTH), ("down", WIDTH, 32)])
    }
    tensors = dense | stacks | {"blk.0.ffn_gate_inp.weight": (gaussian(3, WIDTH), Type.F32)}
    source = write_llama(
        tmp_path / "model.gguf", Type.Q4_0, {"llama.expert_count": 3, "llama.expert_used_count": 2}, tensors
    )
    as_floats(source, tmp_path / "floats")
    result = compress_checkpoint(source, tmp_path / "out", rules=[Rule("embed_tokens|mlp.gate.weight", "none")])
    assert "kept exactly in 7 weights" in str(result)
    assert relative_error(logits_of(tmp_path / "out", TOKENS), logits_of(tmp_path / "floats", TOKENS)) < 2e-3


def test_an_adapter_fits_the_rows_as_transformers_has_them(tmp_path):
    down, up, path = gaussian(8, WIDTH), gaussian(WIDTH, 8), "base_model.model.model.layers.0.self_attn.k_proj"
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    write_tensors(adapter / "adapter_model.safetensors", {f"{path}.lora_A.weight": down, f"{path}.lora_B.weight": up})
    as_floats(write_llama(tmp_path / "model.gguf"), tmp_path / "out", adapter=adapter)
    assert relative_error(matrices_of(tmp_path / "out")["k_proj"], MATRICES["k_proj"] + up @ down) < 1e-6


def test_a_model_in_several_files(tmp_path, refusal):
    as_floats(write_llama(tmp_path / "whole.gguf"), tmp_path / "whole")
    (folder := tmp_path / "pieces").mkdir()
    write_llama(folder / "model.gguf", split_max_tensors=4)
    as_floats(folder, tmp_path / "out")
    np.testing.assert_array_equal(logits_of(tmp_path / "out", TOKENS), logits_of(tmp_path / "whole", TOKENS))
    (folder / "model-00002-of-00003.gguf").unlink()
    assert "model-00002-of-00003.gguf, which holds a part of the model, is missing" in refusal(folder)


def test_gemma_2_has_its_window_if_the_file_names_none(tmp_path):
    data, key = (FILES / "gemma2.gguf").read_bytes(), b"gemma2.attention.sliding_window"
    (tmp_path / "model.gguf").write_bytes(data.replace(key, b"general.".ljust(len(key), b"x")))
    as_floats(tmp_path / "model.gguf", tmp_path / "out")
    config = json.loads((tmp_path / "out" / "config.json").read_text())
    assert (config["sliding_window"], config["layer_types"]) == (4096, ["sliding_attention", "full_attention"])


@pytest.mark.parametrize("rule", WORDS["ids"])
def test_text_is_split_as_llama_cpp_splits_it(tmp_path, rule):
    open_checkpoint(write_llama(tmp_path / "model.gguf", fields={"tokenizer.ggml.pre": rule}), tmp_path)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert [tokenizer.encode(text).ids for text in WORDS["texts"]] == WORDS["ids"][rule]
    assert json.loads((tmp_path / "generation_config.json").read_text())["eos_token_id"] == [0, 2]


@pytest.mark.parametrize("kind", ["sentencepiece", "byte-level"])
def test_genai_gives_the_same_ids_and_generates(with_tokenizer, tmp_path, kind):
    source, ids = FILES / "llama.gguf", json.loads((FILES / "llama-tokens.json").read_text())
    if kind == "byte-level":
        fields = {"tokenizer.ggml.pre": "llama-bpe", "tokenizer.chat_template": "{{ messages[0].content }}"}
        source = write_llama(tmp_path / "model.gguf", Type.Q4_0, fields)
        ids = dict(zip(WORDS["texts"], WORDS["ids"]["llama-bpe"], strict=True))
    compress_checkpoint(source, output := tmp_path / "out", effort="fast")
    pipeline = genai.LLMPipeline(output, "CPU", **EXACT)
    tokenizer, text = pipeline.get_tokenizer(), next(iter(ids))
    assert {each: tokenizer.encode(each).input_ids.data[0].tolist() for each in ids} == ids
    assert tokenizer.decode(ids[text]) == text
    assert tokenizer.apply_chat_template([{"role": "user", "content": text}], True) == text
    generated = pipeline.generate(tokenizer.encode(text), max_new_tokens=1).tokens
    assert generated == [[logits_of(output, ids[text])[0, -1].argmax()]]


YARN = {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0}


@pytest.mark.parametrize(
    ("fields", "tensors", "cause"),
    [
        ({"general.type": "adapter"}, {}, "is of the type adapter"),
        ({"llama.attention.clamp_kqv": 8.0}, {}, "it sets llama.attention.clamp_kqv"),
        ({"llama.attention.causal": False}, {}, "its attention is not causal"),
        ({"llama.attention.head_count": [2, 4]}, {}, "its layers differ in llama.attention.head_count"),
        ({"llama.rope.dimension_count": 16}, {}, "it rotates 16 of each head's 32 values"),
        ({**YARN, "llama.rope.scaling.yarn_attn_factor": 0.9}, {}, "it sets llama.rope.scaling.yarn_attn_factor"),
        ({"llama.embedding_length": None}, {}, "it gives no llama.embedding_length"),
        ({"llama.block_count": 1 << 30}, {}, "it claims 1073741824 layers"),
        ({"llama.block_count": 2}, {}, "lacks model.layers.1."),
        ({"tokenizer.ggml.model": "t5"}, {}, "its tokenizer is of the kind t5"),
        ({"tokenizer.ggml.pre": None}, {}, "splits text by the rule 'default'"),
        ({"tokenizer.ggml.merges": ["no such"]}, {}, "merges 'no such'"),
        ({}, {"token_embd.weight": (gaussian(8, WIDTH), Type.F32)}, "tokens, and its embedding 8"),
        ({}, {"blk.0.ffn_up.weight": None}, "lacks model.layers.0.mlp.up_proj.weight"),
        ({}, {"blk.0.attn_sinks.weight": (gaussian(2), Type.F32)}, "it holds blk.0.attn_sinks.weight"),
        ({}, {"blk.0.attn_q_norm.weight": (gaussian(32), Type.F32)}, "q_norm.weight, which a LlamaForCausalLM has no"),
        ({}, {"blk.0.attn_v.weight": (np.ones((WIDTH, WIDTH), "i1"), Type.I8)}, "has the type I8"),
        ({}, {"rope_freqs.weight": (np.linspace(3, 1, 16, dtype="f4"), Type.F32)}, "does not follow Llama 3's rule"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, refusal, fields, tensors, cause):
    assert cause in refusal(write_llama(tmp_path / "model.gguf", fields=fields, tensors=tensors))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "it is not a GGUF file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "only a Git LFS pointer"),
        (lambda data: data[:6], "it ends within its header"),
        (lambda data: data[:1000], "it ends within its header"),
        (lambda data: data[:-40], "it ends before"),
        (lambda data: data[:4] + struct.pack("<I", 4) + data[8:], "version 4 of the format"),
        (lambda data: data[:4] + struct.pack(">I", 3) + data[8:], "big-endian"),
        (lambda data: data[:8] + struct.pack("<Q", 4_000_001) + data[16:], "claims a list of 4000001 items"),
        (lambda data: data[:24] + struct.pack("<Q", 1 << 62) + data[32:], "it ends within its header"),
        (lambda data: data.replace(b"qwen3", b"mamba"), "its architecture is mamba"),
    ],
)
def test_a_damaged_or_foreign_file(tmp_path, refusal, damage, cause):
    file = tmp_path / "MODEL.GGUF"
    file.write_bytes(damage((FILES / "qwen3.gguf").read_bytes()))
    assert cause in refusal(file)


def test_keys_of_parts_that_have_no_tensors_change_nothing(tmp_path):
    """As Gemma 3 and the dense Granite 4 are published."""
    absent = {"vision.block_count": 27, "mm.tokens_per_image": 256, "ssm.state_size": 256, "expert_count": 0}
    fields = {f"llama.{key}": value for key, value in (absent | {"attention.head_count_kv": [HEADS]}).items()}
    as_floats(write_llama(tmp_path / "a.gguf"), tmp_path / "plain")
    as_floats(write_llama(tmp_path / "b.gguf", fields=fields), tmp_path / "published")
    np.testing.assert_array_equal(logits_of(tmp_path / "published", TOKENS), logits_of(tmp_path / "plain", TOKENS))


def test_the_end_of_a_turn_stops_generation_though_it_is_typed_as_text(with_tokenizer, tmp_path):
    tokens = [*WORDS["tokens"][:2], "<|turn_over|>", *WORDS["tokens"][3:]]
    fields = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": [3] * 2 + [1] * (len(tokens) - 2)}
    fields["tokenizer.chat_template"] = "{% for m in messages %}{{ m.content }}<|turn_over|>{% endfor %}"
    output = compress_checkpoint(write_llama(tmp_path / "a.gguf", fields=fields), tmp_path / "out").output
    assert 2 in genai.GenerationConfig(str(output / "generation_config.json")).stop_token_ids
    assert genai.Tokenizer(output).encode("<|turn_over|>", add_special_tokens=False).input_ids.data.tolist() == [[2]]
