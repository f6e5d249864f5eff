"""Refuses a source whose files are damaged in a way that their readers do not notice."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import openvino as ov

from ..ir.files import ModelFiles, weights_of
from ..ir.finite import check_constants, check_values
from ..ir.nodes import all_nodes, sizes_of
from ..ir.onnx_data import data_files
from ..primitives.errors import WcompressError
from ..system.pages import MappedFiles
from ..system.text import read_config
from .checkpoint.safetensors import tensors_in
from .checkpoint.tensors import FLOATS, NotUnderstood
from .checkpoint.zeros import Stretch, check_ends_in_values

_OFFSET_GAINS = ("gemma", "qwen3_5", "qwen3_next")  # these store a norm's gain less one, so it begins as zero


def check_safetensors(file: Path) -> None:
    """Its end, and its norms, biases and other vectors."""
    try:
        tensors = tensors_in(file)
    except (NotUnderstood, WcompressError):  # whatever reads it will know its types, or name the damage
        return
    kind = str(read_config(file.with_name("config.json")).get("model_type"))
    offsets_gains = any(family in kind for family in _OFFSET_GAINS)
    stretches = []
    for name, tensor in tensors.items():
        is_vector, is_gain = len(tensor.shape) <= 1, name.endswith(".weight")
        may_be_zero = not is_gain or (is_vector and offsets_gains)
        stretches.append(Stretch(name, tensor.span.offset, tensor.span.size, tensor.shape, may_be_zero))
        if is_vector and tensor.dtype in FLOATS:
            check_values(tensor.values(), f"{name} in {file}", may_mask=not is_gain)
    check_ends_in_values(file, stretches)


def check_graphs(files: ModelFiles, parts: Mapping[str, ov.Model], label: str) -> None:
    """Whatever the model was read from. Its weights' values are checked as they are rounded."""
    for part, model in parts.items():
        constants = [node for node in all_nodes(model) if node.get_type_name() == "Constant"]
        check_constants(constants, label)
        if not files.links:
            _check_ends(files.parts[part], constants)


def _check_ends(graph: Path, constants: Sequence[ov.Node]) -> None:
    """A graph's constants have no telling names, so only its matrices count, and the last of them may be zero."""
    mappings = MappedFiles()
    shapes = ((node, sizes_of(node.shape)) for node in constants)
    matrices = [(node, shape) for node, shape in shapes if math.prod(shape) > max(shape, default=1)]
    placed = {span: (node, shape) for node, shape in matrices if (span := mappings.span_of(node.data))}
    for file in (weights_of(graph), *data_files(graph)):
        spans = sorted(span for span in placed if file.exists() and file.samefile(span.path))
        stretches = [
            Stretch(placed[span][0].get_friendly_name(), span.offset, span.size, placed[span][1], span == spans[-1])
            for span in spans
        ]
        if stretches:
            check_ends_in_values(file, stretches)
