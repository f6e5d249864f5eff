"""What recurrent mixers share: a short convolution with a state, and a Loop over the tokens.

The nodes are optimum's, which the plugins and paged attention replace by kernels of their own.
"""

from collections.abc import Callable, Sequence

import numpy as np
import openvino as ov
import openvino.opset14 as opset

from ..nodes import END, Port, Scope, constant, given, i32, i64, width_of
from .parts import Context

# From the state and one token's slice of each input, to the next state and the token's output.
Step = Callable[..., tuple[Port, Port]]


def without_padding(context: Context, scope: Scope, values: Port) -> Port:
    """Zeros in the place of padding, which would otherwise reach the state."""
    return scope.multiply(values, context.once(_is_text, context))


def _is_text(context: Context) -> Port:
    scope = context.model
    mask = _last(scope, context.inputs["attention_mask"], scope.pick(context.stream_shape, [1]), 1)
    return scope.convert(scope.unsqueeze(mask, 2), "f32")


def _last(scope: Scope, source: Port, count: Port, axis: int) -> Port:
    return scope("slice", "Slice", source, scope.multiply(count, i64([-1])), i64([END]), i64([1]), i64([axis]))


def convolved(context: Context, scope: Scope, index: int, values: Port, length: int, *, bias: bool) -> Port:
    """Each channel of [batch, channels, tokens], with its last few values before."""
    channels = width_of(values, 1)
    variable, past = context.read_state(index, "conv", [channels, length])
    whole = scope.concat([past, values], -1)
    context.write_state(variable, _last(scope, whole, scope.pick(scope.shape_of(past), [2]), 2))
    result = context.layers.depthwise(scope, whole, channels, length, bias=bias)
    return _last(scope, result, scope.pick(scope.shape_of(values), [2]), 2)


def recurred(
    context: Context,
    scope: Scope,
    index: int,
    step: Step,
    inputs: Sequence[tuple[Port, Sequence[int]]],
    *,
    axis: int,
    state_shape: Sequence[int],
    like: Port,
) -> Port:
    """The outputs of all the tokens, which lie along `axis`, in the shape of `like`.

    Each input comes with the shape of one token's slice, as the body declares it.
    """
    variable, past = context.read_state(index, "ssm", state_shape)
    shape, inner = scope.shape_of(like), Scope()
    time = given("timestep", [], "i32")
    slices = [given(f"input_{place}", sizes, "f32") for place, (_, sizes) in enumerate(inputs)]
    state, outputs = given("state", [-1] * 4, "f32"), given("outputs", [-1] * 4, "f32")
    next_state, output = step(inner, state, *slices)
    next_outputs = inner(
        "scatter", "ScatterUpdate", outputs, inner("time", "Unsqueeze", time, i32(0)), output, i32(axis)
    )
    ends = {"goes_on": constant([True], np.bool_), "next_state": next_state, "next_outputs": next_outputs}
    for name, port in ends.items():
        port.get_tensor().set_names({name})
    results = [ov.op.Result(port) for port in ends.values()]
    body = ov.Model(results, [port.get_node() for port in (time, *slices, state, outputs)], "body")
    for place, node in enumerate(body.get_ordered_ops()):
        node.set_friendly_name(f"{node.get_type_name()}_{place}")

    loop = opset.loop(scope.convert(scope.pick(shape, axis), "i32"), constant(True, np.bool_))
    loop.set_friendly_name(f"__module.{scope.path}/Loop")
    loop.set_function(body)
    for piece, (whole, _) in zip(slices, inputs, strict=True):
        loop.set_sliced_input(piece.get_node(), whole, 0, 1, 1, -1, axis)
    loop.set_merged_input(state.get_node(), past, next_state)
    loop.set_merged_input(outputs.get_node(), scope.zeros(shape), next_outputs)
    loop.set_special_body_ports([0, 0])
    last = [loop.get_iter_value(port, -1) for port in (next_outputs, next_state)]

    flat = scope.concat([scope.reshape(end, [-1], special_zero=False) for end in last], 0)
    count = scope("numel", "ReduceProd", shape, i64([0]), keep_dims=True)
    first, second = (
        scope("slice", "Slice", flat, *run, i64([1]), i64([0])) for run in [(i64([0]), count), (count, i64([END]))]
    )
    context.write_state(variable, scope.reshape(second, scope.shape_of(past), special_zero=False))
    return scope.reshape(first, shape, special_zero=False)


def widened(scope: Scope, source: Port, axis: int) -> Port:
    """With a new axis that is given in 32 bits, as optimum's recurrences have it."""
    return scope("unsqueeze", "Unsqueeze", source, i32(axis))
