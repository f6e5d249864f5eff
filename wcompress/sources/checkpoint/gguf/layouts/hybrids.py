"""LFM2 and Granite 4, whose blocks without attention have a convolution."""

import numpy as np

from ..rotary import rotary_config
from ..weights import in_halves
from .restoring import Config, Restoring

_OF_LFM2 = {
    "attn_norm": "operator_norm",
    "ffn_norm": "ffn_norm",
    "attn_output": "self_attn.out_proj",
    **{f"attn_{letter}_norm": f"self_attn.{letter}_layernorm" for letter in "qk"},
    **{f"shortconv.{name}": f"conv.{name}" for name in ("in_proj", "out_proj")},
    **{f"ffn_{name}": f"feed_forward.w{number}" for name, number in (("gate", 1), ("down", 2), ("up", 3))},
}
_OF_GRANITE = {
    "ssm_in": "mamba.in_proj",
    "ssm_out": "mamba.out_proj",
    "ssm_conv1d.bias": "mamba.conv1d.bias",
    "ssm_dt.bias": "mamba.dt_bias",
    "ffn_gate_inp": "block_sparse_moe.router",
    **dict.fromkeys(("ffn_down", "ffn_down_shexp"), "shared_mlp.output_linear"),
}
_MULTIPLIERS = {
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "attention.scale": "attention_multiplier",
}


def _of_attention(source: Restoring, config: Config, other_kind: str, attention_kind: str) -> Config:
    head, attending = config["hidden_size"] // config["num_attention_heads"], source.having("attn_k.weight")
    source.sizes("attention.head_count_kv")  # the tensors show it, where some converters write only zeros
    if source.fields.get("rope.dimension_count", head) != head or not attending:
        raise source.file.refusal("it has no attention that turns its whole heads")
    return {
        "layer_types": [attention_kind if block in attending else other_kind for block in range(source.layers)],
        "num_key_value_heads": source.file.tensors[f"blk.{attending[0]}.attn_k.weight"].shape[0] // head,
        **rotary_config(source.fields, head, config["max_position_embeddings"]),
    }


def lfm2(source: Restoring, config: Config) -> Config:
    config |= _of_attention(source, config, "conv", "full_attention")
    config |= {"norm_eps": config.pop("rms_norm_eps"), "conv_L_cache": source.size("shortconv.l_cache")}
    for block in source.having("shortconv.conv.weight"):
        kernel = source.reshaped(source.weight(block, "shortconv.conv.weight"), config["hidden_size"], 1, -1)
        source.put(block, "conv.conv.weight", kernel)
    source.rename_the_rest(_OF_LFM2, dict.fromkeys(("token_embd_norm", "output_norm"), "model.embedding_norm"))
    return config | {"block_auto_adjust_ff_dim": False}


def granite4(source: Restoring, config: Config) -> Config:
    fields, experts = source.fields, source.fields.get("expert_count", 0)
    config |= _of_attention(source, config, "mamba", "attention")
    config |= {name: fields.get(key, 0.0) or 1.0 for key, name in _MULTIPLIERS.items()}
    config |= {
        "position_embedding_type": "rope" if fields.get("rope.scaling.finetuned", True) else "nope",
        "num_local_experts": experts,
        "num_experts_per_tok": fields.get("expert_used_count", 0),
        "shared_intermediate_size": source.size("expert_shared_feed_forward_length")
        if experts
        else config["intermediate_size"],
        "mamba_d_conv": source.size("ssm.conv_kernel"),
        "mamba_d_state": source.size("ssm.state_size"),
        "mamba_n_groups": source.size("ssm.group_count"),
        "mamba_n_heads": source.size("ssm.time_step_rank"),
        "mamba_expand": source.size("ssm.inner_size") // config["hidden_size"],
    }
    for block in source.having("ssm_out.weight"):
        kernel, decays = source.weight(block, "ssm_conv1d.weight"), source.weight(block, "ssm_a")
        source.put(block, "mamba.conv1d.weight", source.reshaped(kernel, kernel.shape[0], 1, -1))
        source.put(
            block, "mamba.A_log", source.changed(decays.shape[:1], "logarithm", lambda each: np.log(-each), decays)
        )
        source.put(block, "mamba.D", source.reshaped(source.weight(block, "ssm_d"), -1))
        source.put(block, "mamba.norm.weight", source.reshaped(source.weight(block, "ssm_norm.weight"), -1))
    for block in source.having("attn_k.weight"):
        for letter, heads in (("q", config["num_attention_heads"]), ("k", config["num_key_value_heads"])):
            name = f"attn_{letter}.weight"
            source.stored(block, name)
            order = in_halves(source.file, f"blk.{block}.{name}", heads)
            source.put(block, f"self_attn.{letter}_proj.weight", source.weight(block, name, order))
    for block in range(source.layers):
        halves = (source.stored(block, f"ffn_{name}{'_shexp' * bool(experts)}.weight") for name in ("gate", "up"))
        source.put(block, "shared_mlp.input_linear.weight", source.joined("ffn_gate.weight", *halves))
        if experts:
            source.put_experts(block, "block_sparse_moe.experts")
    source.rename_the_rest(_OF_GRANITE)
    return config
