"""DeepSeek V3. The converter parts the matrix that widens the latent into keys and values, and turns the keys' over."""

import numpy as np
from numpy.typing import NDArray

from ..header import GgufTensor
from ..rotary import rotary_config
from ..weights import float_weight
from .restoring import Config, Restoring

_MODULES = {
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in ("q_a", "q_b", "kv_b")},
    **{f"attn_{name}_norm": f"self_attn.{name}_layernorm" for name in ("q_a", "kv_a")},
    **{f"ffn_{name}_shexp": f"mlp.shared_experts.{name}_proj" for name in ("gate", "up", "down")},
    "attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa",
    "ffn_gate_inp": "mlp.gate",
    "exp_probs_b.bias": "mlp.gate.e_score_correction_bias",
}
_SIGMOID = 2


def deepseek(source: Restoring, config: Config) -> Config:
    fields, heads = source.fields, config["num_attention_heads"]
    if fields.get("expert_gating_func", 0) != _SIGMOID:
        raise source.file.refusal("its router is not that of DeepSeek V3")
    source.sizes("attention.head_count_kv")
    key, value = (
        fields.get(f"attention.{name}_length_mla", source.size(f"attention.{name}_length")) for name in ("key", "value")
    )
    turned = source.size("rope.dimension_count")
    config |= {
        "num_key_value_heads": heads,
        "q_lora_rank": fields.get("attention.q_lora_rank", 0) or None,
        "kv_lora_rank": source.size("attention.kv_lora_rank"),
        "qk_rope_head_dim": turned,
        "qk_nope_head_dim": key - turned,
        "v_head_dim": value,
        "first_k_dense_replace": fields.get("leading_dense_block_count", 0),
        "n_routed_experts": source.size("expert_count"),
        "num_experts_per_tok": source.size("expert_used_count"),
        "n_group": source.size("expert_group_count"),
        "topk_group": source.size("expert_group_used_count"),
        "n_shared_experts": source.size("expert_shared_count"),
        "moe_intermediate_size": source.size("expert_feed_forward_length"),
        "routed_scaling_factor": fields.positive("expert_weights_scale", float),
        "norm_topk_prob": fields.get("expert_weights_norm", False),
        "num_nextn_predict_layers": 0,
        **rotary_config(fields, turned, config["max_position_embeddings"]),
    }
    if (gain := fields.get("rope.scaling.yarn_log_multiplier", 0.0)) and config["rope_scaling"]:
        config["rope_scaling"] |= dict.fromkeys(("mscale", "mscale_all_dim"), round(10 * gain, 6))

    def by_head(keys: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.concatenate(
            [keys.reshape(heads, -1, key - turned).swapaxes(1, 2), values.reshape(heads, value, -1)], 1
        )

    for block in source.having("attn_k_b.weight"):
        stacks = {name: source.stored(block, name) for name in ("attn_k_b.weight", "attn_v_b.weight")}
        flat = [float_weight(source.file, name, _as_a_matrix(stack)) for name, stack in stacks.items()]
        shape = heads * (key - turned + value), config["kv_lora_rank"]
        source.put(block, "self_attn.kv_b_proj.weight", source.changed(shape, "by head", by_head, *flat))
    for block in source.having("ffn_gate_inp.weight"):
        source.put_experts(block, "mlp.experts")
    source.rename_the_rest(_MODULES)
    return config


def _as_a_matrix(stack: GgufTensor) -> GgufTensor:
    return GgufTensor(stack.span, stack.type, (int(np.prod(stack.shape[:-1])), stack.shape[-1]))
