"""A node whose work is done in Python, and running a graph that has such nodes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import openvino as ov

from ..ir.nodes import constant_behind, key_of
from .runner import Function
from .segments import cut, stand_in

HOSTED = "Hosted"
Work = Callable[..., Sequence[Any]]  # from the values of a node's inputs to those of its outputs


class Hosted(ov.Op):  # type: ignore[misc]
    """Its outputs are f32. The runtime never sees it, since `in_stages` takes it out."""

    def __init__(self, inputs: Sequence[ov.Output], work: Work, shapes: Sequence[ov.PartialShape]) -> None:
        self.work, self._shapes = work, shapes
        super().__init__(self, list(inputs))

    def validate_and_infer_types(self) -> None:
        for index, shape in enumerate(self._shapes):
            self.set_output_type(index, ov.Type.f32, shape)

    def clone_with_new_inputs(self, inputs: Sequence[ov.Output]) -> "Hosted":
        return Hosted(inputs, self.work, self._shapes)

    def visit_attributes(self, visitor: object) -> NoReturn:
        raise RuntimeError("A node that only Python can run was to be compiled or saved")


def has_hosted(model: ov.Model) -> bool:
    return any(node.get_type_name() == HOSTED for node in model.get_ops())


def in_stages(model: ov.Model, compiled: Callable[[ov.Model], Function]) -> Function:
    """The stages between its hosted nodes are `compiled`. An input that only those read may be any object."""
    if not has_hosted(model):
        return compiled(model)
    model = model.clone()
    nodes = [node for node in model.get_ordered_ops() if isinstance(node, Hosted)]
    made = [list(map(stand_in, node.outputs())) for node in nodes]
    wanted = [*(node.input_values() for node in nodes), [result.input_value(0) for result in model.get_results()]]
    needs = [list(map(key_of, outputs)) for outputs in wanted]
    fixed = {key_of(each): values for own in wanted for each in own if (values := constant_behind(each)) is not None}
    inputs = [key_of(parameter.output(0)) for parameter in model.get_parameters()]
    segments = list(cut(wanted, set(inputs)))
    functions = [segment.model and compiled(segment.model) for segment in segments]
    last_read = {key: at for at, segment in enumerate(segments) for key in (*segment.inputs, *needs[at])}

    def run(values: Sequence[Any]) -> list[Any]:
        live: dict[Hashable, Any] = dict([*fixed.items(), *zip(inputs, values, strict=True)])
        for at, (segment, function) in enumerate(zip(segments, functions, strict=True)):
            if function is not None:
                live.update(zip(segment.outputs, function([live[key] for key in segment.inputs]), strict=True))
            if at < len(nodes):
                live.update(zip(made[at], nodes[at].work(*(live[key] for key in needs[at])), strict=True))
                live = {key: value for key, value in live.items() if last_read.get(key, at) > at}
        return [live[key] for key in needs[-1]]

    return run
