"""A decoder's whole graph, from its tokens to its logits."""

import json
from collections.abc import Sequence

import numpy as np
import openvino as ov

from .decoder import Decoder
from .layers import Layers
from .nodes import Port, Scope, f32
from .parts import Context

_RUNTIME_OPTIONS = {"ACTIVATIONS_SCALE_FACTOR": "8.0", "KV_CACHE_PRECISION": "f16"}


def graph_of(decoder: Decoder, layers: Layers) -> ov.Model:
    """Its last inputs stand for the weights, in the order of `layers.links`."""
    context = Context(layers)
    scope = context.model
    tokens = context.inputs["input_ids"]
    stream, table = layers.embedding(scope / "embed_tokens", tokens, own_module=decoder.family.embedding_module)
    if decoder.family.embedding_module:
        scale = np.array(decoder.embedding_scale).astype(layers.float_type)
        stream = (scope / "embed_tokens").multiply(stream, f32(scale, 3))
    elif decoder.embedding_scale != 1:
        stream = scope.multiply(stream, f32(decoder.embedding_scale, 3))
    states = []
    for index in range(decoder.depth):
        stream = _block(decoder, context, index, stream)
        states.append(stream)
    states[-1] = layers.norm(scope / "norm", stream)
    logits = layers.linear(context.root / "lm_head", states[-1], table if decoder.tied else None)
    logits = _scaled(decoder, context.root, logits)
    for name, port in (context.inputs | {"logits": logits}).items():
        port.get_tensor().set_names({name})
    parameters = [*(port.get_node() for port in context.inputs.values()), *layers.links]
    model = ov.Model([ov.op.Result(logits)], context.sinks, parameters, decoder.family.architecture)
    for index, node in enumerate(model.get_ordered_ops()):
        if node.get_friendly_name() == node.get_name():  # OpenVINO's own names count the nodes of the whole process
            node.set_friendly_name(f"{node.get_type_name()}_{index}")
    for name, value in _RUNTIME_OPTIONS.items():
        model.set_rt_info(value, ["runtime_options", name])
    if decoder.family.lists_hidden_states:
        model.set_rt_info(_located(states), "hidden_states_decoder_layers")
    return model


def _block(decoder: Decoder, context: Context, index: int, stream: Port) -> Port:
    scope = context.model / "layers" / index
    inner_norm = "pre_feedforward" if decoder.family.output_norms else "post_attention"
    for part, input_norm, output_norm in (
        (decoder.mixers[index], "input", "post_attention"),
        (decoder.feed_forwards[index], inner_norm, "post_feedforward"),
    ):
        source = context.layers.norm(scope / f"{input_norm}_layernorm", stream)
        context.stream_shape = context.once(context.model.shape_of, source)
        update = part.output(context, scope, index, source)
        if decoder.family.output_norms:
            update = context.layers.norm(scope / f"{output_norm}_layernorm", update)
        if decoder.residual_scale != 1:
            update = scope.multiply(update, f32(decoder.residual_scale, 3))
        stream = scope.add(stream, update)
    return stream


def _scaled(decoder: Decoder, scope: Scope, logits: Port) -> Port:
    if decoder.logits_divisor != 1:
        logits = scope("div", "Divide", logits, f32(decoder.logits_divisor, 3))
    if cap := decoder.logits_cap:
        logits = scope.multiply(scope("tanh", "Tanh", scope("div", "Divide", logits, f32(cap, 3))), f32(cap, 3))
    return logits


def _located(states: Sequence[Port]) -> str:
    places = [{"producer": state.get_node().get_friendly_name(), "output_index": 0} for state in states]
    return json.dumps({"layers": dict(enumerate(places))}, separators=(",", ":"))
