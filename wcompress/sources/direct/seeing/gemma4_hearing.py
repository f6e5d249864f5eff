"""Gemma 4's audio tower, a Conformer (Gulati et al., 2020) whose frames attend to the few before them."""

import math
from functools import partial

import numpy as np

from ..fields import MOST_LAYERS, Fields
from ..heads import heads_of, joined
from ..layers import Layers
from ..ledger import Ledger
from ..model import Graph, graph_of
from ..nodes import END, HIDDEN, Port, Scope, f32, given, i64, width_of
from .gemma4_layers import as_embeddings, clipped_linear

_DEFAULTS = {
    "hidden_size": 1024,
    "num_hidden_layers": 12,
    "num_attention_heads": 8,
    "hidden_act": "silu",
    "subsampling_conv_channels": [128, 32],
    "conv_kernel_size": 5,
    "residual_weight": 0.5,
    "attention_chunk_size": 12,
    "attention_context_left": 13,
    "attention_logit_cap": 50.0,
    "use_clipped_linears": True,
    "output_proj_dims": 1536,
}
_NEUTRAL = {
    "attention_context_right": 0,
    "attention_invalid_logits_value": -1e9,
    "gradient_clipping": 1e10,
    "rms_norm_eps": 1e-6,
}


class Hearing:
    def __init__(self, top: Fields, text_width: int) -> None:
        fields = top.part("audio_config", _DEFAULTS)
        self._depth, self._width = fields.size("num_hidden_layers", most=MOST_LAYERS), fields.size("hidden_size")
        self._heads, self._activation = (
            fields.heads("num_attention_heads", self._width),
            fields.activation("hidden_act"),
        )
        self._channels = tuple(map(int, fields.numbers("subsampling_conv_channels", 2)))
        self._kernel, self._span = (
            fields.size("conv_kernel_size", most=64),
            fields.size("attention_chunk_size", most=512),
        )
        if fields.size("attention_context_left") != self._span + 1:  # only then is its bias one of distances
            raise fields.unknown("attention_context_left")
        self._share, self._cap = fields.number("residual_weight"), fields.number("attention_logit_cap")
        self._clips = fields.flag("use_clipped_linears")
        self._outputs, self._text_width = fields.size("output_proj_dims"), text_width
        fields.check_config_read(neutral=_NEUTRAL)

    def graph(self, ledger: Ledger, float_type: str) -> Graph:
        layers, root = Layers(ledger, float_type, {"": "model."}, _NEUTRAL["rms_norm_eps"]), Scope()
        features = given("input_features", [-1, -1, self._channels[0]], "f32")
        inputs = {"input_features": features, "input_features_mask": given("input_features_mask", [-1, -1], "boolean")}
        tower = root / "audio_tower"
        stream, is_present = self._subsampled(layers, tower / "subsample_conv_projection", *inputs.values())
        frames = tower.unsqueeze(tower.range(i64(0), tower.pick(tower.shape_of(is_present), 1)), 1)
        before = tower.add(frames, i64([-np.arange(self._span)]))
        places = tower("clamp", "Maximum", before, i64(0))
        is_heard = tower("index", "Gather", is_present, places, i64(1))
        is_heard = tower("__and__", "LogicalAnd", is_heard, tower("ge", "GreaterEqual", before, i64(0)))
        for index in range(self._depth):
            stream = self._block(layers, tower / "layers" / index, stream, places, tower.unsqueeze(is_heard, 1, 3))
        states = layers.linear(tower / "output_proj", stream, self._outputs, bias=True)
        tokens = as_embeddings(layers, root / "embed_audio", states, self._text_width)
        return graph_of(layers, inputs, {"last_hidden_state": tokens, "attention_mask": is_present})

    def _subsampled(self, layers: Layers, outer: Scope, features: Port, is_present: Port) -> tuple[Port, Port]:
        """To a quarter of the frames."""
        grid = outer.unsqueeze(features, 3)
        for index, channels in enumerate(self._channels):
            scope, kernel = outer / f"layer{index}", (channels, width_of(grid), 3, 3)
            grid = scope.transpose(
                scope.multiply(grid, scope.unsqueeze(scope.convert(is_present, "f32"), 2, 3)), 0, 3, 1, 2
            )
            grid = layers.convolution(scope / "conv", grid, kernel, strides=[2, 2], padding=1, bias=False)
            grid = scope(
                "relu", "Relu", layers.layer_norm(scope / "norm", scope.transpose(grid, 0, 2, 3, 1), bias=False)
            )
            is_present = scope("slice", "Slice", is_present, i64([0]), i64([END]), i64([2]), i64([1]))
        frames = outer.reshape(grid, [0, 0, self._channels[0] // 4 * self._channels[1]])
        return layers.linear(outer / "input_proj_linear", frames, self._width), is_present

    def _block(self, layers: Layers, block: Scope, stream: Port, places: Port, is_heard: Port) -> Port:
        stream = self._fed_forward(layers, block / "feed_forward1", stream)
        source = layers.norm(block / "norm_pre_attn", stream)
        update = self._attention(layers, block / "self_attn", source, places, is_heard)
        stream = block.add(stream, layers.norm(block / "norm_post_attn", update))
        stream = self._convolved(layers, block / "lconv1d", stream)
        return layers.norm(block / "norm_out", self._fed_forward(layers, block / "feed_forward2", stream))

    def _fed_forward(self, layers: Layers, scope: Scope, stream: Port) -> Port:
        linear = partial(clipped_linear, layers, clips=self._clips)
        hidden = linear(scope / "ffw_layer_1", layers.norm(scope / "pre_layer_norm", stream), 4 * self._width)
        update = linear(scope / "ffw_layer_2", scope.activation(hidden, self._activation), self._width)
        return scope.add(stream, scope.scaled(layers.norm(scope / "post_layer_norm", update), self._share))

    def _convolved(self, layers: Layers, scope: Scope, stream: Port) -> Port:
        linear = partial(clipped_linear, layers, clips=self._clips)
        both = linear(scope / "linear_start", layers.norm(scope / "pre_layer_norm", stream), 2 * self._width)
        values, gate = scope.split(both, [self._width] * 2)
        channels = scope.transpose(scope.multiply(values, scope.sigmoid(gate)), 0, 2, 1)
        padded = scope(
            "pad", "Pad", channels, i64([0, 0, self._kernel - 1]), i64([0, 0, 0]), f32(0), pad_mode="constant"
        )
        channels = layers.depthwise(scope / "depthwise_conv1d", padded, self._width, self._kernel, bias=False)
        hidden = scope.activation(
            layers.norm(scope / "conv_norm", scope.transpose(channels, 0, 2, 1)), self._activation
        )
        return scope.add(stream, linear(scope / "linear_end", hidden, self._width))

    def _attention(self, layers: Layers, scope: Scope, source: Port, places: Port, is_heard: Port) -> Port:
        """`places` are those of each frame's keys, nearest first."""
        linear, width = partial(clipped_linear, layers, clips=self._clips), self._width // self._heads
        query, key, value = (
            heads_of(scope, linear(scope / f"{n}_proj", source, self._width), self._heads) for n in "qkv"
        )
        query = scope.scaled(
            query, np.logaddexp(layers.values(scope, "per_dim_scale", width), 0) / width**0.5 / math.log(2)
        )
        key = scope.scaled(key, math.log2(1 + math.e))
        key, value = (scope("unfold", "Gather", each, places, i64(2)) for each in (key, value))
        key = scope.add(key, f32(self._by_distance(layers, scope)))
        scores = scope("matmul", "MatMul", scope.unsqueeze(query, 3), key, transpose_a=False, transpose_b=True)
        scores = scope("masked_fill", "Select", is_heard, scope.capped(scores, self._cap), f32(HIDDEN))
        shares = scope("softmax", "Softmax", scores, axis=-1)
        mixed = scope("matmul", "MatMul", shares, value, transpose_a=False, transpose_b=False)
        return linear(
            scope / "post", joined(scope, scope("squeeze", "Squeeze", mixed, i64(3)), self._width), self._width
        )

    def _by_distance(self, layers: Layers, scope: Scope) -> np.ndarray:
        """What is added to a key that lies so far back, as [1, heads, 1, distances, width]."""
        angles = np.outer(np.arange(self._span), 1e4 ** -np.linspace(0, 1, self._width // 2))
        matrix = layers.values(scope / "relative_k_proj", "weight", self._width, self._width)
        keys = np.concatenate([np.sin(angles), np.cos(angles)], 1) @ matrix.T
        return np.ascontiguousarray(keys.reshape(1, self._span, 1, self._heads, -1).swapaxes(1, 3))
