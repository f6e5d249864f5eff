"""The parts of Gemma 4's blocks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...checkpoint.tensors import NotUnderstood
from ..fields import Fields
from ..heads import by_head
from ..layers import Layers
from ..nodes import Port, Scope, f32, i64, width_of
from .attention import key_heads
from .cache import Cache
from .experts import Choice, Experts, normalized, top_k
from .mlp import activation_of, mlp
from .parts import Context
from .rotary import rotaries_of
from .windows import Window, windows_of


def _first_sharing(fields: Fields) -> int:
    """The blocks from this one on have no keys and values of their own."""
    depth = fields.size("num_hidden_layers")
    return depth - fields.size("num_kv_shared_layers", least=0, most=depth - 1)


class SharingAttention:
    """Full attention has wider heads than that within a window, and its keys may be its values too."""

    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        self.blocks = blocks
        self._heads = fields.size("num_attention_heads")
        self._windows = windows_of(fields, Window.BETWEEN, blocks, blocks) | {blocks[-1]: None}
        self._keys_are_values = fields.flag("attention_k_eq_v")
        self._bias = fields.flag("attention_bias")
        self._first_sharing = _first_sharing(fields)
        if len({self._windows[index] for index in blocks[: self._first_sharing]}) < len(set(self._windows.values())):
            raise fields.wrong("num_kv_shared_layers", "small enough that each kind of attention has a cache")
        self._sliding = key_heads(fields, "num_key_value_heads", self._heads), fields.size("head_dim")
        self._full = self._of_full_attention(fields)
        self._full_rotary, self._sliding_rotary = rotaries_of(fields, self._full[1], sliding_width=self._sliding[1])

    def _of_full_attention(self, fields: Fields) -> tuple[int, int]:
        """Its KV heads and their width. Later configs list them for each such block."""
        heads, width = self._sliding
        own_heads = key_heads(fields, "num_global_key_value_heads", self._heads, heads)
        usual = own_heads if self._keys_are_values else heads, fields.size("global_head_dim")
        if fields.get("per_layer_config") is None:
            return usual
        listed = {key.lstrip("0") or "0": value for key, value in fields.object("per_layer_config").items()}
        last = listed.get(str(self.blocks[-1]), {})
        full = [str(index) for index, window in self._windows.items() if window is None]
        if not isinstance(last, Mapping) or listed != (dict.fromkeys(full, last) if last else {}):
            raise fields.unknown("per_layer_config")
        own = Fields(last, within="per_layer_config's ")
        sizes = key_heads(own, "num_key_value_heads", self._heads, heads), own.size("head_dim", width)
        own.check_all_read()
        return sizes

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, scope, window = context.layers, block / "self_attn", self._windows[index]
        kv_heads, width = self._sliding if window else self._full
        rotary = self._sliding_rotary if window else self._full_rotary
        last_caches = context.once(dict[int | None, Cache])

        def projected(name: str, count: int) -> Port:
            heads = layers.linear(scope / f"{name}_proj", source, count * width, bias=self._bias)
            return scope.reshape(heads, [0, 0, count, width])

        def turned(name: str, heads: Port) -> Port:
            heads = by_head(scope, layers.norm(scope / f"{name}_norm", heads))
            return last_caches[window].positions.turned(scope, heads, rotary)

        if index < self._first_sharing:
            last_caches[window] = Cache(context, index, kv_heads, (width, width))
            key = projected("k", kv_heads)
            value = key if self._keys_are_values and not window else projected("v", kv_heads)
            value = by_head(scope, (scope / "v_norm").over_its_rms(value, layers.epsilon))
            last_caches[window].add(scope, turned("k", key), value)
        else:
            layers.ledger.pass_over(rf"(model\.)?(language_model\.)?layers\.{index}\.self_attn\.[kv]_(proj|norm)\..+")
        mixed = last_caches[window].attended(scope, turned("q", projected("q", self._heads)), 1.0, window)
        return layers.linear(scope / "o_proj", mixed, width_of(source), bias=self._bias)


class MlpBesideExperts:
    """The experts, where there are any, have their own norms, and their router reads the stream itself."""

    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        self.blocks = blocks
        self._mlp = mlp(fields, blocks)
        self._first_wide = _first_sharing(fields) if fields.flag("use_double_wide_mlp") else len(blocks)
        self._experts = Experts(fields) if fields.flag("enable_moe_block") else None

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        dense = replace(self._mlp, inner=2 * self._mlp.inner) if index >= self._first_wide else self._mlp
        layers, update = context.layers, dense.output(context, block, index, source)
        if self._experts is None:
            return update
        stream = block.reshape(context.stream, [-1, width_of(source)], special_zero=False)
        tokens, scope = layers.norm(block / "pre_feedforward_layernorm_2", stream), block / "experts"
        mixed = self._experts.mixed(
            layers, scope, scope, tokens, _choice(self._experts, layers, block / "router", stream)
        )
        mixed = layers.norm(block / "post_feedforward_layernorm_2", mixed)
        mixed = block.reshape(mixed, context.stream_shape, special_zero=False)
        return block.add(layers.norm(block / "post_feedforward_layernorm_1", update), mixed)


def _choice(experts: Experts, layers: Layers, router: Scope, stream: Port) -> Choice:
    width = width_of(stream)
    tokens = router.scaled(
        router.over_its_rms(stream, layers.epsilon), layers.values(router, "scale", width) / width**0.5
    )
    chances = router("softmax", "Softmax", experts.scores(layers, router / "proj", router / "proj", tokens), axis=-1)
    shares, chosen = normalized(router, top_k(router, chances, experts.top_k))
    scales = router("index", "Gather", f32(layers.values(router, "per_expert_scale", experts.count)), chosen, i64(0))
    return Choice(router.multiply(shares, scales), chosen)


class PerLayerInputs:
    """Ends a block: each token has an embedding for each block too, which gates one more update."""

    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        self.blocks = blocks
        self.width = fields.size("hidden_size_per_layer_input", 0, least=0)
        self._vocabulary = fields.size("vocab_size_per_layer_input")
        self._activation = activation_of(fields)
        if self.width and self._vocabulary != fields.size("vocab_size"):
            raise NotUnderstood("only some of its tokens have embeddings for each layer")

    def looked_up(self, layers: Layers, body: Scope, tokens: Port) -> Port:
        """As [batch, tokens, blocks, width]."""
        scope, depth = body / "embed_tokens_per_layer", len(self.blocks)
        rows, _ = layers.embedding(scope, tokens, (self._vocabulary, depth * self.width), own_module=True)
        scaled = scope.scaled(rows, np.array(math.sqrt(self.width)).astype(layers.float_type))
        return scope.reshape(scaled, [0, 0, depth, self.width])

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, stream = context.layers, source
        if self.width:
            gate = block.activation(layers.linear(block / "per_layer_input_gate", stream, self.width), self._activation)
            own = block("select", "Gather", context.once(self._inputs, context), i64(index), i64(2))
            update = layers.linear(block / "per_layer_projection", block.multiply(gate, own), width_of(stream))
            stream = block.add(stream, layers.norm(block / "post_per_layer_input_norm", update))
        scalar = layers.values(block, "layer_scalar", 1)
        return stream if scalar == 1 else block.scaled(stream, scalar)

    def _inputs(self, context: Context) -> Port:
        layers, scope, depth = context.layers, context.model, len(self.blocks)
        rows = context.inputs.get("per_layer_inputs") or self.looked_up(layers, scope, context.inputs["input_ids"])
        projected = layers.linear(scope / "per_layer_model_projection", context.embedded, depth * self.width)
        projected = scope.reshape(
            scope.scaled(projected, width_of(context.embedded) ** -0.5), [0, 0, depth, self.width]
        )
        return scope.scaled(scope.add(layers.norm(scope / "per_layer_projection_norm", projected), rows), 0.5**0.5)
