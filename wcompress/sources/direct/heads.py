"""What every kind of attention does with its heads."""

from .nodes import END, HIDDEN, Port, Scope, f32, i32, rank_of, width_of


def heads_of(scope: Scope, projected: Port, count: int) -> Port:
    """[batch, tokens, heads × width] as [batch, heads, tokens, width]."""
    return by_head(scope, scope.reshape(projected, [0, 0, count, width_of(projected) // count]))


def by_head(scope: Scope, heads: Port) -> Port:
    """From [batch, tokens, heads, width]."""
    return scope.transpose(heads, 0, 2, 1, 3) if width_of(heads, 2) > 1 else scope.reshape(heads, [0, 1, -1, 0])


def attention(scope: Scope, *operands: Port) -> Port:
    """Of queries, keys and values, and then as many as are given of a mask, a scale and sinks."""
    return scope("scaled_dot_product_attention", "ScaledDotProductAttention", *operands, causal=False)


def joined(scope: Scope, heads: Port, width: int) -> Port:
    """The reverse of `heads_of`."""
    return scope.reshape(scope.transpose(heads, 0, 2, 1, 3), [0, 0, width])


def rotated(scope: Scope, heads: Port, cos: Port, sin: Port, width: int) -> Port:
    """Each value of the first half is turned with its partner in the second."""
    last = rank_of(heads) - 1
    minus_one = scope("neg", "Convert", i32(-1), destination_type="f32")
    negated = scope("neg", "Multiply", scope.slice(heads, width // 2, END, last), minus_one)
    swapped = scope.concat([negated, scope.slice(heads, 0, width // 2, last)], -1)
    return scope.add(scope.multiply(heads, cos), scope.multiply(swapped, sin))


def key_mask(scope: Scope, is_present: Port) -> Port:
    """From [batch, tokens], for an encoder, whose every token sees the same others."""
    return scope("where", "Select", scope.unsqueeze(is_present, 1, 2), f32(0), f32(HIDDEN))
