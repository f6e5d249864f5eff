"""Self-attention, a mixer whose state is the KV cache."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

from .fields import Fields
from .layers import Layers
from .masks import Masks
from .nodes import END, Port, Scope, f32, i64
from .parts import Context, Shapes, linear_shapes
from .positions import Positions
from .rotary import rotaries_of, rotary_blocks
from .windows import Window, windows_of


class Attention:
    def __init__(
        self,
        fields: Fields,
        blocks: Sequence[int],
        *,
        window: Window = Window.NONE,
        head_norm: Literal["before transpose", "after transpose"] | None = None,  # of the queries and keys
        qkv_bias: bool = False,  # whatever attention_bias says
        fused: bool = False,  # one matrix for q, k and v
        rope_aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.blocks = blocks
        self._head_norm = head_norm
        self._fused = fused
        self._width = fields.size("hidden_size")
        self._heads = fields.size("num_attention_heads")
        self._kv_heads = fields.size("num_key_value_heads", self._heads)
        self._head_dim = fields.size("head_dim", self._width // self._heads)
        if self._heads % self._kv_heads:
            raise fields.wrong("num_key_value_heads", f"a divisor of the {self._heads} attention heads")
        self._counts = {"q": self._heads, "k": self._kv_heads, "v": self._kv_heads}
        self._turned = rotary_blocks(fields, blocks)
        self._windows = windows_of(fields, window, blocks, self._turned)
        self._full_rotary, self._sliding_rotary = rotaries_of(fields, self._head_dim, rope_aliases or {})
        self._output_bias = fields.optional_flag("attention_bias")
        self._qkv_bias = qkv_bias or self._output_bias
        scalar = fields.optional_number("query_pre_attn_scalar") or self._head_dim
        self._scale = fields.optional_number("attention_multiplier") or scalar**-0.5
        self._cap = fields.optional_number("attn_logit_softcapping")

    def shapes(self) -> Shapes:
        for name, count in ({"qkv": sum(self._counts.values())} if self._fused else self._counts).items():
            yield from linear_shapes(f"self_attn.{name}_proj", count * self._head_dim, self._width, bias=self._qkv_bias)
        yield from linear_shapes("self_attn.o_proj", self._width, self._heads * self._head_dim, bias=self._output_bias)
        if self._head_norm:
            yield from ((f"self_attn.{name}_norm.weight", (self._head_dim,)) for name in "qk")

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        scope = block / "self_attn"
        projected = self._projected(context.layers, scope, source)
        query, key, value = (self._split(context.layers, scope, *pair) for pair in zip("qkv", projected, strict=True))
        if index in self._turned:
            positions = context.once(Positions, context.model, context.inputs["position_ids"])
            rotary = self._sliding_rotary if self._windows[index] else self._full_rotary
            query, key = (positions.turned(scope, x, rotary, may_be_partial=self._fused) for x in (query, key))
        past, key = self._cached(context, scope, f"{index}.key", key)
        _, value = self._cached(context, scope, f"{index}.value", value)
        masks = context.once(Masks, context.model, context.inputs["attention_mask"], context.stream_shape, past)
        if self._heads != self._kv_heads:  # each KV head is repeated for the query heads that read it
            shape = context.once(self._repeated_shape, scope, key, masks.total_length)
            repeated = (scope.expand(scope.unsqueeze(cached, 2), shape) for cached in (key, value))
            key, value = (scope.reshape(heads, [0, self._heads, -1, self._head_dim]) for heads in repeated)
        mixed = self._attended(scope, query, key, value, masks.of(self._windows[index]))
        joined = scope.reshape(scope.transpose(mixed, 0, 2, 1, 3), [0, 0, self._heads * self._head_dim])
        return context.layers.linear(scope / "o_proj", joined)

    def _projected(self, layers: Layers, scope: Scope, source: Port) -> list[Port]:
        if not self._fused:
            return [layers.linear(scope / f"{name}_proj", source) for name in "qkv"]
        whole = layers.linear(scope / "qkv_proj", source)
        edges = 0, self._heads * self._head_dim, (self._heads + self._kv_heads) * self._head_dim, END
        return [scope.slice(whole, start, stop, 2) for start, stop in pairwise(edges)]

    def _split(self, layers: Layers, scope: Scope, name: str, projected: Port) -> Port:
        """The heads, as [batch, heads, tokens, width]."""
        norm = None if name == "v" else self._head_norm
        heads = scope.reshape(projected, [0, 0, self._counts[name], self._head_dim])
        if norm == "before transpose":
            heads = layers.norm(scope / f"{name}_norm", heads, rank=4)
        heads = scope.transpose(heads, 0, 2, 1, 3) if self._counts[name] > 1 else scope.reshape(heads, [0, 1, -1, 0])
        return layers.norm(scope / f"{name}_norm", heads, rank=4) if norm == "after transpose" else heads

    def _cached(self, context: Context, scope: Scope, name: str, new: Port) -> tuple[Port, Port]:
        cache, past = context.read_state(f"past_key_values.{name}present.{name}", [self._kv_heads, -1, self._head_dim])
        present = scope.concat([past, new], -2)
        context.write_state(cache, present)
        return past, present

    def _repeated_shape(self, scope: Scope, cached: Port, length: Port) -> Port:
        leading = scope.pick(scope.shape_of(cached), [0, 1])
        return scope.concat([leading, i64([self._heads // self._kv_heads]), length, i64([self._head_dim])], 0)

    def _attended(self, scope: Scope, query: Port, key: Port, value: Port, mask: Port) -> Port:
        if self._cap is None:  # OpenVINO's fused attention has no soft cap
            operands = query, key, value, mask, f32(self._scale)
            return scope("scaled_dot_product_attention", "ScaledDotProductAttention", *operands, causal=False)
        scaled = scope.multiply(query, f32(self._scale / self._cap, 4))  # so that f16 holds the products
        scores = scope("matmul", "MatMul", scaled, key, transpose_a=False, transpose_b=True)
        capped = scope.multiply(scope("tanh", "Tanh", scores), f32(self._cap, 4))
        shares = scope("softmax", "Softmax", scope.add(capped, mask), axis=-1)
        return scope("matmul", "MatMul", shares, value, transpose_a=False, transpose_b=False)
