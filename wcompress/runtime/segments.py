"""Cuts a graph into segments that run one after another, so that only one is ever compiled."""

from collections.abc import Collection, Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ..ir.nodes import key_of, producers, type_name
from .feeds import dtype_of, shape_of

Tensors = dict[Hashable, NDArray[Any]]
Live = MutableMapping[Hashable, NDArray[Any]]


@dataclass(frozen=True)
class Segment:
    model: ov.Model | None  # None if all that is wanted of it exists already
    inputs: list[Hashable]
    outputs: list[Hashable]


def without_state(model: ov.Model) -> None:
    """Every cache reads as empty, as it does for a prompt."""
    for node in model.get_ordered_ops():
        if node.get_type_name() == "ReadValue":
            output = node.output(0)
            if node.get_input_size():
                initial = node.input_value(0)
            else:
                initial = opset.constant(np.zeros(shape_of(output, 1, 0), dtype_of(output))).output(0)
            for port in output.get_target_inputs():
                port.replace_source_output(initial)


def cut(wanted: Sequence[Sequence[ov.Output]], as_stored: Collection[Hashable] = ()) -> Iterator[Segment]:
    """One segment for each list of outputs, holding the nodes that they need and no earlier one did.

    It takes the graph apart, so give it a clone. Tensors are named by `key_of`. Those of 16 bits pass between
    segments as f32, but for the inputs that stay `as_stored`.
    """
    owner = _owners(wanted)
    nodes: list[list[ov.Node]] = [[] for _ in wanted]
    for node, index in owner.values():
        nodes[index].append(node)
    exports: list[dict[Hashable, ov.Output]] = [{} for _ in wanted]
    imports: list[dict[Hashable, tuple[ov.Output, list[ov.Input]]]] = [{} for _ in wanted]

    def export(output: ov.Output) -> None:
        if (found := owner.get(output.get_node().get_instance_id())) is not None:
            exports[found[1]][key_of(output)] = output

    for index, outputs in enumerate(wanted):
        for output in outputs:
            export(output)
        for port in (port for node in nodes[index] for port in node.inputs()):
            source = port.get_source_output()
            found = owner.get(source.get_node().get_instance_id())
            if source.get_node().get_type_name() == "Parameter" or (found and found[1] != index):
                imports[index].setdefault(key_of(source), (source, []))[1].append(port)
                export(source)
    types = {
        key: (source.get_partial_shape(), type_name(source)) for each in imports for key, (source, _) in each.items()
    }
    for imported, exported in zip(imports, exports, strict=True):
        parameters = [_parameter(*types[key], ports, key not in as_stored) for key, (_, ports) in imported.items()]
        results = [opset.result(opset.convert(o, "f32") if _is_narrow(type_name(o)) else o) for o in exported.values()]
        yield Segment(ov.Model(results, parameters) if results else None, list(imported), list(exported))


def _owners(wanted: Sequence[Sequence[ov.Output]]) -> Mapping[int, tuple[ov.Node, int]]:
    """The segment of each node that depends on an input. The rest are constants, which any segment may read."""
    owner: dict[int, tuple[ov.Node, int]] = {}
    varies: dict[int, bool] = {}
    for index, outputs in enumerate(wanted):
        pending = [(output.get_node(), False) for output in outputs]
        while pending:
            node, sources_done = pending.pop()
            key = node.get_instance_id()
            if key in varies:
                continue
            if not sources_done:
                pending += [(node, True), *((source, False) for source in producers(node))]
            elif node.get_type_name() == "Parameter":
                varies[key] = True
            else:
                varies[key] = any(varies[source.get_instance_id()] for source in producers(node))
                if varies[key]:
                    owner[key] = node, index
    return owner


def _is_narrow(name: str) -> bool:
    return name in ("f16", "bf16")


def _parameter(shape: ov.PartialShape, kind: str, ports: Sequence[ov.Input], may_widen: bool) -> ov.Node:
    widens = may_widen and _is_narrow(kind)
    parameter = ov.op.Parameter(ov.Type.f32 if widens else ports[0].get_element_type(), shape)
    source = opset.convert(parameter, kind) if widens else parameter
    for port in ports:
        port.replace_source_output(source.output(0))
    return parameter


def with_constants(model: ov.Model, fixed: Mapping[int, NDArray[Any]]) -> ov.Model:
    """In the place of those inputs. The runtime then lays them out once, and not on every call."""
    if not fixed:
        return model
    model = model.clone()
    for place, parameter in enumerate(model.get_parameters()):
        if (values := fixed.get(place)) is not None:
            parameter.output(0).replace(ov.op.Constant(values, shared_memory=values.flags.writeable).output(0))
            model.remove_parameter(parameter)
    return model


def stand_in(output: ov.Output) -> Hashable:
    """Puts an input in its place, and returns that input's key."""
    parameter = opset.parameter(output.get_partial_shape(), output.get_element_type()).output(0)
    for port in output.get_target_inputs():
        port.replace_source_output(parameter)
    return key_of(parameter)
