"""The mixtures of experts, which are feed-forward parts. They differ in their routers, and in what all tokens share."""

from collections.abc import Sequence

from ..fields import Fields
from ..layers import Layers
from ..nodes import HIDDEN, Port, Scope, f32, i64, width_of
from .experts import Choice, Experts, experts_in, normalized, top_k
from .mlp import MATRICES, Mlp, activation_of, mlp
from .parts import Context, Part


class Mixture:
    """Its router takes a softmax, and then the likeliest experts."""

    router = "gate"  # its module

    def __init__(
        self, fields: Fields, blocks: Sequence[int], *, module: str = "mlp", matrices: tuple[str, ...] = MATRICES
    ) -> None:
        self._module = module  # its name in the checkpoint, which is not always that in the graph
        self._experts = Experts(fields, matrices)
        self._normalized = fields.optional_flag("norm_topk_prob", otherwise=True)
        self.blocks = blocks
        if fields.has("decoder_sparse_step"):
            step = fields.size("decoder_sparse_step")
            dense = fields.items("mlp_only_layers") or []
            self.blocks = [index for index in blocks if index not in dense and (index + 1) % step == 0]

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, scope, stored = context.layers, block / "mlp", block / self._module
        tokens = scope.reshape(source, [-1, width_of(source)], special_zero=False)
        scores = self._experts.scores(layers, scope / self.router, stored / self.router, tokens)
        choice = self._choice(layers, scope / self.router, scores)
        total = self._experts.mixed(layers, scope / "experts", stored / "experts", tokens, choice)
        if shared := self._shared(context, block, index, tokens):
            total = scope.add(total, shared)
        return scope.reshape(total, context.stream_shape, special_zero=False)

    def _choice(self, layers: Layers, router: Scope, scores: Port) -> Choice:
        choice = top_k(router, router("softmax", "Softmax", scores, axis=-1), self._experts.top_k)
        return normalized(router, choice) if self._normalized else choice

    def _shared(self, context: Context, block: Scope, index: int, tokens: Port) -> Port | None:
        """What an expert that takes every token adds."""
        return None


class QwenMixture(Mixture):
    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        super().__init__(fields, blocks)
        self._mlp = mlp(fields, blocks, module="mlp.shared_expert", inner="shared_expert_intermediate_size")

    def _shared(self, context: Context, block: Scope, index: int, tokens: Port) -> Port:
        scope = block / "mlp"
        gate = scope.sigmoid(context.layers.linear(scope / "shared_expert_gate", tokens, 1))
        return scope.multiply(gate, self._mlp.output(context, block, index, tokens))


class GraniteMixture(Mixture):
    router = "router"

    def __init__(self, fields: Fields, blocks: Sequence[int], shared: Mlp) -> None:
        super().__init__(fields, blocks, module="block_sparse_moe")
        self._mlp = shared

    def _shared(self, context: Context, block: Scope, index: int, tokens: Port) -> Port:
        return self._mlp.output(context, block, index, tokens)


def granite_feed_forward(fields: Fields, blocks: Sequence[int]) -> Part:
    """Some have the shared expert alone."""
    matrices = "input_linear", "output_linear"
    shared = mlp(fields, blocks, module="shared_mlp", matrices=matrices, inner="shared_intermediate_size")
    return GraniteMixture(fields, blocks, shared) if experts_in(fields) else shared


class GptOssMixture(Mixture):
    router = "router"

    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        super().__init__(fields, blocks, matrices=("gate_up_proj", "down_proj"))

    def _choice(self, layers: Layers, router: Scope, scores: Port) -> Choice:
        biased = router("linear", "Add", scores, f32(layers.values(router, "bias", self._experts.count), 2))
        best = top_k(router, biased, self._experts.top_k)
        return Choice(router("softmax", "Softmax", best.shares, axis=1), best.experts)


class DeepseekMixture(Mixture):
    """Its router picks groups of experts first. A bias steers the choice, and leaves the shares alone."""

    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        super().__init__(fields, [index for index in blocks if index >= fields.size("first_k_dense_replace", least=0)])
        self._groups = fields.size("n_group")
        if self._experts.count % self._groups or self._experts.count < 2 * self._groups:
            raise fields.wrong("n_group", f"a divisor of the {self._experts.count} experts that leaves two in a group")
        self._top_groups = fields.size("topk_group", most=self._groups)
        self._scale = fields.number("routed_scaling_factor")
        inner = self._experts.inner * fields.size("n_shared_experts")
        self._mlp = Mlp(blocks, inner, activation_of(fields), "mlp.shared_experts")

    def _choice(self, layers: Layers, router: Scope, scores: Port) -> Choice:
        chances = router.sigmoid(scores)
        steered = router.add(chances, f32(layers.values(router, "e_score_correction_bias", self._experts.count), 2))
        if self._top_groups < self._groups:
            steered = self._in_the_best_groups(router, steered)
        chosen = top_k(router, steered, self._experts.top_k).experts
        choice = Choice(router("gather", "GatherElements", chances, chosen, axis=1), chosen)
        choice = normalized(router, choice) if self._normalized else choice
        return Choice(router.scaled(choice.shares, self._scale), chosen)

    def _in_the_best_groups(self, router: Scope, scores: Port) -> Port:
        """A group counts as much as its two best."""
        grouped = router.reshape(scores, [0, self._groups, self._experts.count // self._groups])
        best = top_k(router, router.sum(top_k(router, grouped, 2).shares, -1), self._top_groups).experts
        matches = router("eq", "Equal", router.unsqueeze(best, 1), i64([[[group] for group in range(self._groups)]]))
        is_among = router("any", "ReduceLogicalOr", matches, i64([2]), keep_dims=True)
        return router.reshape(router("masked_fill", "Select", is_among, grouped, f32(HIDDEN)), [0, self._experts.count])

    def _shared(self, context: Context, block: Scope, index: int, tokens: Port) -> Port:
        return self._mlp.output(context, block, index, tokens)
