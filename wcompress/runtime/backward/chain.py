"""The chain rule: adds to a graph the nodes that compute its gradients."""

from collections.abc import Collection, Hashable, Iterable, Sequence

import openvino as ov

from ...ir.nodes import key_of, producers
from . import elementwise, movement, products, reductions, spatial
from .expressions import NoRuleError, Tensor
from .recurrences import LoopRule
from .step import Rule, Step

RULES = {**elementwise.RULES, **movement.RULES, **reductions.RULES, **products.RULES, **spatial.RULES}


def in_order(ends: Iterable[ov.Output]) -> list[ov.Node]:
    """The nodes that these need, each after its own inputs and as late as it can be."""
    found, pending = dict[int, ov.Node](), [(end.get_node(), False) for end in ends][::-1]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            found.setdefault(node.get_instance_id(), node)
        elif node.get_instance_id() not in found:
            pending += [(node, True), *((source, False) for source in reversed(producers(node)))]
    return list(found.values())


def depending_on(starts: Iterable[ov.Output], nodes: Sequence[ov.Node]) -> set[Hashable]:
    """The starts, and the floats that are computed from them without passing through whole numbers."""
    found: set[Hashable] = set(map(key_of, starts))
    for node in nodes:
        if any(key_of(source) in found for source in node.input_values()):
            found.update(key_of(output) for output in node.outputs() if output.get_element_type().is_real())
    return found


def _rule(node: ov.Node, port: int) -> Rule:
    kind = node.get_type_name()
    if kind == "Loop":
        return lambda step: _LOOP_RULE(step, port)
    if (rules := RULES.get(kind)) is None:
        raise NoRuleError(kind)
    if callable(rules):
        return lambda step: rules(step, port)
    if port >= len(rules) or (rule := rules[port]) is None:
        raise NoRuleError(f"input {port} of {kind}")
    return rule


def reaching(ends: Iterable[ov.Output], nodes: Sequence[ov.Node], varying: Collection[Hashable]) -> set[Hashable]:
    """Those of the `varying` tensors that a gradient from the ends comes to. Raises if a rule on the way is lacking."""
    found: set[Hashable] = {key for key in map(key_of, ends) if key in varying}
    for node in reversed(nodes):
        if any(key_of(output) in found for output in node.outputs()):
            for port, key in enumerate(map(key_of, node.input_values())):
                if key in varying:
                    _rule(node, port)
                    found.add(key)
    return found


def gradients_of(seeds: Sequence[tuple[ov.Output, Tensor]], wanted: Sequence[ov.Output]) -> list[Tensor]:
    """At each wanted tensor, as float32, given those at the `seeds`. Zeros where no seed depends on it."""
    nodes, found = in_order(output for output, _ in seeds), dict[Hashable, Tensor]()
    varying = depending_on(wanted, nodes)

    def add(key: Hashable, gradient: Tensor) -> None:
        found[key] = found[key] + gradient if key in found else gradient

    for output, seed in seeds:
        add(key_of(output), seed)
    for node in reversed(nodes):
        step = Step(node, [found.get(key_of(output)) for output in node.outputs()])
        for port, key in enumerate(map(key_of, node.input_values()) if any(step.gradients) else ()):
            if key in varying:
                add(key, _rule(node, port)(step))
    return [found.get(key_of(output)) or Tensor(output).filled(0.0) for output in wanted]


_LOOP_RULE = LoopRule(gradients_of)  # which it needs for the body
