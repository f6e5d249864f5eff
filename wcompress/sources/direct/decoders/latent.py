"""Multi-head latent attention (DeepSeek-AI, 2024): queries, keys and values come through a narrow waist.

The cache holds whole keys and values, which is what the runtime's attention reads.
"""

from collections.abc import Sequence

from ..fields import Fields
from ..heads import by_head, heads_of
from ..layers import Layers
from ..nodes import Port, Scope, i64
from .cache import Cache
from .parts import Context
from .rotary import rotaries_of

_EPSILON = 1e-6  # of the waists' norms, whatever the config says


class LatentAttention:
    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        self.blocks = blocks
        self._width = fields.size("hidden_size")
        self._heads = fields.size("num_attention_heads")
        self._query_rank = fields.get("q_lora_rank") and fields.size("q_lora_rank")
        self._rank = fields.size("kv_lora_rank")
        self._still, self._turned = fields.size("qk_nope_head_dim"), fields.size("qk_rope_head_dim")
        self._value_width = fields.size("v_head_dim")
        self._is_interleaved = fields.flag("rope_interleave")
        self._bias = fields.flag("attention_bias")
        self._rotary, _ = rotaries_of(fields, self._turned)
        implied = {"num_key_value_heads": self._heads, "head_dim": self._turned}
        for name, value in (implied | {"qk_head_dim": self._still + self._turned}).items():
            if fields.get(name) not in (None, value):
                raise fields.unknown(name)

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, scope, key_width = context.layers, block / "self_attn", self._still + self._turned
        cache = Cache(context, index, self._heads, (key_width, self._value_width))
        query = heads_of(scope, self._queries(layers, scope, source), self._heads)
        still_query, turned_query = scope.split(query, [self._still, self._turned])
        both = layers.linear(scope / "kv_a_proj_with_mqa", source, self._rank + self._turned, bias=self._bias)
        latent, turned_key = scope.split(both, [self._rank, self._turned])
        latent = layers.norm(scope / "kv_a_layernorm", latent, epsilon=_EPSILON)
        widened = layers.linear(scope / "kv_b_proj", latent, self._heads * (self._still + self._value_width))
        still_key, value = scope.split(heads_of(scope, widened, self._heads), [self._still, self._value_width])
        turned_query, turned_key = (
            cache.positions.turned(scope, self._in_halves(scope, heads), self._rotary)
            for heads in (turned_query, by_head(scope, scope.unsqueeze(turned_key, 2)))
        )
        turned_key = scope.expand(turned_key, i64([1, self._heads, 1, 1]))
        cache.add(scope, scope.concat([still_key, turned_key], -1), value)
        query = scope.concat([still_query, turned_query], -1)
        mixed = cache.attended(scope, query, key_width**-0.5 * self._rotary.score_gain)
        return layers.linear(scope / "o_proj", mixed, self._width, bias=self._bias)

    def _queries(self, layers: Layers, scope: Scope, source: Port) -> Port:
        width = self._heads * (self._still + self._turned)
        if not self._query_rank:
            return layers.linear(scope / "q_proj", source, width)
        latent = layers.linear(scope / "q_a_proj", source, self._query_rank, bias=self._bias)
        return layers.linear(scope / "q_b_proj", layers.norm(scope / "q_a_layernorm", latent, epsilon=_EPSILON), width)

    def _in_halves(self, scope: Scope, heads: Port) -> Port:
        """The values that turn together may lie side by side."""
        order = [*range(0, self._turned, 2), *range(1, self._turned, 2)]
        return scope("index", "Gather", heads, i64(order), i64(3)) if self._is_interleaved else heads
