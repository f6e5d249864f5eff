"""A block's keys and values, and attention to them."""

from ..heads import attention, joined
from ..nodes import Port, Scope, f32, i64, width_of
from .masks import Masks, PictureMasks
from .parts import Context
from .positions import Positions


class Cache:
    """It is made before the block's heads are turned, since their positions may follow from its length."""

    def __init__(self, context: Context, index: int, heads: int, widths: tuple[int, int]) -> None:
        self._context, self._heads, self._widths = context, heads, widths
        kinds = zip(("key", "value"), widths, strict=True) if context.has_state else ()
        self._states = [context.read_state(index, kind, [heads, -1, width]) for kind, width in kinds]
        self._masks = context.once(_masks_of, context, self._states[0][1] if self._states else None)
        self.positions = context.once(_positions_of, context, self._masks)
        self._held: list[Port] = []

    def add(self, scope: Scope, key: Port, value: Port) -> None:
        self._held = [key, value]
        for place, (variable, past) in enumerate(self._states):
            self._held[place] = scope.concat([past, self._held[place]], -2)
            self._context.write_state(variable, self._held[place])

    def attended(
        self,
        scope: Scope,
        query: Port,
        scale: float,
        window: int | None = None,
        *,
        cap: float | None = None,
        sinks: Port | None = None,
    ) -> Port:
        """As [batch, tokens, heads × width]."""
        heads, mask = width_of(query, 1), self._masks.of(window)
        key, value = (self._repeated(scope, *pair, heads) for pair in zip(self._held, self._widths, strict=True))
        if cap is None:
            mixed = attention(scope, query, key, value, mask, f32(scale), *filter(None, [sinks]))
        else:  # OpenVINO's fused attention has no soft cap
            scaled = scope.scaled(query, scale / cap)  # so that f16 holds the products
            scores = scope("matmul", "MatMul", scaled, key, transpose_a=False, transpose_b=True)
            capped = scope.scaled(scope("tanh", "Tanh", scores), cap)
            shares = scope("softmax", "Softmax", scope.add(capped, mask), axis=-1)
            mixed = scope("matmul", "MatMul", shares, value, transpose_a=False, transpose_b=False)
        return joined(scope, mixed, heads * self._widths[1])

    def _repeated(self, scope: Scope, held: Port, width: int, heads: int) -> Port:
        """Each KV head, once for each query head that reads it."""
        if heads == self._heads:
            return held
        sizes = self._heads, heads // self._heads, width
        shape = self._context.once(_repeated_shape, scope, held, self._masks.total_length, *sizes[1:], key=sizes)
        return scope.reshape(scope.expand(scope.unsqueeze(held, 2), shape), [0, heads, -1, width])


def _repeated_shape(scope: Scope, held: Port, length: Port, times: int, width: int) -> Port:
    return scope.concat([scope.pick(scope.shape_of(held), [0, 1]), i64([times]), length, i64([width])], 0)


def _masks_of(context: Context, first_cache: Port | None) -> Masks:
    scope, inputs = context.model, context.inputs
    past = scope.pick(scope.shape_of(first_cache), 2) if first_cache else i64(0)
    if "token_type_ids" in inputs:
        return PictureMasks(scope, inputs, context.stream_shape, past, in_full_attention=context.pictures_in_full)
    return Masks(scope, inputs["attention_mask"], context.stream_shape, past)


def _positions_of(context: Context, masks: Masks) -> Positions:
    scope = context.model
    return Positions(scope, context.inputs.get("position_ids") or scope.unsqueeze(masks.places, 0))
