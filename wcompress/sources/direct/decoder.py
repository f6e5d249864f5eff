"""One decoder, described by data: what a config and its family's record say together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...primitives.arrays import FLOAT_TYPES
from ..checkpoint.tensors import NotUnderstood
from .families import COMMON, FAMILIES, Family, Window
from .fields import Fields
from .inert import HARMLESS, NEUTRAL
from .rotary import Rotary, rotary_of

SILU, GELU, GELU_TANH = "silu", "gelu", "gelu_pytorch_tanh"
_TASKS = (None, "auto", "text-generation-with-past")
_FULL, _SLIDING = "full_attention", "sliding_attention"
_MOST_LAYERS = 512
_MOST_EXPERTS = 1024


@dataclass(frozen=True)
class Experts:
    count: int
    chosen: int
    width: int
    normalized: bool  # the chosen experts' shares sum to one


@dataclass(frozen=True)
class Block:
    window: int | None
    rotary: Rotary | None
    experts: Experts | None


@dataclass(frozen=True)
class Decoder:
    family: Family
    blocks: tuple[Block, ...]
    vocabulary: int
    width: int
    inner_width: int
    heads: int
    kv_heads: int
    head_width: int
    activation: str
    epsilon: float
    tied: bool
    attention_bias: bool
    mlp_bias: bool
    embedding_scale: float
    residual_scale: float
    attention_scale: float
    logits_divisor: float
    logits_cap: float | None
    attention_cap: float | None
    float_type: str | None  # as Torch names it


def check_config(config: Mapping[str, Any], task: str | None) -> None:
    """Raises `NotUnderstood` if the config alone shows that the model must go to optimum."""
    if task not in _TASKS:
        raise NotUnderstood(f"the task is {task}")
    decoder_of(config)


def decoder_of(config: Mapping[str, Any]) -> Decoder:
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise NotUnderstood(f"its type is {kind}" if kind else "its config names no model_type")
    family = FAMILIES[kind]
    fields = Fields(config, COMMON | dict(family.defaults))
    fields.get("model_type")
    if fields.get("architectures") not in (None, [], [family.architecture]):
        raise fields.unknown("architectures")
    if (activation := fields.get(family.activation_field)) not in (SILU, GELU, GELU_TANH):
        raise fields.unknown(family.activation_field)

    def optional(name: str) -> float | None:
        return fields.number_if_set(name) if name in family.defaults else None

    width, heads = fields.size("hidden_size"), fields.size("num_attention_heads")
    kv_heads, head_width = fields.size("num_key_value_heads", heads), fields.size("head_dim", width // heads)
    if heads % kv_heads:
        raise fields.wrong("num_key_value_heads", f"a divisor of the {heads} attention heads")
    decoder = Decoder(
        family,
        _blocks(fields, family, head_width),
        vocabulary=fields.size("vocab_size"),
        width=width,
        inner_width=fields.size("intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        activation=activation,
        epsilon=fields.number("rms_norm_eps"),
        tied=fields.flag("tie_word_embeddings"),
        attention_bias="attention_bias" in family.defaults and fields.flag("attention_bias"),
        mlp_bias="mlp_bias" in family.defaults and fields.flag("mlp_bias"),
        embedding_scale=math.sqrt(width) if family.scaled_embedding else optional("embedding_multiplier") or 1,
        residual_scale=optional("residual_multiplier") or 1,
        attention_scale=optional("attention_multiplier") or (optional("query_pre_attn_scalar") or head_width) ** -0.5,
        logits_divisor=optional("logits_scaling") or 1,
        logits_cap=optional("final_logit_softcapping"),
        attention_cap=optional("attn_logit_softcapping"),
        float_type=_float_type(fields),
    )
    fields.check_all_read(HARMLESS.union(family.harmless), {**NEUTRAL, **family.neutral})
    return decoder


def _float_type(fields: Fields) -> str | None:
    types = {name: fields.get(name) for name in ("dtype", "torch_dtype")}
    for name, value in types.items():
        if not isinstance(value, str | None):
            raise fields.wrong(name, "the name of a float type")
    return next((str(value) for value in types.values() if value in FLOAT_TYPES), None)


def _blocks(fields: Fields, family: Family, head_width: int) -> tuple[Block, ...]:
    count = fields.size("num_hidden_layers", most=_MOST_LAYERS)
    turned = _turned(fields, family, count)
    windows, experts = _windows(fields, family, turned), _experts(fields, family, count)
    full, sliding = _rotaries(fields, family, head_width)
    return tuple(
        Block(window, (sliding if window else full) if turns else None, mixture)
        for window, turns, mixture in zip(windows, turned, experts, strict=True)
    )


def _turned(fields: Fields, family: Family, count: int) -> list[bool]:
    if "no_rope_layer_interval" not in family.defaults:
        return [True] * count
    interval = fields.size("no_rope_layer_interval")
    # Despite its name, this lists 1 for a layer that has a rotary embedding.
    return list(map(bool, fields.items("no_rope_layers", count) or (n % interval for n in range(1, count + 1))))


def _windows(fields: Fields, family: Family, turned: list[bool]) -> list[int | None]:
    count, size = len(turned), None
    if family.window is not Window.NONE:
        is_on = "use_sliding_window" not in family.defaults or fields.flag("use_sliding_window")
        size = fields.size("sliding_window") if fields.get("sliding_window") is not None and is_on else None
    match family.window:
        case Window.NONE | Window.ALL | Window.LISTED:
            slides = [True] * count
        case Window.LATER:
            slides = [index >= fields.size("max_window_layers", least=0) for index in range(count)]
        case Window.WITHOUT_ROTARY:
            slides = [not turns for turns in turned]
        case Window.BETWEEN:
            period = fields.size("sliding_window_pattern") if "sliding_window_pattern" in family.defaults else 2
            slides = [number % period > 0 for number in range(1, count + 1)]
            size = fields.size("sliding_window")
    kinds = [_SLIDING if size and each else _FULL for each in slides]
    if (listed := fields.items("layer_types", count)) not in (None, kinds):
        assert listed is not None
        allowed = (_FULL, _SLIDING) if size else (_FULL,)
        if family.window in (Window.NONE, Window.ALL) or any(kind not in allowed for kind in listed):
            raise fields.unknown("layer_types")
        kinds = listed
    return [size if kind == _SLIDING else None for kind in kinds]


def _experts(fields: Fields, family: Family, count: int) -> list[Experts | None]:
    if family.experts is None:
        return [None] * count
    total = fields.size("num_local_experts", fields.size("num_experts", least=0), least=0, most=_MOST_EXPERTS)
    if total < 2:
        raise NotUnderstood("it has fewer than two experts")
    experts = Experts(
        total,
        fields.size("num_experts_per_tok", most=total),
        fields.size("moe_intermediate_size" if "moe_intermediate_size" in family.defaults else "intermediate_size"),
        "norm_topk_prob" not in family.defaults or fields.flag("norm_topk_prob"),
    )
    if "decoder_sparse_step" not in family.defaults:
        return [experts] * count
    step, dense = fields.size("decoder_sparse_step"), fields.items("mlp_only_layers") or []
    return [None if index in dense or (index + 1) % step else experts for index in range(count)]


def _rotaries(fields: Fields, family: Family, head_width: int) -> tuple[Rotary, Rotary]:
    """Of the layers that see the whole text, and of those with a window. Both spellings of transformers are read."""
    length = fields.size("max_position_embeddings", most=1 << 40)
    newer, older = fields.object("rope_parameters"), fields.object("rope_scaling")

    def rotary(parameters: Mapping[str, Any], base_field: str) -> Rotary:
        given = {"rope_theta": fields.get(base_field), **parameters}
        if (trained := fields.get("original_max_position_embeddings")) is not None:
            given["original_max_position_embeddings"] = trained
        if "partial_rotary_factor" in family.defaults:
            given.setdefault("partial_rotary_factor", fields.get("partial_rotary_factor"))
        elif given.get("partial_rotary_factor") not in (None, 1):
            raise NotUnderstood("its rotary embedding turns only part of each head")
        return rotary_of(given, head_width, length, family.rope_aliases)

    if "rope_local_base_freq" not in family.defaults:
        return (rotary(older or newer, "rope_theta"),) * 2
    by_kind = Fields(newer, within="rope_parameters.")
    full, sliding = by_kind.object(_FULL) | older, by_kind.object(_SLIDING)
    by_kind.check_all_read()
    return rotary(full, "rope_theta"), replace(rotary(sliding, "rope_local_base_freq"), is_local=True)
