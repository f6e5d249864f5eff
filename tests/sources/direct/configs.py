"""Configs of tiny decoders, with their windows and rotary scalings set low enough to matter. They need no Torch."""

TEXT = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.05,
}

_WINDOW = {"sliding_window": 8}
_QWEN_WINDOW = {"use_sliding_window": True, "max_window_layers": 1, **_WINDOW}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
_TRAINED = {"original_max_position_embeddings": 16}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **_TRAINED}
_LONG = {"short_factor": [1 + n / 7 for n in range(12)], "long_factor": [2 + n / 3 for n in range(12)]}
_GEMMA = {"query_pre_attn_scalar": 48, **_WINDOW}

FAMILIES = {
    "llama": ("llama", {"tie_word_embeddings": True, "rope_scaling": _LLAMA3}),
    "mistral": ("mistral", _WINDOW),
    "ministral": ("ministral", {"layer_types": ["full_attention", "sliding_attention"], **_WINDOW}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "qwen2": ("qwen2", _QWEN_WINDOW),
    "qwen3": ("qwen3", {"num_key_value_heads": 1, "rope_scaling": {"rope_type": "yarn", "factor": 16.0, **_TRAINED}}),
    "qwen3_moe": ("qwen3_moe", {"norm_topk_prob": True, **_EXPERTS}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "phi3": ("phi3", {"num_key_value_heads": 4, **_WINDOW}),
    "phi4": ("phi3", {"partial_rotary_factor": 0.75, "rope_scaling": {"type": "longrope", **_LONG}, **_TRAINED}),
    "gemma2": ("gemma2", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 1.5, **_GEMMA}),
    "gemma3": (
        "gemma3_text",
        {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}, **_GEMMA},
    ),
    "granite": (
        "granite",
        {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2.0},
    ),
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "beta_fast": 2.0, "beta_slow": 0.25, "attention_factor": 1.3, **_TRAINED}
VARIANTS = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "dtype": "float32"}),
    "half": ("qwen2", {"dtype": "float16", "head_dim": 64, "rope_theta": 500.0}),
    "yarn": ("llama", {"rope_scaling": _YARN}),
    "one head": ("llama", {"num_attention_heads": 1, "num_key_value_heads": 1}),
    "listed windows": ("qwen3", _QWEN_WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}),
    "unused window": ("qwen2", _QWEN_WINDOW | {"use_sliding_window": False}),
    "window without rotary": ("smollm3", {"no_rope_layers": [0, 1], "use_sliding_window": True, **_WINDOW}),
    "dense layer": ("qwen3_moe", {"mlp_only_layers": [0], "dtype": "float32", **_EXPERTS}),
    "sparse step": ("qwen3_moe", {"decoder_sparse_step": 2, "use_sliding_window": True, **_EXPERTS, **_WINDOW}),
    "short rope": ("phi3", FAMILIES["phi4"][1] | {"original_max_position_embeddings": 64}),
}

_DELTA = {
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
QWEN3_5 = {"full_attention_interval": 2, **_DELTA}
QWEN3_5_EXPERTS = {"shared_expert_intermediate_size": 64, **QWEN3_5, **_EXPERTS}
GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "global_head_dim": 64,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "vocab_size_per_layer_input": 512,
    "hidden_size_per_layer_input": 64,
    "final_logit_softcapping": 3.0,
    **_WINDOW,
}
GEMMA4_EXPERTS = {
    "layer_types": ["sliding_attention", "full_attention"],
    "global_head_dim": 64,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 96,
    **_WINDOW,
}
_MAMBA = {
    "layer_types": ["mamba", "attention"],
    "mamba_n_heads": 8,
    "mamba_d_state": 16,
    "shared_intermediate_size": 128,
    **FAMILIES["granite"][1],
}
_LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "head_dim": 16,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 48,
    "v_head_dim": 32,
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "moe_intermediate_size": 64,
}
# These need transformers 5.
NEWER = {
    "qwen3_5": ("qwen3_5_text", QWEN3_5),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN3_5_EXPERTS),
    "gemma4": ("gemma4_text", GEMMA4),
    "gemma4_moe": ("gemma4_text", GEMMA4_EXPERTS),
    "gpt_oss": ("gpt_oss", {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 96, **_WINDOW}),
    "lfm2": ("lfm2", {"full_attn_idxs": [1], "block_ff_dim": 300, "block_multiple_of": 64}),
    "granite4": ("granitemoehybrid", {"num_local_experts": 4, "intermediate_size": 96, **_MAMBA}),
    "deepseek": (
        "deepseek_v3",
        {"rope_scaling": {"type": "yarn", "factor": 16.0, "mscale": 0.7, "mscale_all_dim": 1.0, **_TRAINED}, **_LATENT},
    ),
}
NEWER_VARIANTS = {
    "one key head for each": ("qwen3_5_text", QWEN3_5 | {"linear_num_key_heads": 4, "linear_value_head_dim": 16}),
    "convolution with biases": ("lfm2", {"layer_types": ["full_attention", "conv"], "conv_bias": True}),
    "dense mamba": (
        "granitemoehybrid",
        {"num_local_experts": 0, "mamba_n_groups": 2, "position_embedding_type": "rope", "mamba_proj_bias": True}
        | _MAMBA,
    ),
    "whole queries": (
        "deepseek_v3",
        _LATENT | {"q_lora_rank": None, "rope_interleave": False, "n_group": 1, "topk_group": 1},
    ),
}
