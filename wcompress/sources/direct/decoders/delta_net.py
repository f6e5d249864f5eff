"""The gated delta net (Yang et al., 2025), a mixer whose state maps keys to values."""

from collections.abc import Sequence

import numpy as np

from ..fields import Fields
from ..nodes import Port, Scope, f32, i32, i64, width_of
from .attention import key_heads
from .parts import Context
from .recurrences import convolved, recurred, widened, without_padding
from .windows import recurrent_blocks

_EPSILON = 1e-6  # of the queries' and keys' lengths


class DeltaNet:
    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        interval = fields.size("full_attention_interval")
        self.blocks = recurrent_blocks(fields, blocks, blocks[interval - 1 :: interval])
        self._heads = fields.size("linear_num_value_heads")
        self._key_heads = key_heads(fields, "linear_num_key_heads", self._heads)
        self._key_width, self._value_width = fields.size("linear_key_head_dim"), fields.size("linear_value_head_dim")
        self._kernel = fields.size("linear_conv_kernel_dim", most=64)
        if fields.get("hidden_act") != "silu":
            raise fields.unknown("hidden_act")

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, scope, inner = context.layers, block / "linear_attn", self._heads * self._value_width
        source = without_padding(context, scope, source)
        widths = [self._key_heads * self._key_width] * 2 + [inner]
        channels = scope.transpose(layers.linear(scope / "in_proj_qkv", source, sum(widths)), 0, 2, 1)
        channels = scope.activation(
            convolved(context, scope / "conv1d", index, channels, self._kernel, bias=False), "silu"
        )
        query, key, value = scope.split(scope.transpose(channels, 0, 2, 1), widths)
        query, key = self._unit_heads(scope, query), self._unit_heads(scope, key)
        key_width = scope.convert(scope("size", "Gather", scope.shape_of(query), i64(3), i32(0)), "f32")
        query = scope("div", "Divide", query, scope("sqrt", "Power", key_width, f32(0.5)))
        value = scope.transpose(scope.reshape(value, [0, 0, self._heads, self._value_width]), 0, 2, 1, 3)

        steps = layers.linear(scope / "in_proj_a", source, self._heads)
        steps = scope("softplus", "SoftPlus", scope.add(steps, f32(layers.values(scope, "dt_bias", self._heads), 3)))
        log_decay = scope.multiply(f32(-np.exp(layers.values(scope, "A_log", self._heads))), steps)
        rate = scope.sigmoid(layers.linear(scope / "in_proj_b", source, self._heads))
        inputs = [(heads, [-1, -1, 1, -1]) for heads in (query, key, value)]
        inputs += [(scope.transpose(each, 0, 2, 1), [-1, -1, 1]) for each in (log_decay, rate)]
        state_shape = self._heads, self._key_width, self._value_width
        mixed = recurred(context, scope, index, _step, inputs, axis=2, state_shape=state_shape, like=value)

        mixed = scope.reshape(scope.transpose(mixed, 0, 2, 1, 3), [0, 0, self._heads, self._value_width])
        mixed = scope.reshape(layers.norm(scope / "norm", mixed, offset=False), [0, 0, inner])
        gate = scope.activation(layers.linear(scope / "in_proj_z", source, inner), "silu")
        return layers.linear(scope / "out_proj", scope.multiply(mixed, gate), width_of(source))

    def _unit_heads(self, scope: Scope, projected: Port) -> Port:
        """One for each head of values, as [batch, heads, tokens, width]."""
        heads = scope.reshape(projected, [0, 0, self._key_heads, self._key_width])
        if self._heads > self._key_heads:
            order = np.repeat(np.arange(self._key_heads), self._heads // self._key_heads)
            heads = scope("repeat_interleave", "Gather", heads, i32(order), i64(2))
        heads = scope.over_root(heads, scope.sum(scope.multiply(heads, heads), -1, keep=True), _EPSILON)
        return scope.transpose(heads, 0, 2, 1, 3)


def _step(
    scope: Scope, state: Port, query: Port, key: Port, value: Port, log_decay: Port, rate: Port
) -> tuple[Port, Port]:
    query, key, value = (scope("squeeze", "Squeeze", each, i32(2)) for each in (query, key, value))
    state = scope.multiply(state, widened(scope, scope("exp", "Exp", log_decay), -1))
    recalled = scope("sum", "ReduceSum", scope.multiply(state, widened(scope, key, -1)), i32(-2), keep_dims=False)
    change = scope.multiply(scope("sub", "Subtract", value, recalled), rate)
    state = scope.add(state, scope.multiply(widened(scope, key, -1), widened(scope, change, -2)))
    return state, scope("sum", "ReduceSum", scope.multiply(state, widened(scope, query, -1)), i32(-2), keep_dims=True)
