"""Writes gguf/: a tiny model of each family as llama.cpp's converter writes it, and the original's logits.

Its argument is a checkout of llama.cpp. It also needs sentencepiece.
"""

import io
import json
import sys
import tempfile
from pathlib import Path

import sentencepiece
import torch
import transformers as hf
from safetensors.torch import save_file

from wcompress.data.tokens import builtin_passages

FOLDER = Path(__file__).with_name("gguf")
TOKENS = torch.arange(3, 23)[None]
TEXTS = ("The river rose in the night.", " two  spaces,\n\ta tab, 1234 and naïve 🙂", "")
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_key_value_heads": 1}
COMMON = {**SIZES, "num_hidden_layers": 1, "max_position_embeddings": 64, "rope_theta": 500.0, "pad_token_id": None}
WINDOW = {"head_dim": 12, "query_pre_attn_scalar": 12, "sliding_window": 5}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG_ROPE = {"type": "longrope", "short_factor": [1.0, 1.1, 1.3], "long_factor": [1.5, 2.0, 4.0]}
SHORT = {"original_max_position_embeddings": 16}
TWO = {"num_experts_per_tok": 2}
EXPERTS = {"num_experts": 3, "moe_intermediate_size": 8, **TWO}
DELTA = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "head_dim": 16}
DELTA |= {"linear_key_head_dim": 4, "linear_value_head_dim": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 6}
GEMMA_4 = {"head_dim": 8, "global_head_dim": 16, "sliding_window": 5, "vocab_size_per_layer_input": 48}
GEMMA_4 |= {"final_logit_softcapping": 3.0}
MAMBA = {"num_hidden_layers": 2, "layer_types": ["mamba", "attention"], "mamba_n_heads": 4, "mamba_d_state": 6}
MAMBA |= {"shared_intermediate_size": 12, "embedding_multiplier": 3.0, "residual_multiplier": 0.5}
MAMBA |= {"attention_multiplier": 0.2, "logits_scaling": 2.0, "position_embedding_type": "nope"}
CASES = {
    "llama": {"rope_scaling": LLAMA_3 | SHORT, "attention_bias": True, "tie_word_embeddings": True},
    "mistral": {"head_dim": 12, "sliding_window": None},
    "mixtral": {"num_local_experts": 3, "num_experts_per_tok": 2},
    "smollm3": {"num_hidden_layers": 4},
    "qwen2": {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, **SHORT}},
    "qwen3": {"head_dim": 12},
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "norm_topk_prob": True},
    "phi3": {"rope_scaling": LONG_ROPE, "partial_rotary_factor": 0.75, "sliding_window": 7, **SHORT},
    "gemma2": {
        **WINDOW,
        **{"num_hidden_layers": 2, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "rope_theta": 1e4},
    },
    "gemma3_text": {**WINDOW, "num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "granite": {
        **{"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2, "logits_scaling": 2.0}
    },
    "qwen3_5_text": DELTA,
    "qwen3_5_text-apart": DELTA,
    "qwen3_5_moe_text": DELTA | EXPERTS | {"shared_expert_intermediate_size": 12},
    "gemma4_text": {
        **GEMMA_4,
        **{"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2},
        **{"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 4},
    },
    "gemma4_text-experts": {
        **GEMMA_4,
        **{"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "num_key_value_heads": 2},
        **{"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
        **{"enable_moe_block": True, "num_experts": 3, "top_k_experts": 2, "moe_intermediate_size": 8},
    },
    "gpt_oss": {"num_hidden_layers": 2, "head_dim": 12, "sliding_window": 5, "num_local_experts": 3, **TWO},
    "lfm2": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
    "granitemoehybrid": MAMBA | {"num_local_experts": 3, **TWO},
    "granitemoehybrid-dense": MAMBA | {"num_local_experts": 0, "num_experts_per_tok": 0, "intermediate_size": 12},
    "deepseek_v3": {
        **{"num_hidden_layers": 2, "first_k_dense_replace": 1, "num_key_value_heads": 2, "num_nextn_predict_layers": 0},
        **{"q_lora_rank": 12, "kv_lora_rank": 10, "qk_rope_head_dim": 4, "qk_nope_head_dim": 6, "v_head_dim": 8},
        **{"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "moe_intermediate_size": 8, **TWO},
        **{"rope_scaling": {"type": "yarn", "factor": 4.0, "mscale": 1.0, "mscale_all_dim": 1.0, **SHORT}},
        **{"scoring_func": "sigmoid"},
    },
}


def pieces(size, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(builtin_passages("evaluation")),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        character_coverage=0.98,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


if __name__ == "__main__":
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    import convert_hf_to_gguf
    from conversion.base import TextModel

    TextModel._set_vocab_gpt2 = TextModel._set_vocab_sentencepiece  # it knows only published byte-level tokenizers

    from conversion.gemma import Gemma4Model
    from conversion.granite import GraniteHybridModel
    from conversion.qwen import Qwen3_5TextModel

    Gemma4Model.set_vocab = GraniteHybridModel.set_vocab = TextModel._set_vocab_sentencepiece
    merges = Qwen3_5TextModel._SHARED_INPUT_MERGES

    FOLDER.mkdir(exist_ok=True)
    logits = {}
    for name, settings in CASES.items():
        torch.manual_seed(0)
        Qwen3_5TextModel._SHARED_INPUT_MERGES = () if name.endswith("-apart") else merges  # as earlier files have it
        kind, size = name.partition("-")[0], 400 if name == "llama" else 48
        config = hf.AutoConfig.for_model(kind, vocab_size=size, bos_token_id=1, eos_token_id=2, **COMMON | settings)
        model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()  # only that caps scores
        for parameter in model.parameters():
            parameter.data = (parameter + torch.randn_like(parameter) / 4).half().float()
        for tensor, buffer in model.named_buffers():
            if tensor.endswith(("e_score_correction_bias", "layer_scalar")):
                buffer += torch.randn_like(buffer) / 4
        logits[name] = model(TOKENS, use_cache=False).logits[..., :48].detach().contiguous()
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            Path(folder, "tokenizer.model").write_bytes(vocabulary := pieces(size, byte_fallback=name == "llama"))
            tokenizer = {"tokenizer_class": "LlamaTokenizer", "chat_template": "{{ messages[0].content }}"}
            Path(folder, "tokenizer_config.json").write_text(json.dumps(tokenizer))
            sys.argv[1:] = [folder, "--outfile", str(FOLDER / f"{name}.gguf"), "--outtype", "f16", "--model-name", name]
            sys.argv += ["--no-mtp"] * kind.startswith("qwen3_5")
            convert_hf_to_gguf.main()
        if name == "llama":
            encode = sentencepiece.SentencePieceProcessor(model_proto=vocabulary).encode
            (FOLDER / "llama-tokens.json").write_text(json.dumps({text: encode(text, add_bos=True) for text in TEXTS}))
    save_file(logits, FOLDER / "logits.safetensors")
