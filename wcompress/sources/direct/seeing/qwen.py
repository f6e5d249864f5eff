"""Qwen3-VL and Qwen3.5, whose pictures' tokens have a row and a column for their positions."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ..decoders.parts import Context
from ..fields import Fields
from ..ledger import Ledger
from ..model import Graph, graph_of
from ..nodes import Port, given, i64
from .language import Language
from .qwen_tower import QwenTower

QWENS = {"qwen3_vl": "Qwen3VL", "qwen3_5": "Qwen3_5", "qwen3_5_moe": "Qwen3_5Moe"}
_TOKENS = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")
_OF_A_DRAFT = "past_key_values.{block}.{kind}present_key_values.{block}.{kind}"


class Qwen:
    def __init__(self, config: Mapping[str, Any], task: str | None) -> None:
        self.architecture = f"{QWENS[config['model_type']]}ForConditionalGeneration"
        self._language = language = Language(config, task, self.architecture)
        self._is_hybrid = language.decoder.family.is_hybrid
        self._tower = QwenTower(language.top, language.decoder.width, has_deepstack=not self._is_hybrid)
        if language.decoder.drafts > 1:
            raise language.fields.unknown("mtp_num_hidden_layers")
        language.top.check_config_read(_TOKENS, {"language_model_only": False, "hidden_size": language.decoder.width})

    def graphs(self, ledger: Ledger, float_type: str) -> dict[str, Graph]:
        language, width = self._language, self._language.decoder.width
        graphs = self._tower.graphs(ledger, float_type) | {"text_embeddings": language.embeddings(ledger, float_type)}
        if self._is_hybrid:  # a row of plain positions comes before those of the three axes
            graphs["language"] = language.blocks(language.context(ledger, float_type, {}, position_rows=4))
        else:
            more = {
                "visual_pos_masks": given("visual_pos_masks", [-1, -1], "boolean"),
                "deepstack_visual_embeds": given("deepstack_visual_embeds", [-1, -1, width], "f32"),
            }
            context = language.context(ledger, float_type, more, position_rows=3)
            graphs["language"] = language.blocks(context, partial(self._with_deepstack, context))
        if language.decoder.drafts and ledger.holds("mtp."):
            graphs["mtp"] = self._draft(ledger, float_type)
        elif language.decoder.drafts:
            ledger.notes.append(
                "Its config has a layer that predicts further tokens, which the checkpoint does not hold."
            )
        return graphs

    def _with_deepstack(self, context: Context, index: int, stream: Port) -> Port:
        """The first blocks each add one of the tower's earlier outputs to the pictures' tokens."""
        if index >= len(self._tower.deepstack):
            return stream
        scope = context.model
        places, is_seen = context.once(_places_in_pictures, context)
        rows = scope("index", "Gather", scope.pick(context.inputs["deepstack_visual_embeds"], index), places, i64(0))
        return scope.add(stream, scope.reshape(scope.multiply(rows, is_seen), context.stream_shape, special_zero=False))

    def _draft(self, ledger: Ledger, float_type: str) -> Graph:
        """One more block, which predicts the token after the next. GenAI gives it the main model's head."""
        decoder = self._language.decoder
        fields = Fields(self._language.top.object("text_config") | {"layer_types": None}, decoder.family.fields)
        attention, feed_forward = decoder.family.mixers[-1](fields, [0]), decoder.feed_forwards[0]
        inputs = {name: given(name, [-1, -1, decoder.width], "f32") for name in ("hidden_states", "inputs_embeds")}
        inputs |= {name: given(name, [-1, -1]) for name in ("attention_mask", "position_ids")}
        context = Context(decoder.layers(ledger, float_type, {"": "mtp."}), "", inputs, _OF_A_DRAFT)
        layers, scope = context.layers, context.root
        embedded = layers.norm(scope / "pre_fc_norm_embedding", inputs["inputs_embeds"])
        hidden = layers.norm(scope / "pre_fc_norm_hidden", inputs["hidden_states"])
        stream = layers.linear(scope / "fc", scope.concat([embedded, hidden], -1), decoder.width)
        stream = decoder.block(context, 0, stream, attention, feed_forward)
        return graph_of(
            layers, context.inputs, {"last_hidden_state": layers.norm(scope / "norm", stream)}, context.sinks
        )


def _places_in_pictures(context: Context) -> tuple[Port, Port]:
    """For each token, its place among those of pictures, and a column of ones for those."""
    scope = context.model
    is_seen = scope.reshape(context.inputs["visual_pos_masks"], [-1], special_zero=False)
    counts = scope("cumsum", "CumSum", scope.convert(is_seen, "i64"), i64(0))
    places = scope("clamp", "Maximum", scope.add(counts, i64([-1])), i64([0]))
    return places, scope.unsqueeze(scope.convert(is_seen, "f32"), 1)
