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

    FOLDER.mkdir(exist_ok=True)
    logits = {}
    for name, settings in CASES.items():
        torch.manual_seed(0)
        size = 400 if name == "llama" else 48
        config = hf.AutoConfig.for_model(name, vocab_size=size, bos_token_id=1, eos_token_id=2, **COMMON | settings)
        model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()  # only that caps scores
        for parameter in model.parameters():
            parameter.data = (parameter + torch.randn_like(parameter) / 4).half().float()
        logits[name] = model(TOKENS).logits[..., :48].detach().contiguous()
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            Path(folder, "tokenizer.model").write_bytes(vocabulary := pieces(size, byte_fallback=name == "llama"))
            tokenizer = {"tokenizer_class": "LlamaTokenizer", "chat_template": "{{ messages[0].content }}"}
            Path(folder, "tokenizer_config.json").write_text(json.dumps(tokenizer))
            sys.argv[1:] = [folder, "--outfile", str(FOLDER / f"{name}.gguf"), "--outtype", "f16", "--model-name", name]
            convert_hf_to_gguf.main()
        if name == "llama":
            encode = sentencepiece.SentencePieceProcessor(model_proto=vocabulary).encode
            (FOLDER / "llama-tokens.json").write_text(json.dumps({text: encode(text, add_bos=True) for text in TEXTS}))
    save_file(logits, FOLDER / "logits.safetensors")
