"""Mamba-2 (Dao and Gu, 2024), a mixer whose state decays at a rate that each token sets."""

import math
from collections.abc import Sequence

import numpy as np

from ..fields import Fields
from ..nodes import Port, Scope, f32, i32, i64, width_of
from .attention import key_heads
from .parts import Context
from .recurrences import convolved, recurred, widened, without_padding
from .windows import recurrent_blocks

_UNLIMITED = (None, [0, math.inf], [0, {"__float__": "Infinity"}])  # the second is how transformers 5 writes it


class Mamba:
    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        self.blocks = recurrent_blocks(fields, blocks, ())
        self._inner = fields.size("mamba_expand") * fields.size("hidden_size")
        self._heads = fields.heads("mamba_n_heads", self._inner)
        self._groups = key_heads(fields, "mamba_n_groups", self._heads)
        self._state_width = fields.size("mamba_d_state")
        self._kernel = fields.size("mamba_d_conv", most=64)
        self._conv_bias, self._bias = fields.flag("mamba_conv_bias"), fields.flag("mamba_proj_bias")
        known = {"mamba_d_head": (None, "auto", self._inner // self._heads), "time_step_limit": _UNLIMITED}
        for name, values in (known | {"hidden_act": ("silu",)}).items():
            if fields.get(name) not in values:
                raise fields.unknown(name)

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, scope, heads = context.layers, block / "mamba", self._heads
        widths = [self._inner] + [self._groups * self._state_width] * 2
        source = without_padding(context, scope, source)
        projected = layers.linear(scope / "in_proj", source, self._inner + sum(widths) + heads, bias=self._bias)
        gate, channels, steps = scope.split(projected, [self._inner, sum(widths), heads])
        channels = scope.transpose(channels, 0, 2, 1)
        channels = convolved(context, scope / "conv1d", index, channels, self._kernel, bias=self._conv_bias)
        channels = without_padding(context, scope, scope.transpose(scope.activation(channels, "silu"), 0, 2, 1))
        values, writers, readers = scope.split(channels, widths)
        values = scope.reshape(values, [0, 0, heads, self._inner // heads])

        steps = scope("softplus", "SoftPlus", scope.add(steps, f32(layers.values(scope, "dt_bias", heads), 3)))
        decay = scope("exp", "Exp", scope.multiply(f32(-np.exp(layers.values(scope, "A_log", heads))), steps))
        writers = scope.multiply(widened(scope, steps, -1), self._for_each_head(scope, writers))
        inputs = [
            (scope.reshape(decay, [0, 0, 0, 1, 1]), [-1, 1, -1, 1, 1]),
            (scope.multiply(widened(scope, writers, -2), widened(scope, values, -1)), [-1, 1, -1, -1, -1]),
            (widened(scope, self._for_each_head(scope, readers), -2), [-1, 1, -1, 1, -1]),
        ]
        state_shape = heads, self._inner // heads, self._state_width
        mixed = recurred(context, scope, index, _step, inputs, axis=1, state_shape=state_shape, like=values)

        mixed = scope.add(mixed, scope.scaled(values, layers.values(scope, "D", heads)[:, None]))
        mixed = scope.multiply(scope.reshape(mixed, [0, 0, self._inner]), scope.activation(gate, "silu"))
        return layers.linear(scope / "out_proj", layers.norm(scope / "norm", mixed), width_of(source), bias=self._bias)

    def _for_each_head(self, scope: Scope, of_groups: Port) -> Port:
        grouped = widened(scope, scope.reshape(of_groups, [0, 0, self._groups, self._state_width]), 3)
        tiled = scope("repeat", "Tile", grouped, i64([1, 1, 1, self._heads // self._groups, 1]))
        return scope.reshape(tiled, [0, 0, self._heads, self._state_width])


def _step(scope: Scope, state: Port, *slices: Port) -> tuple[Port, Port]:
    decay, written, readers = (scope("squeeze", "Squeeze", each, i32(1)) for each in slices)
    state = scope.add(scope.multiply(state, decay), written)
    return state, widened(scope, scope("sum", "ReduceSum", scope.multiply(state, readers), i32(-1), keep_dims=False), 1)
