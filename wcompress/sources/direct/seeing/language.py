"""The decoder of a vision-language model, as two parts: its embedding, and its blocks with the head."""

from collections.abc import Callable, Mapping
from typing import Any

from ..decoders.decoder import HEAD, Decoder
from ..decoders.families import FAMILIES
from ..decoders.parts import BY_BLOCK, BY_KIND, Context
from ..fields import Fields
from ..ledger import Ledger
from ..model import Graph, graph_of
from ..nodes import Port, Scope, given

STORED = "model.language_model."
_TASK = "image-text-to-text"


class Language:
    def __init__(self, config: Mapping[str, Any], task: str | None, architecture: str) -> None:
        """`top` holds the config's outer fields, of which the caller reads the rest."""
        self.top = Fields(config)
        self.top.architecture({_TASK: architecture}, task and task.removesuffix("-with-past"))
        family = FAMILIES[f"{config['model_type']}_text"]
        self.fields = self.top.part("text_config", family.fields)
        self.fields.get("architectures")
        self.decoder = Decoder(family, self.fields)
        self._tied = self.top.flag("tie_word_embeddings", self.decoder.tied)

    def embeddings(self, ledger: Ledger, float_type: str, module: str = "") -> Graph:
        if self._tied:
            ledger.tie(f"{HEAD}.weight", f"{STORED}embed_tokens.weight")
        scope, tokens = Scope(module), given("input", [-1, -1])
        layers = self.decoder.layers(ledger, float_type, {f"{module}." if module else "": f"{STORED}embed_tokens."})
        return graph_of(layers, {"input": tokens}, {"inputs_embeds": self.decoder.embedded(layers, scope, tokens)[0]})

    def context(self, ledger: Ledger, float_type: str, more: Mapping[str, Port], position_rows: int = 0) -> Context:
        """For the blocks, which take `more` inputs than embeddings, their positions and a mask."""
        outer = "model." * self.decoder.family.is_hybrid  # optimum wraps these
        inputs = {
            "attention_mask": given("attention_mask", [-1, -1]),
            "position_ids": given("position_ids", [position_rows, -1, -1] if position_rows else [-1, -1]),
            "inputs_embeds": given("inputs_embeds", [-1, -1, self.decoder.width], "f32"),
        }
        layers = self.decoder.layers(ledger, float_type, {outer: ""})
        return Context(layers, outer + STORED.rstrip("."), inputs | dict(more), BY_KIND if outer else BY_BLOCK)

    def blocks(self, context: Context, after: Callable[[int, Port], Port] = lambda index, stream: stream) -> Graph:
        decoder, layers, table = self.decoder, context.layers, None
        states = decoder.states(context, context.inputs["inputs_embeds"], after)
        if self._tied:
            table = layers.weight(context.model / "embed_tokens", "linear", (decoder.vocabulary, decoder.width))
        head = context.root / ("model." * decoder.family.is_hybrid + HEAD)
        outputs = {"logits": decoder.logits(context, head, states[-1], table)}
        graph = graph_of(layers, context.inputs, outputs, context.sinks)
        decoder.list_states(graph.model, states)
        return graph
