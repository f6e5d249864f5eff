"""Gemma 4's vision tower. It takes a picture of any shape as patches, each with its column and row."""

from functools import partial

import numpy as np

from ..fields import MOST_LAYERS, Fields
from ..heads import attention, by_head, joined, key_mask, rotated
from ..layers import Layers
from ..ledger import Ledger
from ..model import Graph, graph_of
from ..nodes import Port, Scope, f32, given, i64
from .gemma4_layers import as_embeddings, clipped_linear

_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 16,
    "num_attention_heads": 12,
    "num_key_value_heads": 12,
    "head_dim": 64,
    "hidden_activation": "gelu_pytorch_tanh",
    "rms_norm_eps": 1e-6,
    "pooling_kernel_size": 3,
    "patch_size": 16,
    "position_embedding_size": 10240,
}
_HARMLESS = ("max_position_embeddings", "default_output_length", "image_seq_length", "video_seq_length")


class Sight:
    def __init__(self, top: Fields, text_width: int) -> None:
        fields = top.part("vision_config", _DEFAULTS)
        self._depth = fields.size("num_hidden_layers", most=MOST_LAYERS)
        self._width, self._inner = fields.size("hidden_size"), fields.size("intermediate_size")
        self._heads, self._head_dim = fields.size("num_attention_heads"), fields.size("head_dim")
        if self._head_dim % 4:
            raise fields.wrong("head_dim", "a multiple of 4")
        self._activation, self._epsilon = fields.activation("hidden_activation"), fields.number("rms_norm_eps")
        self._pooled, self._patch = fields.size("pooling_kernel_size"), fields.size("patch_size")
        self._positions, self._text_width = fields.size("position_embedding_size"), text_width
        self._clips, self._standardizes = fields.flag("use_clipped_linears"), fields.flag("standardize")
        rope = fields.part("rope_parameters", {"rope_theta": 100.0})
        self._frequencies = rope.number("rope_theta") ** -np.linspace(0, 1, self._head_dim // 4, endpoint=False)
        rope.check_all_read(neutral={"rope_type": "default"})
        if fields.size("num_key_value_heads") != self._heads:
            raise fields.unknown("num_key_value_heads")
        fields.check_config_read(_HARMLESS, {"global_head_dim": self._head_dim})

    def graph(self, ledger: Ledger, float_type: str) -> Graph:
        layers, outer = Layers(ledger, float_type, {"model.": ""}, self._epsilon), Scope("model.model")
        pixels, places = (
            given("pixel_values", [-1, -1, 3 * self._patch**2], "f32"),
            given("image_position_ids", [-1, -1, 2]),
        )
        tower = outer / "vision_tower"
        is_present = tower(
            "any", "ReduceLogicalOr", tower("ne", "NotEqual", places, i64(-1)), i64([2]), keep_dims=False
        )
        clamped = tower("clamp", "Maximum", places, i64(0))
        axes = [tower("select", "Gather", clamped, i64(axis), i64(2)) for axis in (0, 1)]
        stream = self._embedded(layers, tower / "patch_embedder", pixels, axes)
        mask, tables = key_mask(tower, is_present), [self._cos_and_sin(tower, axis) for axis in axes]
        for index in range(self._depth):
            stream = self._block(layers, tower / "encoder" / "layers" / index, stream, mask, tables)
        features = self._averaged(tower / "pooler", stream, axes, is_present)
        if self._standardizes:
            features = tower.add(features, f32(-layers.values(tower, "std_bias", self._width) / self._width**0.5, 2))
            features = tower.scaled(features, layers.values(tower, "std_scale", self._width) * self._width**0.5)
        else:  # the norm undoes the scale that is left out, which would take the features past what f16 holds
            layers.epsilon /= self._width
        tokens = as_embeddings(layers, outer / "embed_vision", features, self._text_width)
        return graph_of(layers, {"pixel_values": pixels, "image_position_ids": places}, {"last_hidden_state": tokens})

    def _embedded(self, layers: Layers, scope: Scope, pixels: Port, axes: list[Port]) -> Port:
        stream = layers.linear(scope / "input_proj", scope.add(scope.scaled(pixels, 2), f32(-1, 3)), self._width)
        tables = layers.weight(scope, "embedding", (2, self._positions, self._width), "position_embedding_table")
        table = scope.reshape(tables, [2 * self._positions, self._width], special_zero=False)
        for number, axis in enumerate(axes):
            rows = scope.convert(scope.add(axis, i64(number * self._positions)), "i32")
            stream = scope.add(stream, scope("embedding", "Gather", table, rows, i64(0)))
        return stream

    def _cos_and_sin(self, scope: Scope, axis: Port) -> list[Port]:
        angles = scope.scaled(scope.convert(scope.unsqueeze(axis, 1, 3), "f32"), np.tile(self._frequencies, 2))
        return [scope(kind.lower(), kind, angles) for kind in ("Cos", "Sin")]

    def _block(self, layers: Layers, block: Scope, stream: Port, mask: Port, tables: list[list[Port]]) -> Port:
        linear = partial(clipped_linear, layers, clips=self._clips)
        scope, source = block / "self_attn", layers.norm(block / "input_layernorm", stream)
        inner, half = self._heads * self._head_dim, self._head_dim // 2

        def heads(name: str) -> Port:
            return scope.reshape(linear(scope / f"{name}_proj", source, inner), [0, 0, self._heads, self._head_dim])

        def turned(name: str) -> Port:
            """Half of each head by the column, and half by the row."""
            halves = scope.split(by_head(scope, layers.norm(scope / f"{name}_norm", heads(name))), [half, half])
            pairs = zip(halves, tables, strict=True)
            return scope.concat([rotated(scope, each, cos, sin, half) for each, (cos, sin) in pairs], -1)

        value = by_head(scope, scope.over_its_rms(heads("v"), self._epsilon))
        mixed = joined(scope, attention(scope, turned("q"), turned("k"), value, mask, f32(1)), inner)
        update = linear(scope / "o_proj", mixed, self._width)
        stream = block.add(stream, layers.norm(block / "post_attention_layernorm", update))
        scope, source = block / "mlp", layers.norm(block / "pre_feedforward_layernorm", stream)
        gate = scope.activation(linear(scope / "gate_proj", source, self._inner), self._activation)
        gated = scope.multiply(gate, linear(scope / "up_proj", source, self._inner))
        update = linear(scope / "down_proj", gated, self._width)
        return block.add(stream, layers.norm(block / "post_feedforward_layernorm", update))

    def _averaged(self, scope: Scope, stream: Port, axes: list[Port], is_present: Port) -> Port:
        """Over squares of patches, as one row for each square of each picture."""
        columns, rows = (scope("floor_divide", "Divide", axis, i64(self._pooled)) for axis in axes)
        across = scope.add(scope("max", "ReduceMax", columns, i64([1]), keep_dims=True), i64(1))
        squares = scope("where", "Select", is_present, scope.add(columns, scope.multiply(across, rows)), i64(-1))
        most = scope("floor_divide", "Divide", scope.pick(scope.shape_of(squares), 1), i64(self._pooled**2))
        is_within = scope("eq", "Equal", scope.unsqueeze(squares, 1), scope.unsqueeze(scope.range(i64(0), most), 0, 2))
        shares = scope.scaled(scope.convert(is_within, "f32"), self._pooled**-2)
        means = scope("matmul", "MatMul", shares, stream, transpose_a=False, transpose_b=False)
        is_filled = scope("any", "ReduceLogicalOr", is_within, i64([2]), keep_dims=False)
        filled = scope("index", "NonZero", scope.reshape(is_filled, [-1], special_zero=False), output_type="i64")
        means = scope.reshape(means, [-1, self._width], special_zero=False)
        return scope("index", "Gather", means, scope.reshape(filled, [-1], special_zero=False), i64(0))
