"""gpt-oss. The converter parts each expert's gates from the values that they let through."""

import numpy as np

from ..rotary import rotary_config
from .restoring import Config, Restoring

_MODULES = {
    "post_attention_norm": "post_attention_layernorm",
    "attn_sinks.weight": "self_attn.sinks",
    "ffn_gate_inp": "mlp.router",
    "ffn_down_exps.bias": "mlp.experts.down_proj_bias",
}


def gpt_oss(source: Restoring, config: Config) -> Config:
    head = source.size("attention.key_length")
    if source.fields.get("attention.value_length", head) != head:
        raise source.file.refusal("its keys and values differ in size")
    config |= {
        "head_dim": head,
        "num_key_value_heads": source.fields.of_every_layer("attention.head_count_kv"),
        "sliding_window": source.size("attention.sliding_window"),
        "intermediate_size": source.size("expert_feed_forward_length"),
        "num_local_experts": source.size("expert_count"),
        "num_experts_per_tok": source.size("expert_used_count"),
        **rotary_config(source.fields, head, config["max_position_embeddings"]),
    }
    config["rope_scaling"] = config["rope_scaling"] or {"rope_type": "default"}
    if source.fields.raw("rope.scaling.yarn_truncate") is None and "factor" in config["rope_scaling"]:
        config["rope_scaling"]["truncate"] = False  # as it was published; earlier converters do not say
    for block in range(source.layers):
        source.put_experts(block, "mlp.experts", {"ffn_down_exps": "down_proj"})
        gates, ups = (source.experts(block, f"ffn_{name}_exps.weight") for name in ("gate", "up"))
        for index, pair in enumerate(zip(gates, ups, strict=False)):
            both = source.joined("ffn_gate_exps.weight", *pair, in_turns=True)
            source.put(block, f"mlp.experts.{index}.gate_up_proj.weight", both)
        biases = [source.weight(block, f"ffn_{name}_exps.bias") for name in ("gate", "up")]
        shape = len(gates), 2 * config["intermediate_size"]
        both = source.changed(shape, "in turns", lambda *two: np.stack(two, -1), *biases)
        source.put(block, "mlp.experts.gate_up_proj_bias", both)
    source.rename_the_rest(_MODULES)
    return config
