"""Whisper (Radford et al., 2023): an encoder of sound, and a decoder that attends to what it gives."""

from collections.abc import Mapping
from typing import Any

import openvino.opset13 as opset

from ..decoders.masks import Masks
from ..decoders.parts import Context, variable_of
from ..fields import MOST_LAYERS, Fields
from ..heads import attention, heads_of, joined
from ..layers import Layers
from ..ledger import Ledger
from ..model import Graph, graph_of
from ..nodes import GELU, Port, Scope, f32, given, width_of

_EPSILON = 1e-5
_STATE = "past_key_values.{block}.decoder.{kind}present.{block}.decoder.{kind}"
_DEFAULTS = {
    "vocab_size": 51865,
    "num_mel_bins": 80,
    "d_model": 384,
    **{f"{side}_layers": 4 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 6 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 1536 for side in ("encoder", "decoder")},
    "activation_function": GELU,
    "max_source_positions": 1500,
    "max_target_positions": 448,
    "tie_word_embeddings": True,
}
_HARMLESS = (
    *("dropout", "activation_dropout", "encoder_layerdrop", "decoder_layerdrop", "init_std", "apply_spec_augment"),
    *(f"mask_{axis}_{name}" for axis in ("time", "feature") for name in ("prob", "length", "min_masks")),
    *("num_hidden_layers", "is_encoder_decoder", "forced_decoder_ids", "median_filter_width"),
    *("classifier_proj_size", "use_weighted_layer_sum"),
)


class Whisper:
    architecture = "WhisperForConditionalGeneration"

    def __init__(self, config: Mapping[str, Any], task: str | None) -> None:
        fields, sides = Fields(config, _DEFAULTS), ("encoder", "decoder")
        fields.architecture({"automatic-speech-recognition-with-past": self.architecture}, task)
        self._width, self._vocabulary = fields.size("d_model"), fields.size("vocab_size")
        self._depths = {side: fields.size(f"{side}_layers", most=MOST_LAYERS) for side in sides}
        self._heads = {side: fields.heads(f"{side}_attention_heads", self._width) for side in sides}
        self._inner = {side: fields.size(f"{side}_ffn_dim") for side in sides}
        self._frames, self._positions = fields.size("max_source_positions"), fields.size("max_target_positions")
        self._bins, self._activation = fields.size("num_mel_bins"), fields.activation("activation_function")
        self._tied = fields.flag("tie_word_embeddings")
        fields.check_config_read(_HARMLESS, {"scale_embedding": False})

    def graphs(self, ledger: Ledger, float_type: str) -> dict[str, Graph]:
        if self._tied:
            ledger.tie("proj_out.weight", "model.decoder.embed_tokens.weight")
        return {
            "encoder": self._encoder(Layers(ledger, float_type, {"": "model.encoder."}, _EPSILON)),
            "decoder": self._decoder(Layers(ledger, float_type, {}, _EPSILON)),
        }

    def _encoder(self, layers: Layers) -> Graph:
        root, width = Scope(), self._width
        channels = features = given("input_features", [-1, self._bins, 2 * self._frames], "f32")
        for name, inputs, stride in (("conv1", self._bins, 1), ("conv2", width, 2)):
            channels = layers.convolution(root / name, channels, (width, inputs, 3), strides=[stride], padding=1)
            channels = root.activation(channels, GELU)
        places = f32(layers.values(root / "embed_positions", "weight", self._frames, width), 3)
        stream = root.add(root.transpose(channels, 0, 2, 1), places)
        for index in range(self._depths["encoder"]):
            block = root / "layers" / index
            scope, source = block / "self_attn", layers.layer_norm(block / "self_attn_layer_norm", stream)
            key, value = self._keys_and_values(layers, scope, source, "encoder")
            stream = block.add(stream, self._attended(layers, scope, source, key, value, f32(0)))
            stream = self._fed_forward(layers, block, stream, "encoder")
        states = layers.layer_norm(root / "layer_norm", stream)
        return graph_of(layers, {"input_features": features}, {"last_hidden_state": states})

    def _decoder(self, layers: Layers) -> Graph:
        width, heads = self._width, self._heads["decoder"]
        tokens, encoded = given("input_ids", [-1, -1]), given("encoder_hidden_states", [-1, -1, width], "f32")
        context = Context(layers, "model.decoder", {"input_ids": tokens, "encoder_hidden_states": encoded}, _STATE)
        body, blocks = context.model, range(self._depths["decoder"])
        caches = [
            [context.read_state(at, kind, [heads, -1, width // heads]) for kind in ("key", "value")] for at in blocks
        ]
        masks = Masks(body, None, body.shape_of(tokens), body.pick(body.shape_of(caches[0][0][1]), 2))
        words, table = layers.embedding(body / "embed_tokens", tokens, (self._vocabulary, width))
        places, _ = layers.embedding(
            body / "embed_positions", body.unsqueeze(masks.places, 0), (self._positions, width)
        )
        stream = body.add(words, places)
        for index, cache in enumerate(caches):
            block = body / "layers" / index
            scope, source = block / "self_attn", layers.layer_norm(block / "self_attn_layer_norm", stream)
            held = self._keys_and_values(layers, scope, source, "decoder")
            for place, (variable, past) in enumerate(cache):
                held[place] = scope.concat([past, held[place]], -2)
                context.write_state(variable, held[place])
            stream = block.add(stream, self._attended(layers, scope, source, held[0], held[1], masks.of(None)))
            scope, source = block / "encoder_attn", layers.layer_norm(block / "encoder_attn_layer_norm", stream)
            key, value = (_kept(context, each) for each in self._keys_and_values(layers, scope, encoded, "decoder"))
            stream = block.add(stream, self._attended(layers, scope, source, key, value, f32(0)))
            stream = self._fed_forward(layers, block, stream, "decoder")
        head, states = context.root / "proj_out", layers.layer_norm(body / "layer_norm", stream)
        logits = layers.product(head, states, table) if self._tied else layers.linear(head, states, self._vocabulary)
        return graph_of(layers, context.inputs, {"logits": logits}, context.sinks)

    def _keys_and_values(self, layers: Layers, scope: Scope, source: Port, side: str) -> list[Port]:
        projected = (layers.linear(scope / f"{name}_proj", source, self._width, bias=name == "v") for name in "kv")
        return [heads_of(scope, each, self._heads[side]) for each in projected]

    def _attended(self, layers: Layers, scope: Scope, source: Port, key: Port, value: Port, mask: Port) -> Port:
        heads = width_of(key, 1)
        query = layers.linear(scope / "q_proj", source, self._width, bias=True)
        query = heads_of(scope, scope.scaled(query, (self._width // heads) ** -0.5), heads)
        mixed = joined(scope, attention(scope, query, key, value, mask, f32(1)), self._width)
        return layers.linear(scope / "out_proj", mixed, self._width, bias=True)

    def _fed_forward(self, layers: Layers, block: Scope, stream: Port, side: str) -> Port:
        source = layers.layer_norm(block / "final_layer_norm", stream)
        hidden = block.activation(layers.linear(block / "fc1", source, self._inner[side], bias=True), self._activation)
        return block.add(stream, layers.linear(block / "fc2", hidden, self._width, bias=True))


def _kept(context: Context, heads: Port) -> Port:
    """As a state, which the runtime computes on the first call for a clip, and then only reads."""
    variable = variable_of(f"encoded.{len(context.sinks)}", heads.get_partial_shape())
    kept: Port = opset.read_value(heads, variable).output(0)
    context.write_state(variable, kept)
    return kept
