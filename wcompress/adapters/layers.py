"""A compressed model's layers, what was done to each, and which of them an adapter's tensor is for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import openvino as ov

from ..algorithms.stats import Matrix
from ..core.weight import Role
from ..frameworks.openvino.discover import discover
from ..frameworks.openvino.transforms import Side, Transform, transforms_of
from ..ir.guards import ADAPTERS, has_guard
from ..ir.nodes import all_nodes, values_of
from ..primitives.errors import WcompressError, nearest

Words = tuple[str, ...]
Step = tuple[Side, Matrix]  # factors, or a rotation

_SEPARATORS = re.compile(r"[./_]+")


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    inputs: int
    outputs: int
    steps: tuple[Step, ...]


class Layers:
    def __init__(self, parts: Mapping[str, ov.Model]) -> None:
        self._by_ending: dict[Words, list[Layer]] = defaultdict(list)
        self.is_guarded = any(has_guard(model, ADAPTERS) for model in parts.values())
        for part, model in parts.items():
            for layer in _layers_in(model):
                words = _words(f"{part}.{_module_path(layer.name)}")
                for start in range(len(words)):
                    self._by_ending[words[start:]].append(layer)

    def named(self, path: str) -> Layer:
        """By the longest ending that the two names share. Their beginnings differ with what wraps the model."""
        words = _words(path.removeprefix("base_model.model."))
        last_start = next((index for index, word in enumerate(words) if word.isdecimal()), len(words) - 2)
        for start in range(max(last_start, 0) + 1):
            if found := self._by_ending.get(words[start:]):
                if len(found) > 1 and any(layer.steps for layer in found):
                    raise WcompressError(f"The adapter's {path} could be for {found[0].name} or {found[1].name}.")
                return found[0]
        names = {_module_path(layer.name) for layers in self._by_ending.values() for layer in layers}
        raise WcompressError(f"The adapter is for another model: this has no {path}. Nearest: {nearest(path, names)}.")


def _words(path: str) -> Words:
    return tuple(filter(None, _SEPARATORS.split(path)))


def _module_path(node_name: str) -> str:
    """From `__module.layers.0.q_proj/aten::linear/MatMul`, or ONNX's `/layers.0/q_proj/MatMul`."""
    if node_name.startswith("__module."):
        return node_name.removeprefix("__module.").partition("/")[0]
    return node_name.rpartition("/")[0] or node_name


def _layers_in(model: ov.Model) -> Iterator[Layer]:
    steps = steps_in(model)
    for weight, anchor in discover(model):
        for use in (use for use in anchor.uses if use.axes and use.role != Role.EMBEDDING):
            name = use.consumer.get_friendly_name()
            yield Layer(name, weight.reduction, weight.count // max(weight.reduction, 1), tuple(steps[name]))


def steps_in(model: ov.Model) -> dict[str, list[Step]]:
    """By the name of any product."""
    transforms = transforms_of(model)
    if transforms is None:
        raise WcompressError("An earlier wcompress wrote this model, and kept no factors in it. Compress it again.")
    rotations = {name: _rotation(model, name) for name in {each.rotation for each in transforms} if name}
    steps: dict[str, list[Step]] = defaultdict(list)
    for transform in transforms:
        for name in transform.layers:
            steps[name].append(_step(transform, rotations))
    return steps


def _step(transform: Transform, rotations: Mapping[str, Matrix]) -> Step:
    return transform.side, rotations[transform.rotation] if transform.rotation else transform.vector()


def _rotation(model: ov.Model, name: str) -> Matrix:
    found = [node for node in all_nodes(model) if node.get_friendly_name() == name]
    if len(found) != 1 or found[0].get_type_name() != "Constant" or not found[0].get_element_type().is_real():
        raise WcompressError("The model's rotation has been changed since it was made. Compress the original again.")
    return values_of(found[0]).astype(np.float32)
