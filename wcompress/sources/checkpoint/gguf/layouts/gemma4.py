"""Gemma 4's language model."""

import numpy as np

from ..families import FOUR_NORMS
from .restoring import Config, Restoring

_MODULES = {
    **FOUR_NORMS,
    "layer_output_scale.weight": "layer_scalar",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "post_ffw_norm_1": "post_feedforward_layernorm_1",
    "post_ffw_norm_2": "post_feedforward_layernorm_2",
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    "ffn_gate_inp": "router.proj",
    "ffn_gate_inp.scale": "router.scale",
    "ffn_down_exps.scale": "router.per_expert_scale",
}
_OUTER = {
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
}
_STILL = 1e20  # a frequency that is divided by more does not turn


def gemma4(source: Restoring, config: Config) -> Config:
    fields = source.fields
    slides = fields.items("attention.sliding_window_pattern", int, source.layers)
    kv_heads, inner = source.sizes("attention.head_count_kv"), source.sizes("feed_forward_length")
    widths = {suffix: source.size(f"attention.key_length{suffix}") for suffix in ("", "_swa")}
    for suffix, width in widths.items():
        if {fields.get(key + suffix, width) for key in ("attention.value_length", "rope.dimension_count")} != {width}:
            raise source.file.refusal("its keys, values and rotary embedding differ in size")
    divisors = source.weight(None, "rope_freqs.weight").values()
    if not np.array_equal(divisors > _STILL, np.arange(widths[""] // 2) >= (turning := int((divisors == 1).sum()))):
        raise source.file.refusal("its rope_freqs.weight does not follow Gemma 4's rule")
    full = {"rope_type": "proportional", "partial_rotary_factor": 2 * turning / widths[""]}
    config |= {
        "layer_types": ["sliding_attention" if each else "full_attention" for each in slides],
        "sliding_window": source.size("attention.sliding_window"),
        "head_dim": widths["_swa"],
        "global_head_dim": widths[""],
        "num_key_value_heads": kv_heads[0],
        "num_global_key_value_heads": kv_heads[-1],
        "attention_k_eq_v": source.having("attn_k.weight") != source.having("attn_v.weight"),
        "num_kv_shared_layers": fields.get("attention.shared_kv_layers", 0),
        "intermediate_size": inner[0],
        "use_double_wide_mlp": inner[-1] != inner[0],
        "hidden_size_per_layer_input": fields.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": config["vocab_size"],
        "final_logit_softcapping": fields.optional("final_logit_softcapping", float) or None,
        "rope_parameters": {
            "full_attention": full | {"rope_theta": fields.positive("rope.freq_base", float)},
            "sliding_attention": {"rope_type": "default", "rope_theta": fields.get("rope.freq_base_swa", 1e4)},
        },
    }
    for block in source.having("ffn_gate_inp.weight"):
        source.put_experts(block, "experts")
        config |= {"enable_moe_block": True, "moe_intermediate_size": source.size("expert_feed_forward_length")}
        config |= {"num_experts": source.size("expert_count"), "top_k_experts": source.size("expert_used_count")}
    source.rename_the_rest(_MODULES, _OUTER)
    return config
