"""Finds a model's weights and their roles from the structure of its graph."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import openvino as ov

from ...core.weight import Operation, Role, WeightInfo, weight_like
from ...ir.deferred import STORED, Deferred, is_joined, slabs_of
from ...ir.guards import is_of_a_guard
from ...ir.nodes import FLOAT_NAMES, all_nodes, consumers, producers, reachable, type_name
from ...ir.three_bits import is_for_another_runtime
from .compressed import compressed_weight
from .decompress import scaled_from
from .transforms import is_added
from .uses import RESHAPES, Use, uses_of

_SCORING = ("Softmax", "LogSoftmax", "Sigmoid", "Convert", "Add", "Subtract", "Multiply", "Divide", "Select", *RESHAPES)
_EVEN_SHARES = "a router with sigmoid scores gives its last choice a full share, so a changed choice costs much"
_GATE_NARROWING = 16
_ROLE_ORDER = (Role.EMBEDDING, Role.CONVOLUTION, Role.EXPERT, Role.LINEAR, Role.OTHER)


@dataclass(frozen=True)
class Anchor:
    """Where a weight lies in the graph."""

    constant: ov.Node
    uses: list[Use]
    stored_in: frozenset[int]  # the constants whose bytes the weight counts
    scaled: ov.Node | None = None  # gives the float values, if the constant holds codes

    @property
    def slabs(self) -> list[ov.Node]:
        return slabs_of(self.constant) if self.scaled is None else [self.scaled]


def discover(model: ov.Model) -> list[tuple[WeightInfo, Anchor]]:
    """The weights, in the order of their first consumers."""
    nodes = list(all_nodes(model))
    kinds = [node.get_type_name() for node in nodes]
    constants = [node for node, kind in zip(nodes, kinds, strict=True) if kind in STORED and not is_of_a_guard(node)]
    types = [type_name(constant) for constant in constants]
    codes = (constant for constant, kind in zip(constants, types, strict=True) if kind != "i64")
    misread = ("u3",) if "u3" in types and is_for_another_runtime(model) else ()  # until the model is repacked
    found = [pair for constant in codes if (pair := _compressed_weight(constant, misread))]
    joined = (node for node, kind in zip(nodes, kinds, strict=True) if kind == "Concat" and is_joined(node))
    found += [pair for node in joined if type_name(node) in FLOAT_NAMES and (pair := _float_weight(node))]
    claimed = {key for _, anchor in found for key in anchor.stored_in - {anchor.constant.get_instance_id()}}
    found += [pair for c, t in zip(constants, types, strict=True) if t in FLOAT_NAMES and (pair := _float_weight(c))]
    found = [(weight, anchor) for weight, anchor in found if anchor.constant.get_instance_id() not in claimed]
    found = [(_protected(weight) if is_added(model, weight.name) else weight, anchor) for weight, anchor in found]

    position = {node.get_instance_id(): index for index, node in enumerate(nodes)}

    def places(anchor: Anchor, role: Role | None = None) -> list[int]:
        uses = [use for use in anchor.uses if role in (None, use.role)]
        return [position.get(use.consumer.get_instance_id(), -1) for use in uses] or [-1]

    found.sort(key=lambda pair: min(places(pair[1])))
    head = max(found, key=lambda pair: max(places(pair[1], Role.LINEAR)), default=(None, None))[0]
    head = head if head is not None and not _joins_a_stream(dict(found)[head]) else None
    scores = _scores_for_top_k([node for node, kind in zip(nodes, kinds, strict=True) if kind == "TopK"])
    return [(_with_final_role(weight, anchor, weight is head, scores), anchor) for weight, anchor in found]


def _protected(weight: WeightInfo) -> WeightInfo:
    return replace(weight, obstacle="an earlier compression added it, and relies on its values")


def _joins_a_stream(anchor: Anchor) -> bool:
    """Whether its product is added to values that went around it, as that of an encoder's last layer is."""
    products = [use.consumer for use in anchor.uses if use.role == Role.LINEAR]
    after = reachable(products, lambda node: [each for each in consumers(node) if each.get_type_name() != "ShapeOf"])
    sources = (source for node in after.values() if node.get_type_name() == "Add" for source in producers(node))
    return any(source.get_instance_id() not in after and _varies(source) for source in sources)


def _varies(node: ov.Node) -> bool:
    sources = reachable([node], lambda each: () if each.get_type_name() == "ShapeOf" else producers(each))
    return any(each.get_type_name() == "Parameter" for each in sources.values())


