"""The frequencies of rotary position embeddings, from a config's parameters.

The scalings are position interpolation (Chen et al., 2023), YaRN (Peng et al., 2023), Llama 3's (Meta, 2024) and
LongRoPE (Ding et al., 2024).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checkpoint.tensors import NotUnderstood
from ..fields import Fields
from .windows import FULL, SLIDING

Vector = NDArray[np.float32]
_TRAINED = "original_max_position_embeddings"


@dataclass(frozen=True, eq=False)
class LongRope:
    """The frequencies are 1 / (periods × factors), with the long factors once a text is past the trained length."""

    periods: Vector
    short_factors: Vector
    long_factors: Vector
    trained_length: int


@dataclass(frozen=True, eq=False)
class Rotary:
    width: int  # of the part of each head that turns
    frequencies: Vector | LongRope
    gain: float = 1.0  # of the cosines and sines
    is_local: bool = False  # the layers with a window have it to themselves
    sections: tuple[int, ...] = ()  # the frequencies of each axis, where a picture's tokens have several positions
    score_gain: float = 1.0  # of latent attention's scores


def rotary_blocks(fields: Fields, blocks: Sequence[int]) -> Sequence[int]:
    if fields.has("position_embedding_type"):
        if (kind := fields.get("position_embedding_type")) not in (None, "nope", "rope"):
            raise fields.unknown("position_embedding_type")
        return blocks if kind == "rope" else ()
    if not fields.has("no_rope_layer_interval"):
        return blocks
    interval = fields.size("no_rope_layer_interval")
    # Despite its name, this lists 1 for a layer that has a rotary embedding.
    listed = fields.items("no_rope_layers", fields.size("num_hidden_layers"))
    return [index for index in blocks if (listed[index] if listed else (index + 1) % interval)]


def rotaries_of(
    fields: Fields, head_width: int, aliases: Mapping[str, str] | None = None, sliding_width: int | None = None
) -> tuple[Rotary, Rotary]:
    """The embeddings of full and of sliding attention. Both spellings of transformers are read."""
    length = fields.size("max_position_embeddings", most=1 << 40)
    newer, older = fields.object("rope_parameters"), fields.object("rope_scaling")

    def rotary(parameters: Mapping[str, Any], base_field: str, width: int = head_width) -> Rotary:
        given = {"rope_theta": fields.get(base_field), **parameters}
        if (trained := fields.get(_TRAINED)) is not None:
            given[_TRAINED] = trained
        if fields.has("partial_rotary_factor"):
            given.setdefault("partial_rotary_factor", fields.get("partial_rotary_factor"))
        elif given.get("partial_rotary_factor") not in (None, 1) and given.get("rope_type") != "proportional":
            raise NotUnderstood("its rotary embedding turns only part of each head")
        own = {name: fields.get(name) for name in ("mrope_section", "mscale_all_dim") if fields.has(name)}
        return _rotary(Fields(given, own, "the rotary embedding's "), width, length, aliases or {})

    if not fields.has("rope_local_base_freq"):
        return (rotary(older or newer, "rope_theta"),) * 2
    by_kind = Fields(newer, within="rope_parameters.")
    full, sliding = by_kind.object(FULL) | older, by_kind.object(SLIDING)
    by_kind.check_all_read()
    return rotary(full, "rope_theta"), replace(
        rotary(sliding, "rope_local_base_freq", sliding_width or head_width), is_local=True
    )


def _rotary(fields: Fields, head_width: int, length: int, aliases: Mapping[str, str]) -> Rotary:
    legacy = fields.get("type")
    kind = str(fields.get("rope_type") or legacy or "default")
    width = int(head_width * fields.number("partial_rotary_factor", 1.0))
    if width % 2 or not 0 < width <= head_width:
        raise fields.wrong("partial_rotary_factor", f"a share that leaves an even part of a head of {head_width}")
    base = fields.number("rope_theta")
    trained = fields.size(_TRAINED, length, least=2, most=1 << 40)
    periods = _periods(base, width)
    match aliases.get(kind, kind):
        case "default":
            rotary = Rotary(width, np.reciprocal(periods))
        case "linear":
            rotary = Rotary(width, _linear(periods, fields.number("factor")))
        case "proportional":  # the whole head's frequencies, of which the lowest stand still
            frequencies = _linear(_periods(base, head_width), fields.number("factor", 1.0))
            frequencies[width // 2 :] = 0
            rotary = Rotary(head_width, frequencies)
        case "llama3":
            rotary = _llama3(fields, periods, trained)
        case "yarn":
            rotary = _yarn(fields, periods, trained, fields.number("factor", length / trained))
        case "longrope":
            rotary = _longrope(fields, periods, trained, fields.number("factor", length / trained))
        case _:
            raise fields.unknown("rope_type" if fields.get("rope_type") else "type")
    if fields.has("mrope_section"):
        if isinstance(rotary.frequencies, LongRope):
            raise fields.unknown("rope_type")
        rotary = replace(rotary, sections=tuple(map(int, fields.numbers("mrope_section", 3))))
    fields.check_all_read(neutral={"mrope_interleaved": True} if rotary.sections else None)
    return rotary


def _periods(base: float, width: int) -> Vector:
    """Each step is rounded to float32, as it was in training."""
    powers = np.arange(0, width, 2, dtype=np.float32) / width
    return np.asarray(base ** powers.astype(float), np.float32)


def _linear(periods: Vector, factor: float) -> Vector:
    return np.asarray(np.reciprocal(periods) / np.float32(factor), np.float32)


def _slowed(periods: Vector, factor: float, share: NDArray[Any]) -> Vector:
    """`share` is 0 for a frequency that stays, and 1 for one that is divided by the whole factor."""
    share = np.clip(share, 0, 1)
    return np.asarray((1 - share + share / factor) * np.reciprocal(periods), np.float32)


def _llama3(fields: Fields, periods: Vector, trained: int) -> Rotary:
    low, high = fields.number("low_freq_factor"), fields.number("high_freq_factor")
    if high <= low:
        raise fields.unknown("high_freq_factor")
    turns = trained / (2 * math.pi * periods.astype(float))
    return Rotary(2 * len(periods), _slowed(periods, fields.number("factor"), (high - turns) / (high - low)))


def _yarn(fields: Fields, periods: Vector, trained: int, factor: float) -> Rotary:
    width = 2 * len(periods)
    if (base := fields.number("rope_theta")) <= 1:
        raise fields.wrong("rope_theta", "above 1")
    turns = fields.number("beta_fast", 32), fields.number("beta_slow", 1)
    first, last = (len(periods) * math.log(trained / (2 * math.pi * count), base) for count in turns)
    if fields.flag("truncate", otherwise=True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    share = (np.arange(len(periods)) - first) / (last - first or 1e-3)
    usual = (1 + 0.1 * math.log(max(factor, 1))) * fields.number("attn_factor", 1.0)
    of_scores = 1.0
    if fields.has("mscale_all_dim"):  # DeepSeek gives the gain to whole scores, where only a part of each head turns
        own, whole = (fields.get(name) and fields.number(name) for name in ("mscale", "mscale_all_dim"))
        of_scores = 1 + 0.1 * (whole or 0) * math.log(max(factor, 1))
        usual = (1 + 0.1 * own * math.log(max(factor, 1))) / of_scores if own and whole else usual
    gain = fields.number("attention_factor", usual)
    return Rotary(width, _slowed(periods, factor, share), gain, score_gain=of_scores**2)


def _longrope(fields: Fields, periods: Vector, trained: int, factor: float) -> Rotary:
    short, long = (np.array(fields.numbers(f"{name}_factor", len(periods)), np.float32) for name in ("short", "long"))
    gain = fields.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1), trained)))
    return Rotary(2 * len(periods), LongRope(periods, short, long, trained), gain)
