"""One decoder: what a config and its family's record say together, and the nodes of its blocks."""

import json
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import openvino as ov

from ..fields import MOST_LAYERS, Fields
from ..layers import Layers
from ..ledger import Ledger
from ..nodes import Port, Scope, f32
from .families import Family
from .parts import Context, Part, PartReader

HEAD = "lm_head"


class Decoder:
    def __init__(self, family: Family, fields: Fields) -> None:
        self.family = family
        self.width = fields.size("hidden_size")
        self.depth = fields.size("num_hidden_layers", most=MOST_LAYERS)
        self.mixers = _parts(fields, family.mixers, self.depth)
        self.feed_forwards = _parts(fields, family.feed_forwards, self.depth)
        self.endings = _parts(fields, family.endings, self.depth)
        self.vocabulary = fields.size("vocab_size")
        self.epsilon = fields.number("norm_eps" if fields.has("norm_eps") else "rms_norm_eps")
        self.tied = fields.flag("tie_word_embeddings")
        if fields.has("tie_embedding"):
            self.tied = fields.flag("tie_embedding", self.tied)
        self.drafts = fields.size(family.draft_field, 0, least=0, most=MOST_LAYERS) if family.draft_field else 0
        self._embedding_scale = fields.optional_number("embedding_multiplier") or 1
        self._residual_scale = fields.optional_number("residual_multiplier") or 1
        self._logits_divisor = fields.optional_number("logits_scaling") or 1
        self._logits_cap = fields.optional_number("final_logit_softcapping")
        fields.check_config_read(family.harmless, family.neutral)

    def layers(self, ledger: Ledger, float_type: str, prefixes: Mapping[str, str]) -> Layers:
        return Layers(ledger, float_type, prefixes, self.epsilon, self.family.offset_gains)

    def embedded(self, layers: Layers, scope: Scope, tokens: Port) -> tuple[Port, Port]:
        """And the table."""
        shape, is_own = (self.vocabulary, self.width), self.family.embedding_module
        rows, table = layers.embedding(scope, tokens, shape, own_module=is_own)
        scale = math.sqrt(self.width) if self.family.scaled_embedding else self._embedding_scale
        if is_own:
            return scope.scaled(rows, np.array(scale).astype(layers.float_type)), table
        return rows if scale == 1 else scope.scaled(rows, scale), table

    def states(
        self, context: Context, stream: Port, after: Callable[[int, Port], Port] = lambda index, stream: stream
    ) -> list[Port]:
        """The stream after each block, and after the last norm too. `after` may change it behind a block."""
        states, context.embedded = [], stream
        for index in range(self.depth):
            stream = after(index, self.block(context, index, stream, self.mixers[index], self.feed_forwards[index]))
            states.append(stream)
        states[-1] = context.layers.norm(context.model / self.family.last_norm, stream)
        return states

    def block(self, context: Context, index: int, stream: Port, mixer: Part, feed_forward: Part) -> Port:
        scope = context.model / "layers" / index
        output_norms = self.family.output_norms or (None, None)
        for part, input_norm, output_norm in zip((mixer, feed_forward), self.family.norms, output_norms, strict=True):
            context.stream = stream
            source = context.layers.norm(scope / input_norm, stream)
            context.stream_shape = context.once(context.model.shape_of, source)
            update = part.output(context, scope, index, source)
            if output_norm:
                update = context.layers.norm(scope / output_norm, update)
            if self._residual_scale != 1:
                update = scope.scaled(update, self._residual_scale)
            stream = scope.add(stream, update)
        return self.endings[index].output(context, scope, index, stream) if self.endings else stream

    def logits(self, context: Context, head: Scope, states: Port, table: Port | None) -> Port:
        """`table` is the embedding's, if the head is tied to it."""
        layers, scope = context.layers, context.root
        logits = layers.product(head, states, table) if table else layers.linear(head, states, self.vocabulary)
        if self._logits_divisor != 1:
            logits = scope("div", "Divide", logits, f32(self._logits_divisor, 3))
        return scope.capped(logits, self._logits_cap) if self._logits_cap else logits

    def list_states(self, model: ov.Model, states: Sequence[Port]) -> None:
        """In rt_info, where DFlash drafts look for them."""
        if self.family.lists_hidden_states:
            places = [{"producer": state.get_node().get_friendly_name(), "output_index": 0} for state in states]
            listed = json.dumps({"layers": dict(enumerate(places))}, separators=(",", ":"))
            model.set_rt_info(listed, "hidden_states_decoder_layers")


def _parts(fields: Fields, readers: Sequence[PartReader], depth: int) -> dict[int, Part]:
    parts: dict[int, Part] = {}
    for read in readers:
        part = read(fields, [index for index in range(depth) if index not in parts])
        parts |= dict.fromkeys(part.blocks, part)
    return parts
