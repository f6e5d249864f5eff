"""Self-attention, a mixer whose state is the KV cache."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

from ..fields import Fields
from ..heads import by_head
from ..layers import Layers
from ..nodes import END, Port, Scope, f32
from .cache import Cache
from .parts import Context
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
        gated: bool = False,  # the queries' matrix also gives a gate for each head's output
        sinks: bool = False,  # each head has a score that takes a share of attention, and adds nothing
        rope_aliases: Mapping[str, str] | None = None,
        modules: tuple[str, str] = ("norm", "o_proj"),  # the names of the heads' norms and of the last matrix
    ) -> None:
        self.blocks = blocks
        self._head_norm, self._modules = head_norm, modules
        self._fused, self._gated, self._sinks = fused, gated, sinks
        self._width = fields.size("hidden_size")
        self._heads = fields.size("num_attention_heads")
        self._kv_heads = key_heads(fields, "num_key_value_heads", self._heads)
        self._head_dim = fields.size("head_dim", self._width // self._heads)
        self._turned = rotary_blocks(fields, blocks)
        self._windows = windows_of(fields, window, blocks, self._turned)
        self._full_rotary, self._sliding_rotary = rotaries_of(fields, self._head_dim, rope_aliases)
        self._output_bias = fields.optional_flag("attention_bias")
        self._qkv_bias = qkv_bias or self._output_bias
        scalar = fields.optional_number("query_pre_attn_scalar") or self._head_dim
        self._scale = fields.optional_number("attention_multiplier") or scalar**-0.5
        self._cap = fields.optional_number("attn_logit_softcapping")

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, scope, window = context.layers, block / "self_attn", self._windows.get(index)
        cache = Cache(context, index, self._kv_heads, (self._head_dim, self._head_dim))
        query, key, value = self._projected(layers, scope, source)
        query, gate = scope.split(query, [self._head_dim] * 2) if self._gated else (query, None)
        query, key = self._normalized(layers, scope, "q", query), self._normalized(layers, scope, "k", key)
        if index in self._turned:
            rotary = self._sliding_rotary if window else self._full_rotary
            query, key = (cache.positions.turned(scope, x, rotary, may_be_partial=self._fused) for x in (query, key))
        cache.add(scope, key, by_head(scope, value))
        sinks = f32(layers.values(scope, "sinks", self._heads).reshape(1, -1, 1, 1)) if self._sinks else None
        mixed = cache.attended(scope, query, self._scale, window, cap=self._cap, sinks=sinks)
        if gate is not None:
            mixed = scope.multiply(mixed, scope.sigmoid(scope.reshape(gate, [0, 0, self._heads * self._head_dim])))
        return layers.linear(scope / self._modules[1], mixed, self._width, bias=self._output_bias)

    def _projected(self, layers: Layers, scope: Scope, source: Port) -> list[Port]:
        """Queries, keys and values, as [batch, tokens, heads, width]."""
        shapes = [(self._heads, self._head_dim * (1 + self._gated)), *[(self._kv_heads, self._head_dim)] * 2]
        widths = [count * width for count, width in shapes]
        if self._fused:
            whole = layers.linear(scope / "qkv_proj", source, sum(widths), bias=self._qkv_bias)
            edges = 0, widths[0], widths[0] + widths[1], END
            projected = [scope.slice(whole, start, stop, 2) for start, stop in pairwise(edges)]
        else:
            pairs = zip("qkv", widths, strict=True)
            projected = [layers.linear(scope / f"{name}_proj", source, n, bias=self._qkv_bias) for name, n in pairs]
        return [scope.reshape(each, [0, 0, *shape]) for each, shape in zip(projected, shapes, strict=True)]

    def _normalized(self, layers: Layers, scope: Scope, name: str, heads: Port) -> Port:
        norm = scope / f"{name}_{self._modules[0]}"
        heads = by_head(scope, layers.norm(norm, heads) if self._head_norm == "before transpose" else heads)
        return layers.norm(norm, heads) if self._head_norm == "after transpose" else heads


def key_heads(fields: Fields, name: str, heads: int, otherwise: int | None = None) -> int:
    if heads % (count := fields.size(name, otherwise or heads)):
        raise fields.wrong(name, f"a divisor of the {heads} attention heads")
    return count
