"""The inputs that can be rounded to 8 bits: those of products and convolutions that have a weight of their own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import openvino as ov

from ...core.weight import Role, WeightInfo
from ...ir.nodes import constant_behind, key_of, producers, reachable, readers_of, type_name
from .uses import Use

_CONVOLUTIONS = {"Convolution": 1, "GroupConvolution": 2}  # with the number of a kernel's axes before its inputs
_RECTIFIERS = ("Relu", "Clamp", "MaxPool")


@dataclass(frozen=True, eq=False)
class Site:
    source: ov.Output
    uses: dict[WeightInfo, Use]

    @property
    def is_spatial(self) -> bool:
        return next(iter(self.uses)).role == Role.CONVOLUTION

    @property
    def ports(self) -> list[ov.Input]:
        return [use.consumer.input(0) for use in self.uses.values()]

    @property
    def shortcuts(self) -> list[ov.Input]:
        """The residual additions that take the rounded tensor too, so that a network's stream never leaves 8 bits."""
        if not self.is_spatial or self.source.get_node().get_type_name() not in _RECTIFIERS:
            return []
        return [port for port in readers_of(self.source) if port.get_node().get_type_name() == "Add"]

    @property
    def pooling(self) -> ov.Node | None:
        """That gives the source. Rounding can come before it, where the convolution before does that at no cost."""
        node = self.source.get_node()
        is_all = len(readers_of(self.source)) == len(self.uses) + len(self.shortcuts)
        return node if self.is_spatial and node.get_type_name() == "MaxPool" and is_all else None


def sites_of(model: ov.Model, uses: Mapping[WeightInfo, Sequence[Use]]) -> list[Site]:
    """In order of execution. A weight that several nodes read, or that lies inside If or Loop, has none."""
    position = {node.get_instance_id(): index for index, node in enumerate(model.get_ordered_ops())}
    shared: dict[object, dict[WeightInfo, Use]] = defaultdict(dict)
    for weight, own in uses.items():
        readers = [each for each in own if each.consumer.get_type_name() != "ShapeOf"]
        if (
            len(readers) == 1
            and (use := readers[0]).consumer.get_instance_id() in position
            and _takes_integers(weight, use)
        ):
            shared[key_of(use.consumer.input_value(0)), weight.role == Role.CONVOLUTION][weight] = use
    sites = [Site(next(iter(own.values())).consumer.input_value(0), own) for own in shared.values()]
    return sorted(sites, key=lambda site: position[site.source.get_node().get_instance_id()])


def _takes_integers(weight: WeightInfo, use: Use) -> bool:
    node, kind = use.consumer, use.consumer.get_type_name()
    if use.port != 1 or weight.role not in (Role.LINEAR, Role.HEAD, Role.CONVOLUTION):
        return False
    source = node.input_value(0)
    is_usual = source.get_partial_shape().rank.is_static and type_name(source) in ("f32", "f16", "bf16")
    if not is_usual or constant_behind(source) is not None or source.get_node().get_type_name() == "FakeQuantize":
        return False
    if kind == "MatMul":
        return (
            len(weight.shape) == 2 and len(source.get_partial_shape()) > 1 and not node.get_attributes()["transpose_a"]
        )
    return kind in _CONVOLUTIONS and not use.order


def is_a_projection(use: Use) -> bool:
    """Whether it is the convolution on a shortcut. Its output must be rounded too, for the sum to stay in 8 bits."""
    output = use.consumer.output(0)
    for _ in range(2):  # past its bias
        if len(ports := readers_of(output)) != 1 or (node := ports[0].get_node()).get_type_name() != "Add":
            return False
        if constant_behind(other := node.input_value(1 - ports[0].get_index())) is None:
            before = reachable([other.get_node()], producers)
            branches = (port.get_node() for port in readers_of(use.consumer.input_value(0)))
            return any(each.get_type_name() in _CONVOLUTIONS and each.get_instance_id() in before for each in branches)
        output = node.output(0)
    return False


def kernel_shape(weight: WeightInfo, use: Use) -> tuple[tuple[int, int, int, int], tuple[int, ...]]:
    """Its groups, the outputs and inputs of each, and its taps; and then those taps by axis."""
    if (lead := _CONVOLUTIONS.get(use.consumer.get_type_name())) is None:
        return (1, weight.count // weight.reduction, weight.reduction, 1), ()
    groups, outputs, inputs = (1, *weight.shape[: lead + 1])[-3:]
    return (groups, outputs, inputs, weight.reduction // inputs), weight.shape[lead + 1 :]
