"""Self-attention, with its keys and values kept as the model's state."""

from itertools import pairwise
from typing import NamedTuple

import openvino as ov
import openvino.opset13 as opset
from openvino.op.util import Variable, VariableInfo

from .decoder import Decoder
from .families import HeadNorm
from .layers import Layers
from .masks import Masks
from .nodes import END, Port, Scope, f32, i64
from .positions import Positions


class Inputs(NamedTuple):
    input_ids: Port
    attention_mask: Port
    position_ids: Port
    beam_idx: Port


class Attention:
    """Call it for each block in turn."""

    masks: Masks

    def __init__(self, decoder: Decoder, layers: Layers, model: Scope, inputs: Inputs) -> None:
        self._decoder, self._layers, self._model, self._inputs = decoder, layers, model, inputs
        self._positions = Positions(model, inputs.position_ids)
        self._state = Scope(outer=model)
        self._batch = self._state.pick(self._state.shape_of(inputs.input_ids), [0])
        self._repeated_shape: Port | None = None
        self.sinks: list[ov.Node] = []

    def __call__(self, scope: Scope, index: int, source: Port) -> Port:
        decoder, block = self._decoder, self._decoder.blocks[index]
        query, key, value = (self._heads(scope, *pair) for pair in zip("qkv", self._qkv(scope, source), strict=True))
        if block.rotary:
            query, key = (self._positions.turned(scope, x, block.rotary, decoder.family.fused) for x in (query, key))
        (past, key), (_, value) = self._cached(scope, index, "key", key), self._cached(scope, index, "value", value)
        if index == 0:
            self.masks = Masks(self._model, self._inputs.attention_mask, source, past)
        operands = query, self._repeated(scope, key), self._repeated(scope, value), self.masks.of(block.window)
        mixed = self._capped(scope, *operands) if decoder.attention_cap else self._fused(scope, *operands)
        joined = scope.reshape(scope.transpose(mixed, 0, 2, 1, 3), [0, 0, decoder.heads * decoder.head_width])
        return self._layers.linear(scope / "o_proj", joined)

    def _fused(self, scope: Scope, *operands: Port) -> Port:
        scale = f32(self._decoder.attention_scale)
        return scope("scaled_dot_product_attention", "ScaledDotProductAttention", *operands, scale, causal=False)

    def _capped(self, scope: Scope, query: Port, key: Port, value: Port, mask: Port) -> Port:
        """OpenVINO's fused attention has no soft cap."""
        cap = self._decoder.attention_cap
        assert cap is not None
        scaled = scope.multiply(query, f32(self._decoder.attention_scale / cap, 4))  # so that f16 holds the products
        scores = scope("matmul", "MatMul", scaled, key, transpose_a=False, transpose_b=True)
        capped = scope.multiply(scope("tanh", "Tanh", scores), f32(cap, 4))
        shares = scope("softmax", "Softmax", scope.add(capped, mask), axis=-1)
        return scope("matmul", "MatMul", shares, value, transpose_a=False, transpose_b=False)

    def _qkv(self, scope: Scope, source: Port) -> list[Port]:
        decoder = self._decoder
        if not decoder.family.fused:
            return [self._layers.linear(scope / f"{name}_proj", source) for name in "qkv"]
        whole = self._layers.linear(scope / "qkv_proj", source)
        edges = 0, decoder.heads * decoder.head_width, (decoder.heads + decoder.kv_heads) * decoder.head_width, END
        return [scope.slice(whole, start, stop, 2) for start, stop in pairwise(edges)]

    def _heads(self, scope: Scope, name: str, projected: Port) -> Port:
        """As [batch, heads, tokens, width]."""
        decoder = self._decoder
        count = decoder.heads if name == "q" else decoder.kv_heads
        norm = HeadNorm.NONE if name == "v" else decoder.family.head_norm
        heads = scope.reshape(projected, [0, 0, count, decoder.head_width])
        if norm is HeadNorm.BEFORE_TRANSPOSE:
            heads = self._layers.norm(scope / f"{name}_norm", heads, rank=4)
        heads = scope.transpose(heads, 0, 2, 1, 3) if count > 1 else scope.reshape(heads, [0, 1, -1, 0])
        return self._layers.norm(scope / f"{name}_norm", heads, rank=4) if norm is HeadNorm.AFTER_TRANSPOSE else heads

    def _cached(self, scope: Scope, index: int, kind: str, new: Port) -> tuple[Port, Port]:
        """What the cache held, in the beams' order, and what it holds now."""
        state, heads, width = self._state, self._decoder.kv_heads, self._decoder.head_width
        info = VariableInfo()
        info.variable_id = f"past_key_values.{index}.{kind}present.{index}.{kind}"
        info.data_type, info.data_shape = ov.Type.f32, ov.PartialShape([-1, heads, -1, width])
        variable = Variable(info)
        empty = state.zeros(state.concat([self._batch, i64([heads]), i64([0]), i64([width])], 0))
        past = state("cache", "Gather", opset.read_value(empty, variable).output(0), self._inputs.beam_idx, i64(0))
        present = scope.concat([past, new], -2)
        self.sinks.append(opset.assign(present.get_node(), variable))
        return past, present

    def _repeated(self, scope: Scope, cached: Port) -> Port:
        """Each head of keys or values, once for every query head that reads it."""
        heads, kv_heads, width = self._decoder.heads, self._decoder.kv_heads, self._decoder.head_width
        if heads == kv_heads:
            return cached
        if self._repeated_shape is None:
            leading = scope.pick(scope.shape_of(cached), [0, 1])
            sizes = [leading, i64([heads // kv_heads]), self.masks.total_length, i64([width])]
            self._repeated_shape = scope.concat(sizes, 0)
        return scope.reshape(scope.expand(scope.unsqueeze(cached, 2), self._repeated_shape), [0, heads, -1, width])
