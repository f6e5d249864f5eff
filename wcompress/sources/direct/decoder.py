"""One decoder: what a config and its family's record say together."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...primitives.arrays import FLOAT_TYPES
from ..checkpoint.tensors import NotUnderstood
from .families import COMMON, FAMILIES
from .fields import Fields
from .inert import HARMLESS, NEUTRAL
from .layers import ACTIVATIONS
from .parts import Part, PartReader, Shapes

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
_TASKS = (None, "auto", "text-generation-with-past")
_MOST_LAYERS = 512


class Decoder:
    def __init__(self, config: Mapping[str, Any]) -> None:
        kind = config.get("model_type")
        if not isinstance(kind, str) or kind not in FAMILIES:
            raise NotUnderstood(f"its type is {kind}" if kind else "its config names no model_type")
        self.family = family = FAMILIES[kind]
        fields = Fields(config, COMMON | dict(family.defaults))
        if fields.get("architectures") not in (None, [], [family.architecture]):
            raise fields.unknown("architectures")
        activation_field = "hidden_activation" if fields.has("hidden_activation") else "hidden_act"
        self.activation = fields.get(activation_field)
        if self.activation not in ACTIVATIONS:
            raise fields.unknown(activation_field)
        self.width = fields.size("hidden_size")
        self.depth = fields.size("num_hidden_layers", most=_MOST_LAYERS)
        self.mixers = _parts(fields, family.mixers, self.depth)
        self.feed_forwards = _parts(fields, family.feed_forwards, self.depth)
        self.vocabulary = fields.size("vocab_size")
        self.epsilon = fields.number("rms_norm_eps")
        self.tied = fields.flag("tie_word_embeddings")
        multiplier = fields.optional_number("embedding_multiplier") or 1
        self.embedding_scale = math.sqrt(self.width) if family.scaled_embedding else multiplier
        self.residual_scale = fields.optional_number("residual_multiplier") or 1
        self.logits_divisor = fields.optional_number("logits_scaling") or 1
        self.logits_cap = fields.optional_number("final_logit_softcapping")
        self.float_type = _float_type(fields)
        fields.check_all_read({"model_type", *HARMLESS, *family.harmless}, {**NEUTRAL, **family.neutral})

    def shapes(self) -> Shapes:
        more = ("pre_feedforward", "post_feedforward") if self.family.output_norms else ()
        norms = [(f"{name}_layernorm.weight", (self.width,)) for name in ("input", "post_attention", *more)]
        yield EMBEDDING, (self.vocabulary, self.width)
        for index in range(self.depth):
            for name, shape in (*self.mixers[index].shapes(), *self.feed_forwards[index].shapes(), *norms):
                yield f"model.layers.{index}.{name}", shape
        yield "model.norm.weight", (self.width,)
        if not self.tied:
            yield HEAD, (self.vocabulary, self.width)


def check_config(config: Mapping[str, Any], task: str | None) -> None:
    """Raises `NotUnderstood` if the config alone shows that the model must go to optimum."""
    if task not in _TASKS:
        raise NotUnderstood(f"the task is {task}")
    Decoder(config)


def _parts(fields: Fields, readers: Sequence[PartReader], depth: int) -> dict[int, Part]:
    parts: dict[int, Part] = {}
    for read in readers:
        part = read(fields, [index for index in range(depth) if index not in parts])
        parts |= dict.fromkeys(part.blocks, part)
    return parts


def _float_type(fields: Fields) -> str | None:
    types = {name: fields.get(name) for name in ("dtype", "torch_dtype")}
    for name, value in types.items():
        if not isinstance(value, str | None):
            raise fields.wrong(name, "the name of a float type")
    return next((str(value) for value in types.values() if value in FLOAT_TYPES), None)
