"""A layer's experts, which all take every token. Those not chosen weigh zero, and the runtime fuses them away."""

from typing import NamedTuple

import numpy as np

from ...checkpoint.tensors import NotUnderstood
from ..fields import Fields
from ..layers import Layers
from ..nodes import END, Port, Scope, f32, i32, i64, width_of
from .mlp import MATRICES, activation_of

_MOST_EXPERTS = 1024
_GATE_SLOPE = 1.702  # makes gpt-oss's gate nearly a GELU


class Choice(NamedTuple):
    """For each token."""

    shares: Port
    experts: Port


def top_k(scope: Scope, scores: Port, count: int) -> Choice:
    order = {"axis": -1, "mode": "max", "sort": "value", "index_element_type": "i64", "stable": False}
    return Choice(*scope.node("topk", "TopK", scores, i64(count), **order).outputs())


def normalized(scope: Scope, choice: Choice) -> Choice:
    return Choice(scope("div_", "Divide", choice.shares, scope.sum(choice.shares, -1, keep=True)), choice.experts)


def experts_in(fields: Fields) -> int:
    """Configs count them under several names."""
    count = 0
    for name in ("num_experts", "n_routed_experts", "num_local_experts"):
        count = fields.size(name, count, least=0, most=_MOST_EXPERTS)
    return count


class Experts:
    def __init__(self, fields: Fields, matrices: tuple[str, ...] = MATRICES) -> None:
        self._matrices = matrices
        self.count = experts_in(fields)
        if self.count < 2:
            raise NotUnderstood("it has fewer than two experts")
        top_field = "top_k_experts" if fields.has("top_k_experts") else "num_experts_per_tok"
        self.top_k = fields.size(top_field, most=self.count)
        self.inner = fields.size(
            "moe_intermediate_size" if fields.has("moe_intermediate_size") else "intermediate_size"
        )
        self._activation = activation_of(fields)
        self._limit = fields.optional_number("swiglu_limit")

    def scores(self, layers: Layers, router: Scope, stored: Scope, tokens: Port) -> Port:
        """`stored` is the router's module in the checkpoint, whose name is not always that in the graph."""
        matrix = f32(layers.values(stored, "weight", self.count, width_of(tokens)))
        matrix.get_node().set_friendly_name(f"self.{router.path}.weight")
        return router("linear", "MatMul", tokens, matrix, transpose_a=False, transpose_b=True)

    def mixed(self, layers: Layers, scope: Scope, stored: Scope, tokens: Port, choice: Choice) -> Port:
        """That and the tokens are [tokens, width]."""
        width = width_of(tokens)

        def product(inputs: Port, name: str, matrix: str, outputs: int) -> Port:
            experts = [stored / number / matrix for number in range(self.count)]
            stack = layers.stack(f"self.{scope.path}.{name}", experts, (outputs, width_of(inputs)))
            result = scope(layers.function("bmm"), "MatMul", inputs, stack, transpose_a=False, transpose_b=True)
            if self._limit is None:
                return result
            return scope.add(result, f32(layers.values(stored, f"{matrix}_bias", self.count, outputs)[:, np.newaxis]))

        tiled = scope("repeat", "Tile", tokens, i64([self.count, 1]))
        copies = scope.reshape(tiled, [self.count, -1, width], special_zero=False)
        if self._limit is None:
            gate = product(copies, "gate_up_proj.0", self._matrices[0], self.inner)
            gate = (scope / "act_fn").activation(gate, self._activation)
            gated = scope.multiply(gate, product(copies, "gate_up_proj.1", self._matrices[1], self.inner))
        else:
            gated = _clamped_gate(
                scope, product(copies, "gate_up_proj", self._matrices[0], 2 * self.inner), self._limit
            )
        outputs = scope.reshape(product(gated, "down_proj", self._matrices[-1], width), [self.count, 0, width])
        return scope.sum(scope.multiply(outputs, self._shares(scope, choice)), 0)

    def _shares(self, scope: Scope, choice: Choice) -> Port:
        """The weight of each expert's output, as [experts, tokens, 1]."""
        chosen = scope.convert(choice.experts, "i32")
        zeros = scope.zeros(scope.concat([scope.pick(scope.shape_of(chosen), [0]), i64([self.count])], 0))
        whole = i32([0, 0]), scope.shape_of(chosen, "i32"), i32([1, 1]), i64([0, 1])
        kept = scope("scatter_", "Slice", choice.shares, *whole)
        table = scope("scatter_", "ScatterElementsUpdate", zeros, chosen, kept, i64(1), reduction="none")
        return scope.unsqueeze(scope.reshape(scope.transpose(table, 1, 0), [self.count, 0]), 2)


def _clamped_gate(scope: Scope, both: Port, limit: float) -> Port:
    """Of gpt-oss, whose gates and the values that they let through take turns."""
    gate, up = (scope("slice", "Slice", both, i64([start]), i64([END]), i64([2]), i64([2])) for start in (0, 1))
    gate = scope("silu", "Swish", scope("clamp", "Minimum", gate, f32(limit, 3)), f32(_GATE_SLOPE))
    return scope.multiply(scope.add(scope.clamp(up, -limit, limit), f32(1, 3)), gate)
