"""A `torch.nn.Module` as a `Target`."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...core.fixes import Fixes
from ...core.hardware import Hardware
from ...core.solution import SharedInput, Solution
from ...core.weight import Operation, Role, Schemes, WeightInfo, WeightRecord, weight_like
from ...primitives.arrays import FLOAT_TYPES, dtype_name
from ...primitives.errors import WcompressError
from ...primitives.formats import Format, Scheme
from ...primitives.layout import Shape
from ...primitives.quantized import Quantized
from ...system.pages import Span
from .layers import PackedWeight, give_packed_weight

Holder = tuple[str, nn.Module, str]  # a layer's path, the layer, and its name for the tensor


class ModuleTarget:
    kind, fixes, has_state = "modules", Fixes(), False

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        holders: dict[torch.Tensor | PackedWeight, list[Holder]] = defaultdict(list)
        for path, layer in model.named_modules():
            for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False):
                holders[parameter].append((path, layer, name))
            if isinstance(packed := getattr(layer, "packed", None), PackedWeight):
                holders[packed].append((path, layer, "weight"))
        routers = set(_routers(model))
        last = [layer for layer in model.modules() if _reading(layer, "weight")[0] == Role.LINEAR][-1:]
        self._holders: dict[WeightInfo, list[Holder]] = {}
        self._other_bytes = 0
        for tensor, held_by in holders.items():
            weight = _weight_info(tensor, held_by)
            layers = [layer for _, layer, _ in held_by]
            if weight.role == Role.LINEAR and routers.intersection(layers):
                weight = replace(weight, role=Role.ROUTER)
            elif weight.role == Role.LINEAR and last[0] in layers and not _ends_a_block(model, last[0]):
                weight = replace(weight, role=Role.HEAD)
            if weight.axes or weight_like(weight.shape):
                self._holders[weight] = held_by
            else:
                self._other_bytes += weight.stored_bytes
        self.weights = list(self._holders)
        self.device = next((str(parameter.device) for parameter in model.parameters()), "cpu")

    def operations(self) -> Iterator[Operation]:
        return (Operation(path, type(layer).__name__) for path, layer in self.model.named_modules())

    def between(self, inputs: Collection[str], outputs: Collection[str]) -> set[str]:
        raise WcompressError("A Torch module has no graph, so ignored_scope cannot name subgraphs. Use patterns.")

    def layers(self, weight: WeightInfo) -> list[nn.Module]:
        return [layer for _, layer, _ in self._holders[weight]]

    def shared_inputs(self, weights: Collection[WeightInfo]) -> list[SharedInput]:
        return []

    def stored_format(self, fmt: Format) -> Format:
        return fmt

    def check_runtime(self, schemes: Schemes, hardware: Hardware, dq_group_size: int | None) -> None:
        """Its layers are decompressed by wcompress itself."""

    def read(self, weight: WeightInfo) -> torch.Tensor:
        _, layer, name = self._holders[weight][0]
        return layer.get_parameter(name).detach()

    def slabs(self, weight: WeightInfo, experts: range | None = None) -> list[torch.Tensor]:
        return [self.read(weight)[slice(None) if experts is None else slice(experts.start, experts.stop)]]

    def spans(self, weight: WeightInfo) -> list[Span]:
        return []

    def own_scheme(self, weight: WeightInfo) -> None:
        """Its float tensors have no codes behind them."""

    def own_codes(self, weight: WeightInfo) -> list[Quantized]:
        return []

    def release(self, weight: WeightInfo, experts: range | None = None) -> None:
        """The module holds its tensors, so there is nothing to give back."""

    def code_buffer(self, weight: WeightInfo, scheme: Scheme) -> None:
        """Any tensor will do, so the engine's own is kept."""

    def other_bytes(self, schemes: Schemes) -> int:
        return self._other_bytes

    def keep_the_cache_in_bytes(self) -> None:
        """A module's cache is its caller's affair."""

    def file_bytes(self) -> int:
        tensors = {id(tensor): tensor for tensor in self.model.state_dict(keep_vars=True).values()}
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())

    def preview(self, solution: Solution) -> "ModuleTarget":
        copies: dict[int, Any] = {id(tensor): tensor for tensor in (*self.model.parameters(), *self.model.buffers())}
        model = copy.deepcopy(self.model, copies)
        give_packed_weights({copies[id(layer)]: weight for layer, weight in self._packed(solution).items()})
        return ModuleTarget(model)

    @contextmanager
    def emitting(self, solution: Solution, outcome: Sequence[WeightRecord], effort: str) -> Iterator[list[str]]:
        with _giving(self._packed(solution)):
            yield []

    def _packed(self, solution: Solution) -> dict[nn.Module, PackedWeight]:
        factors = {info: values for group, values in solution.factors.items() for info in group.weights}
        packed = {
            info: PackedWeight.of(quantized, self.read(info), factors.get(info), solution.adapters.get(info))
            for info, quantized in solution.weights.items()
        }
        return {layer: weight for info, weight in packed.items() for layer in self.layers(info)}


