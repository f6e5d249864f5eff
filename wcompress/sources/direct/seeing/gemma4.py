"""Gemma 4, with a tower for pictures and, in its small sizes, one for sound."""

from collections.abc import Mapping
from typing import Any

from ..decoders.gemma4 import PerLayerInputs
from ..layers import Layers
from ..ledger import Ledger
from ..model import Graph, graph_of
from ..nodes import Scope, given, i64
from .gemma4_hearing import Hearing
from .gemma4_sight import Sight
from .language import STORED, Language

_PLACEHOLDERS = {"image_token_id": 258880, "audio_token_id": 258881, "video_token_id": 258884}
_HARMLESS = ("boi_token_id", "eoi_token_id", "boa_token_id", "eoa_token_id", "eoa_token_index")


class Gemma4:
    architecture = "Gemma4ForConditionalGeneration"

    def __init__(self, config: Mapping[str, Any], task: str | None) -> None:
        self._language = language = Language(config, task, self.architecture)
        top, decoder = language.top, language.decoder
        if top.get("vision_config") is None:
            raise top.unknown("vision_config")
        self._sight = Sight(top, decoder.width)
        self._hearing = Hearing(top, decoder.width) if top.get("audio_config") is not None else None
        self._per_layer = PerLayerInputs(language.fields, range(decoder.depth))
        self._placeholders = [top.size(name, usual, least=0) for name, usual in _PLACEHOLDERS.items()]
        self._padding = language.fields.size("pad_token_id", 0, least=0)
        top.check_config_read([*_HARMLESS, "vision_soft_tokens_per_image"])

    def graphs(self, ledger: Ledger, float_type: str) -> dict[str, Graph]:
        language = self._language
        more = {"per_layer_inputs": given("per_layer_inputs", [-1, -1, -1, self._per_layer.width], "f32")}
        if language.fields.get("use_bidirectional_attention"):
            more["token_type_ids"] = given("token_type_ids", [-1, -1])
        graphs = {
            "text_embeddings": language.embeddings(ledger, float_type, f"model.{STORED}embed_tokens"),
            "text_embeddings_per_layer": self._for_each_layer(Layers(ledger, float_type, {"language_model.": STORED})),
            "language": language.blocks(language.context(ledger, float_type, more)),
            "vision_embeddings": self._sight.graph(ledger, float_type),
        }
        return graphs | ({"audio_embeddings": self._hearing.graph(ledger, float_type)} if self._hearing else {})

    def _for_each_layer(self, layers: Layers) -> Graph:
        """The tokens that stand for pictures and sound count as padding. GenAI wants this part even if it is empty."""
        scope, tokens = Scope("language_model"), given("input_ids", [-1, -1])
        if self._per_layer.width:
            matches = scope("eq", "Equal", scope.unsqueeze(tokens, 2), i64(self._placeholders))
            is_placeholder = scope("any", "ReduceLogicalOr", matches, i64([2]), keep_dims=False)
            words = scope("where", "Select", is_placeholder, i64(self._padding), tokens)
            rows = self._per_layer.looked_up(layers, scope, words)
        else:
            rows = scope.zeros(scope.concat([scope.shape_of(tokens), i64([self._language.decoder.depth, 0])], 0))
        return graph_of(layers, {"input_ids": tokens}, {"text_embeds_per_layer": rows})
