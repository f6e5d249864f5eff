"""transformers' config for a GGUF file, in the spelling that its versions 4 and 5 both load."""

from typing import Any

from ..tensors import damaged
from .families import Family
from .fields import Fields
from .rotary import rotary_config

_WITHOUT_EFFECT: tuple[str, ...] = ("vocab_size", "rope.scaling.finetuned", "tensor_data_layout")
_WITHOUT_EFFECT += ("rope.dimension_sections", "n_deepstack_layers")  # on text, whose positions have one axis
# Converters write these for parts that the file has no tensors for. A tensor of such a part is refused by its name.
_OF_ABSENT_PARTS = ("mm.", "vision.", "audio.", "ssm.", "expert_shared_feed_forward_length")


def config_of(family: Family, fields: Fields) -> dict[str, Any]:
    file = fields.file
    if "token_embd.weight" not in file.tensors:
        raise file.refusal("it holds no token_embd.weight")
    if not fields.get("attention.causal", True):
        raise file.refusal("its attention is not causal")
    if family.model_type == "granite" and not fields.get("rope.scaling.finetuned", True):
        raise file.refusal("it has no rotary embedding")
    layers, width = fields.positive("block_count", int), fields.positive("embedding_length", int)
    if layers > len(file.tensors):
        raise damaged(file.path, f"it claims {layers} layers, and has {len(file.tensors)} tensors")
    heads, context = fields.of_every_layer("attention.head_count"), fields.positive("context_length", int)
    head_size = fields.get("attention.key_length", 0) or width // heads
    rotated = fields.get("rope.dimension_count", head_size)
    if not head_size or fields.get("attention.value_length", head_size) != head_size:
        raise file.refusal("its keys and values differ in size")
    if rotated != head_size and not family.has_partial_rotary:
        raise file.refusal(f"it rotates {rotated} of each head's {head_size} values")
    config = {
        "architectures": [f"{family.class_name}ForCausalLM"],
        "model_type": family.model_type,
        "transformers_version": "4.57.0",  # with none, transformers warns of a fault that these tokenizers lack
        "vocab_size": file.tensors["token_embd.weight"].shape[0],
        "hidden_size": width,
        "intermediate_size": fields.of_every_layer("feed_forward_length"),
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": fields.of_every_layer("attention.head_count_kv", heads),
        "head_dim": head_size,
        "max_position_embeddings": context,
        "rms_norm_eps": fields.positive("attention.layer_norm_rms_epsilon", float),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        **family.constants,
        **{name: fields.optional(key, float) or default for key, (name, default) in family.numbers.items()},
        **{name: tensor in file.tensors for tensor, name in family.biases.items()},
        **rotary_config(fields, rotated, context),
        **({"partial_rotary_factor": rotated / head_size} if rotated != head_size else {}),
        **_layer_patterns(family, fields, layers),
        **_experts(family, fields),
    }
    if family.layers_of_largest:
        config["query_pre_attn_scalar"] = width // heads if layers == family.layers_of_largest else head_size
    if config.get("attention_multiplier", 1) is None:
        config["attention_multiplier"] = head_size**-0.5
    check_all_read(fields)
    return config


def check_all_read(fields: Fields) -> None:
    for key in fields.unread():
        if (name := key.removeprefix(fields.prefix)) not in _WITHOUT_EFFECT and not name.startswith(_OF_ABSENT_PARTS):
            raise fields.file.refusal(f"it sets {key}, whose meaning for this architecture is not known")


def _layer_patterns(family: Family, fields: Fields, layers: int) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if family.has_window:
        config["sliding_window"] = fields.get("attention.sliding_window", family.usual_window) or None
    if family.full_attention_every:
        slides = _pattern(fields, "attention.sliding_window_pattern", family.full_attention_every, layers)
        has_window = config["sliding_window"] is not None
        config["layer_types"] = ["sliding_attention" if each and has_window else "full_attention" for each in slides]
        config["sliding_window"] = config["sliding_window"] or fields.positive("context_length", int)
    if family.no_rotary_every:
        config["no_rope_layers"] = list(
            map(int, _pattern(fields, "attention.rope_pattern", family.no_rotary_every, layers))
        )
    return config


def _pattern(fields: Fields, key: str, period: int, layers: int) -> list[bool]:
    """The field is a switch for each layer, or a period whose last layer is off."""
    if isinstance(fields.raw(key), list):
        return list(map(bool, fields.items(key, int, layers)))
    period = period if fields.raw(key) is None else fields.positive(key, int)
    return [(layer + 1) % period != 0 for layer in range(layers)]


def _experts(family: Family, fields: Fields) -> dict[str, Any]:
    if not family.expert_fields:
        return {}
    (count, width), stack = family.expert_fields, fields.file.tensors.get("blk.0.ffn_down_exps.weight")
    if stack is None:
        raise fields.file.refusal("it holds no blk.0.ffn_down_exps.weight")
    return {
        count: fields.positive("expert_count", int),
        width: fields.get("expert_feed_forward_length", 0) or stack.shape[-1],
        "num_experts_per_tok": fields.positive("expert_used_count", int),
    }
