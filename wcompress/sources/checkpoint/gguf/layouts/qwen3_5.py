"""Qwen3.5. The converter deals the heads of values out among the heads of keys, and stores gains and decays as used."""

import numpy as np

from ...tensors import Tensor
from ..rotary import rotary_config
from ..weights import Order
from .restoring import Config, Restoring

_MODULES = {
    "post_attention_norm": "post_attention_layernorm",
    "ssm_norm": "linear_attn.norm",
    "ffn_gate_inp": "mlp.gate",
}
_MODULES |= {f"ffn_{name}_shexp": f"mlp.shared_expert.{name}_proj" for name in ("gate", "up", "down")}


def qwen3_5(source: Restoring, config: Config) -> Config:
    fields, recurrent = source.fields, source.having("ssm_out.weight")
    fields.raw("full_attention_interval"), fields.raw("attention.recurrent_layers")  # the tensors show both
    head, turned = source.size("attention.key_length"), source.size("rope.dimension_count")
    heads = source.size("ssm.time_step_rank")
    config |= {
        "layer_types": ["linear_attention" if at in recurrent else "full_attention" for at in range(source.layers)],
        "head_dim": head,
        "num_key_value_heads": max(source.sizes("attention.head_count_kv")),
        "partial_rotary_factor": turned / head,
        "linear_conv_kernel_dim": source.size("ssm.conv_kernel"),
        "linear_key_head_dim": source.size("ssm.state_size"),
        "linear_num_key_heads": source.size("ssm.group_count"),
        "linear_num_value_heads": heads,
        "linear_value_head_dim": source.size("ssm.inner_size") // heads,
        **rotary_config(fields, turned, config["max_position_embeddings"]),
    }
    if heads % config["linear_num_key_heads"] or fields.get("attention.value_length", head) != head:
        raise source.file.refusal("the sizes of its heads do not fit each other")
    for block in recurrent:
        _delta_net(source, block, config)
    for block in source.having("ffn_gate_inp.weight"):
        source.put_experts(block, "mlp.experts")
        gate = source.reshaped(source.weight(block, "ffn_gate_inp_shexp.weight"), 1, -1)
        source.put(block, "mlp.shared_expert_gate.weight", gate)
    if source.having("ffn_gate_inp.weight"):
        config |= {"num_experts": source.size("expert_count"), "num_experts_per_tok": source.size("expert_used_count")}
        config["moe_intermediate_size"] = source.size("expert_feed_forward_length")
        config["shared_expert_intermediate_size"] = source.size("expert_shared_feed_forward_length")
    source.rename_the_rest(_MODULES)
    for name, gains in source.tensors.items():
        if name.endswith("norm.weight") and ".linear_attn." not in name:
            source.tensors[name] = source.changed(gains.shape, "less one", lambda values: values - 1, gains)
    return config


def _delta_net(source: Restoring, block: int, config: Config) -> None:
    key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    by_head = np.arange(heads).reshape(-1, key_heads).T.ravel()
    by_value = np.arange(heads * config["linear_value_head_dim"]).reshape(heads, -1)[by_head].ravel()
    keys = 2 * key_heads * config["linear_key_head_dim"]
    by_channel = np.concatenate([np.arange(keys), keys + by_value])

    def apart(names: tuple[str, str], joined: str, orders: tuple[Order, Order]) -> list[Tensor]:
        """Later converters join two matrices that read one input."""
        if block in source.having(f"{joined}.weight"):
            return [
                source.weight(block, f"{joined}.weight", order) for order in (orders[0], len(orders[0]) + orders[1])
            ]
        return [source.weight(block, f"{name}.weight", order) for name, order in zip(names, orders, strict=True)]

    projections = apart(("attn_qkv", "attn_gate"), "attn_qkv_gate", (by_channel, by_value))
    projections += apart(("ssm_beta", "ssm_alpha"), "ssm_beta_alpha", (by_head, by_head))
    found = {f"in_proj_{name}.weight": each for name, each in zip(("qkv", "z", "b", "a"), projections, strict=True)}
    last, decays = source.weight(block, "ssm_out.weight"), source.weight(block, "ssm_a", by_head)
    found |= {
        "out_proj.weight": source.changed(
            (last.shape[0], len(by_value)), "by key", lambda rows: rows[:, by_value], last
        ),
        "conv1d.weight": source.reshaped(source.weight(block, "ssm_conv1d.weight", by_channel), len(by_channel), 1, -1),
        "dt_bias": source.weight(block, "ssm_dt.bias", by_head),
        "A_log": source.changed((heads,), "logarithm", lambda values: np.log(-values), decays),
    }
    for name, tensor in found.items():
        source.put(block, f"linear_attn.{name}", tensor)
