"""Where to cut a graph for a backward pass: at its waists, where one tensor carries all that flows through it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import openvino as ov

from ...ir.nodes import key_of, producers, reachable
from ..head import head_input
from ..stepwise import in_pieces, weighted_nodes
from .chain import depending_on, in_order, reaching


class Probe(NamedTuple):
    output: ov.Output  # whose gradient is wanted
    beside: ov.Output | None = None  # an input of its node, whose value is wanted too


@dataclass(frozen=True)
class Cuts:
    wanted: list[list[ov.Output]]  # of each segment
    outputs: list[Hashable]
    probes: list[tuple[Hashable, Hashable]]
    reached: set[Hashable]  # the tensors that get a gradient
    head: int  # the first segment of a language model's head, or else their number
    states: Hashable  # the head's input
    vocabulary: int


def cuts_of(
    model: ov.Model, outputs: Sequence[ov.Output], probes: Sequence[Probe], most_values: Callable[[ov.Node], int]
) -> Cuts:
    """A head's product is split into runs of rows, which changes the model."""
    weighted, states = weighted_nodes(model), _states(model, outputs)
    pieces: list[ov.Output] = []
    if states is not None:
        head = [each for each in weighted if key_of(each[0].input_value(0)) == key_of(states)]
        for node, values in head:
            old, reader = key_of(node.output(0)), next(iter(node.output(0).get_target_inputs()))
            pieces += [piece.output(0) for piece, _ in in_pieces(node, values, most_values(node))]
            new = reader.get_source_output()
            outputs = [new if key_of(each) == old else each for each in outputs]
            probes = [each._replace(output=new) if key_of(each.output) == old else each for each in probes]
    nodes = in_order(outputs)
    reached = reaching(outputs, nodes, depending_on((probe.output for probe in probes), nodes))
    body = nodes if states is None else in_order([states])
    wanted = [[waist] for waist in _waists(body, [node for node, _ in weighted], probes)]
    wanted += [] if states is None else [[states]]
    head_start = len(wanted) + (states is None)
    wanted += [*([piece] for piece in pieces if len(pieces) > 1), list(outputs)]
    segment_of = _segments_by_node(wanted)
    for probe in (probe for probe in probes if key_of(probe.output) in reached):
        wanted[segment_of[probe.output.get_node().get_instance_id()]] += filter(None, probe)
    keys: list[tuple[Hashable, Hashable]] = [(key_of(at), beside and key_of(beside)) for at, beside in probes]
    vocabulary = 1 if states is None else outputs[0].get_partial_shape()[2].get_length()
    return Cuts(wanted, [*map(key_of, outputs)], keys, reached, head_start, states and key_of(states), vocabulary)


def _states(model: ov.Model, outputs: Sequence[ov.Output]) -> ov.Output | None:
    """The input of a head that takes any number of positions."""
    if list(map(key_of, outputs)) != [key_of(model.get_results()[0].input_value(0))]:
        return None
    states = head_input(model)
    shape = outputs[0].get_partial_shape()
    return states if states is not None and shape[1].is_dynamic and shape[2].is_static else None


def _waists(nodes: Sequence[ov.Node], weighted: Collection[ov.Node], probes: Sequence[Probe]) -> Iterator[ov.Output]:
    """The first after each run of weights. A tensor that spans half the graph, such as a position bias, is ignored."""
    flowing = depending_on([*(node.output(0) for node in weighted), *(probe.output for probe in probes)], nodes)
    last_read = {key_of(source): place for place, node in enumerate(nodes) for source in node.input_values()}
    ending: dict[int, list[Hashable]] = defaultdict(list)
    live, has_weights, heavy = dict[Hashable, ov.Output](), False, {node.get_instance_id() for node in weighted}
    for place, node in enumerate(nodes[:-1]):
        for key in ending.pop(place, ()):
            del live[key]
        for output in node.outputs() if node.get_type_name() != "Parameter" else ():
            if (key := key_of(output)) in flowing and 0 < last_read.get(key, 0) - place <= len(nodes) / 2:
                live[key] = output
                ending[last_read[key]].append(key)
        has_weights |= node.get_instance_id() in heavy
        if has_weights and list(live) == [key_of(node.output(0))]:
            yield node.output(0)
            has_weights = False


def _segments_by_node(wanted: Sequence[Sequence[ov.Output]]) -> dict[int, int]:
    """The first segment that needs each node."""
    found: dict[int, int] = {}
    for index, outputs in enumerate(wanted):
        new = reachable(
            (output.get_node() for output in outputs),
            lambda node: () if node.get_instance_id() in found else producers(node),
        )
        found.update({key: index for key in new if key not in found})
    return found
