"""Gemma 3, which sees through SigLIP's tower (Zhai et al., 2023)."""

import math
from collections.abc import Mapping
from typing import Any

from ..fields import MOST_LAYERS
from ..heads import attention, heads_of, joined
from ..layers import Layers
from ..ledger import Ledger
from ..model import Graph, graph_of
from ..nodes import Port, Scope, given, i64
from .language import Language

_TOKENS = tuple(f"{name}_token_{kind}" for name in ("boi", "eoi", "image") for kind in ("index", "id"))
_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "num_channels": 3,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}


class Gemma3:
    architecture = "Gemma3ForConditionalGeneration"

    def __init__(self, config: Mapping[str, Any], task: str | None) -> None:
        self._language = Language(config, task, self.architecture)
        top = self._language.top
        fields = top.part("vision_config", _DEFAULTS)
        self._depth = fields.size("num_hidden_layers", most=MOST_LAYERS)
        self._width, self._inner = fields.size("hidden_size"), fields.size("intermediate_size")
        self._heads = fields.heads("num_attention_heads", self._width)
        self._activation, self._epsilon = fields.activation("hidden_act"), fields.number("layer_norm_eps")
        self._channels, self._patch = fields.size("num_channels"), fields.size("patch_size")
        self._side = fields.size("image_size", least=self._patch) // self._patch
        self._pooled = self._side // math.isqrt(top.size("mm_tokens_per_image", 256, most=self._side**2))
        fields.check_config_read(["vision_use_head"])
        top.check_config_read(_TOKENS)

    def graphs(self, ledger: Ledger, float_type: str) -> dict[str, Graph]:
        ledger.pass_over(r"model\.vision_tower\.head\..+")  # SigLIP's own pooling
        context = self._language.context(ledger, float_type, {"token_type_ids": given("token_type_ids", [-1, -1])})
        context.pictures_in_full = True
        return {
            "text_embeddings": self._language.embeddings(ledger, float_type),
            "language": self._language.blocks(context),
            "vision_embeddings": self._tower(
                Layers(ledger, float_type, {"model.": ""}, self._epsilon, offset_gains=True)
            ),
        }

    def _tower(self, layers: Layers) -> Graph:
        outer, pixels = Scope("model.model"), given("pixel_values", [-1, self._channels, -1, -1], "f32")
        tower = outer / "vision_tower"
        scope, kernel = tower / "embeddings", (self._width, self._channels, self._patch, self._patch)
        patches = layers.convolution(scope / "patch_embedding", pixels, kernel, strides=kernel[2:])
        count = self._side**2
        places, _ = layers.embedding(scope / "position_embedding", i64([range(count)]), (count, self._width))
        stream = scope.add(scope.transpose(scope.reshape(patches, [0, 0, -1]), 0, 2, 1), places)
        for index in range(self._depth):
            stream = self._block(layers, tower / "encoder" / "layers" / index, stream)
        states = layers.layer_norm(tower / "post_layernorm", stream)
        tokens = self._projected(layers, outer / "multi_modal_projector", states)
        return graph_of(layers, {"pixel_values": pixels}, {"last_hidden_state": tokens})

    def _block(self, layers: Layers, block: Scope, stream: Port) -> Port:
        scope, source = block / "self_attn", layers.layer_norm(block / "layer_norm1", stream)
        projected = (layers.linear(scope / f"{name}_proj", source, self._width, bias=True) for name in "qkv")
        mixed = attention(scope, *(heads_of(scope, each, self._heads) for each in projected))
        update = layers.linear(scope / "out_proj", joined(scope, mixed, self._width), self._width, bias=True)
        stream = block.add(stream, update)
        scope, source = block / "mlp", layers.layer_norm(block / "layer_norm2", stream)
        hidden = scope.activation(layers.linear(scope / "fc1", source, self._inner, bias=True), self._activation)
        return block.add(stream, layers.linear(scope / "fc2", hidden, self._width, bias=True))

    def _projected(self, layers: Layers, scope: Scope, states: Port) -> Port:
        grid = scope.reshape(scope.transpose(states, 0, 2, 1), [0, 0, self._side, self._side])
        window = {"kernel": [self._pooled] * 2, "strides": [self._pooled] * 2, "pads_begin": [0, 0], "pads_end": [0, 0]}
        pooled = scope("avg_pool2d", "AvgPool", grid, **window, **{"exclude-pad": True})
        tokens = scope.transpose(scope.reshape(pooled, [0, 0, -1]), 0, 2, 1)
        shape = self._width, self._language.decoder.width
        matrix = layers.weight(scope, "matmul", shape, "mm_input_projection_weight")
        tokens = layers.norm(scope / "mm_soft_emb_norm", tokens)
        return scope("matmul", "MatMul", tokens, matrix, transpose_a=False, transpose_b=False)