def give_packed_weights(weights: Mapping[nn.Module, PackedWeight]) -> None:
    """To every layer, or on Ctrl-C to none."""
    with _giving(weights):
        pass


@contextmanager
def _giving(weights: Mapping[nn.Module, PackedWeight]) -> Iterator[None]:
    before = [(layer, type(layer), dict(layer._parameters), dict(layer._modules)) for layer in weights]
    try:
        for layer, weight in weights.items():
            give_packed_weight(layer, weight)
        yield
    except BaseException:
        for layer, kind, parameters, children in before:
            layer.__class__, layer._parameters, layer._modules = kind, parameters, children
        raise


def _reading(layer: nn.Module, name: str) -> tuple[Role, Shape]:
    if name != "weight":
        return Role.OTHER, ()
    if isinstance(layer, nn.Linear):
        return Role.LINEAR, (1,)
    if any(kind.__name__ == "Conv1D" for kind in type(layer).__mro__):  # transformers' transposed Linear
        return Role.LINEAR, (0,)
    if isinstance(layer, nn.Embedding) and layer.max_norm is None:  # max_norm rewrites the weight as it runs
        return Role.EMBEDDING, (1,)
    if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return Role.CONVOLUTION, tuple(range(1, 2 + len(layer.kernel_size)))
    return Role.OTHER, ()


def _ends_a_block(model: nn.Module, last: nn.Module) -> bool:
    """As an encoder's last layer does, which is no head."""
    blocks = (block for stack in model.modules() if isinstance(stack, nn.ModuleList) for block in stack)
    return any(last is not block and last in block.modules() for block in blocks)


def _routers(model: nn.Module) -> Iterator[nn.Module]:
    """A Linear that gives one score for each module in a list beside it."""
    for parent in model.modules():
        counts = {len(child) for child in parent.children() if isinstance(child, nn.ModuleList)}
        yield from (c for c in parent.children() if isinstance(c, nn.Linear) and c.out_features in counts)


def _weight_info(tensor: torch.Tensor | PackedWeight, held_by: list[Holder]) -> WeightInfo:
    readings = [_reading(layer, name) for _, layer, name in held_by]
    role, axes = next((reading for reading in readings if reading[0] == Role.EMBEDDING), readings[0])
    path, _, attribute = held_by[0]
    name = f"{path}.{attribute}" if path else attribute
    operations = (Operation(name, "Parameter"), *(Operation(path, type(layer).__name__) for path, layer, _ in held_by))
    if isinstance(tensor, PackedWeight):
        scheme, layout = Scheme(tensor.format, tensor.layout.group_size), tensor.layout
        return WeightInfo(
            name, role, layout.shape, axes, str(scheme), scheme.stored_bytes(layout.count, layout.reduction), operations
        )
    if isinstance(tensor, nn.UninitializedParameter) or tensor.is_meta:
        raise WcompressError(f"{name} has no values yet. Load the model's weights first.")
    obstacle = None
    if others := [type(layer).__name__ for (_, layer, _), (_, axes) in zip(held_by, readings, strict=True) if not axes]:
        obstacle = f"it belongs to a {others[0]}, which takes no packed weight"
    elif len({axes for _, axes in readings}) > 1:
        obstacle = "its consumers read it along different axes"
    elif dtype_name(tensor) not in FLOAT_TYPES:
        obstacle = f"it is {dtype_name(tensor)}"
    size = math.prod(tensor.shape) * tensor.element_size()
    return WeightInfo(name, role, tuple(tensor.shape), axes, dtype_name(tensor), size, operations, obstacle)