def _scores_for_top_k(top_ks: list[ov.Node]) -> set[int]:
    starts = [node.input_value(0).get_node() for node in top_ks]
    return set(reachable(starts, lambda node: producers(node) if node.get_type_name() in _SCORING else ()))


def _with_final_role(weight: WeightInfo, anchor: Anchor, is_last: bool, scores: set[int]) -> WeightInfo:
    if weight.role != Role.LINEAR:
        return weight
    if math.prod(weight.shape[:-2]) > 1:
        return replace(weight, role=Role.EXPERT)
    if any(use.consumer.get_instance_id() in scores for use in anchor.uses):
        by_sigmoid = any(node.get_type_name() == "Sigmoid" for use in anchor.uses for node in consumers(use.consumer))
        return replace(weight, role=Role.ROUTER, obstacle=weight.obstacle or (_EVEN_SHARES if by_sigmoid else None))
    if is_last:
        return replace(weight, role=Role.HEAD)
    return replace(weight, role=Role.ROUTER) if _is_a_gate(weight, anchor) else weight


def _is_a_gate(weight: WeightInfo, anchor: Anchor) -> bool:
    """A few outputs that each scale many values, as of a shared expert or a recurrence. It saves next to no bytes."""
    if weight.count // weight.reduction * _GATE_NARROWING > weight.reduction:
        return False
    after = reachable(
        (reader for use in anchor.uses for reader in consumers(use.consumer)),
        lambda node: consumers(node) if node.get_type_name() == "Add" and not _varies(producers(node)[1]) else (),
    )
    return any(node.get_type_name() in ("Sigmoid", "SoftPlus") for node in after.values())


def _compressed_weight(codes: ov.Node, misread: Collection[str]) -> tuple[WeightInfo, Anchor] | None:
    if (weight := compressed_weight(codes)) is None:
        return None
    size = sum(constant.get_byte_size() for constant in weight.constants.values())
    scaled = None if type_name(codes) in misread else scaled_from(codes)
    uses = uses_of(scaled) if scaled is not None else []
    readers = [use for use in uses if use.consumer.get_type_name() != "ShapeOf"]
    if scaled is None or not readers or _obstacle(readers, FLOAT_NAMES[type_name(scaled)]):
        info = _weight_info(codes, weight.uses, weight.precision, size, None)
        return info, Anchor(codes, weight.uses, frozenset(weight.constants))
    info = _weight_info(codes, readers, weight.precision, size, None)
    return replace(info, rounded_as=weight.precision, is_computed=True), Anchor(
        codes, uses, frozenset(weight.constants), scaled
    )


def _float_weight(constant: ov.Node) -> tuple[WeightInfo, Anchor] | None:
    shape = tuple(constant.shape)
    if math.prod(shape) == 1:
        return None
    uses = uses_of(constant)
    readers = [use for use in uses if use.consumer.get_type_name() != "ShapeOf"]
    multiplied = any(use.axes or use.consumer.get_type_name() == "MatMul" for use in readers)
    if not readers or not (multiplied or weight_like(shape)):
        return None
    precision, slabs = FLOAT_NAMES[type_name(constant)], slabs_of(constant)
    weight = _weight_info(
        constant, readers, precision, sum(s.get_byte_size() for s in slabs), _obstacle(readers, precision)
    )
    if computed := [slab.weight for slab in slabs if isinstance(slab, Deferred)]:
        rounded_as = "; ".join(dict.fromkeys(each.rounded_as for each in computed if each.rounded_as))
        weight = replace(weight, rounded_as=rounded_as, is_computed=True)
    return weight, Anchor(constant, uses, frozenset(slab.get_instance_id() for slab in slabs))


def _obstacle(uses: list[Use], precision: str) -> str | None:
    if others := sorted({use.consumer.get_type_name() for use in uses if not use.axes}):
        if others == ["MatMul"]:
            return "it is a vector"
        return f"it is read by {' and '.join(others)}, which the runtime gives float values"
    # One compressed constant that is read both ways also crashes the CPU plugin.
    if len({(use.shape, use.axes) for use in uses}) > 1:
        return "its consumers read it along different axes"
    return "it is float64" if precision == "float64" else None


def _weight_info(constant: ov.Node, uses: list[Use], precision: str, size: int, obstacle: str | None) -> WeightInfo:
    main = min(uses, key=lambda use: (_ROLE_ORDER.index(use.role), use.shape, use.axes))
    readers = sorted({Operation(use.consumer.get_friendly_name(), use.consumer.get_type_name()) for use in uses})
    name = constant.get_friendly_name()
    return WeightInfo(
        name, main.role, main.shape, main.axes, precision, size, (Operation(name, "Constant"), *readers), obstacle
    )
