"""The mixture of experts, a feed-forward part."""

from collections.abc import Sequence

from ..checkpoint.tensors import NotUnderstood
from .fields import Fields
from .nodes import Port, Scope, f32, i32, i64
from .parts import Context, Shapes, linear_shapes

_MOST_EXPERTS = 1024


class Experts:
    """A mixture whose experts all take every token. Those not chosen weigh zero, and the runtime fuses them away."""

    def __init__(self, fields: Fields, blocks: Sequence[int], *, module: str, matrices: tuple[str, str, str]) -> None:
        self._module = module  # its name in the checkpoint, which is not always that in the graph
        self._gate, self._up, self._down = matrices
        self._width = fields.size("hidden_size")
        self._count = fields.size("num_local_experts", fields.size("num_experts", least=0), least=0, most=_MOST_EXPERTS)
        if self._count < 2:
            raise NotUnderstood("it has fewer than two experts")
        self._top_k = fields.size("num_experts_per_tok", most=self._count)
        inner_field = "moe_intermediate_size" if fields.has("moe_intermediate_size") else "intermediate_size"
        self._inner = fields.size(inner_field)
        self._normalized = fields.optional_flag("norm_topk_prob", otherwise=True)
        self.blocks = blocks
        if fields.has("decoder_sparse_step"):
            step = fields.size("decoder_sparse_step")
            dense = fields.items("mlp_only_layers") or []
            self.blocks = [index for index in blocks if index not in dense and (index + 1) % step == 0]

    def shapes(self) -> Shapes:
        yield from linear_shapes(f"{self._module}.gate", self._count, self._width)
        for expert in (f"{self._module}.experts.{number}" for number in range(self._count)):
            yield from linear_shapes(f"{expert}.{self._gate}", self._inner, self._width)
            yield from linear_shapes(f"{expert}.{self._up}", self._inner, self._width)
            yield from linear_shapes(f"{expert}.{self._down}", self._width, self._inner)

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        outer = block / "mlp"
        scope = outer / "experts"

        def product(inputs: Port, name: str, matrix: str) -> Port:
            tensors = [f"{block.path}.{self._module}.experts.{number}.{matrix}.weight" for number in range(self._count)]
            stack = context.layers.stack(f"self.{scope.path}.{name}", tensors)
            return scope(context.layers.function("bmm"), "MatMul", inputs, stack, transpose_a=False, transpose_b=True)

        tokens = outer.reshape(source, [-1, self._width], special_zero=False)
        tiled = scope("repeat", "Tile", tokens, i64([self._count, 1]))
        copies = scope.reshape(tiled, [self._count, -1, self._width], special_zero=False)
        gate = context.layers.activation(scope / "act_fn", product(copies, "gate_up_proj.0", self._gate))
        gated = scope.multiply(gate, product(copies, "gate_up_proj.1", self._up))
        outputs = scope.reshape(product(gated, "down_proj", self._down), [self._count, 0, self._width])
        router = f32(context.layers.tensors[f"{block.path}.{self._module}.gate.weight"].values())
        router.get_node().set_friendly_name(f"self.{outer.path}.gate.weight")
        scores = (outer / "gate")("linear", "MatMul", tokens, router, transpose_a=False, transpose_b=True)
        weighted = scope.multiply(outputs, self._shares(outer / "gate", scope, scores))
        total = scope("sum", "ReduceSum", weighted, i64([0]), keep_dims=False)
        return outer.reshape(total, context.stream_shape, special_zero=False)

    def _shares(self, router: Scope, scope: Scope, scores: Port) -> Port:
        """The weight of each expert's output, as [experts, tokens, 1]."""
        order = {"axis": -1, "mode": "max", "sort": "value", "index_element_type": "i64", "stable": False}
        chances = router("softmax", "Softmax", scores, axis=-1)
        shares, chosen = router.node("topk", "TopK", chances, i64(self._top_k), **order).outputs()
        if self._normalized:
            shares = router("div_", "Divide", shares, router("sum", "ReduceSum", shares, i64([-1]), keep_dims=True))
        chosen = scope.convert(chosen, "i32")
        zeros = scope.zeros(scope.concat([scope.pick(scope.shape_of(chosen), [0]), i64([self._count])], 0))
        kept = scope("scatter_", "Slice", shares, i32([0, 0]), scope.shape_of(chosen, "i32"), i32([1, 1]), i64([0, 1]))
        table = scope("scatter_", "ScatterElementsUpdate", zeros, chosen, kept, i64(1), reduction="none")
        return scope.unsqueeze(scope.reshape(scope.transpose(table, 1, 0), [self._count, 0]), 2)
