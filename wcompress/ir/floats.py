"""Saves a model with f16 or f32 weights, a run of values at a time."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ..primitives.errors import WcompressError
from ..primitives.scales import F16_MOST
from ..system.pages import MappedFiles
from .deferred import STORED, is_joined, slabs_of, stored_values
from .editor import mark_decompression
from .nodes import consumers, producers, reachable, type_name, values_of
from .streamed import save_appending

_RUN = 1 << 22
_PASSING = ("Convert", "Reshape", "Transpose")
_ENDS_AN_ANGLE = ("ShapeOf", "Convolution", "ScaledDotProductAttention")
_LEAST_WEIGHT_AXIS = 3  # LongRoPE has two frequencies for each angle
_READERS = ("MatMul", "Gather", "Convolution", "EmbeddingBag")


def save_float(model: ov.Model, xml: Path) -> None:
    """As optimum's fp16 export, whatever the weights' type is. They may be mapped or deferred.

    A weight with a value past f16's range is refused, and any other such constant keeps its type, as rotary
    frequencies do. The model is not changed.
    """
    model, files = model.clone(), MappedFiles()
    runs: dict[ov.Node, Iterable[NDArray[Any]]] = {}
    exact = _of_angles(model)
    for node in _floats(model):
        counts_as_weight = node.get_type_name() != "Constant" or is_weight(node)
        if not counts_as_weight and (node.get_instance_id() in exact or _too_large(values_of(node)).size):
            runs[node] = [values_of(node)]
        elif counts_as_weight or type_name(node) == "bf16":  # OpenVINO narrows other constants, where that is safe
            runs[_in_f16(node)] = _halved(node, files)
    save_appending(model, xml, runs, partial(ov.save_model, compress_to_fp16=True))


def save_widened(model: ov.Model, xml: Path) -> None:
    """As optimum's fp32 export. The weights may be mapped or deferred, and the model is not changed."""
    model, files = model.clone(), MappedFiles()
    save_appending(model, xml, {_in_f32(node): _widened(node, files) for node in _floats(model)})


def _floats(model: ov.Model) -> list[ov.Node]:
    """The stacks of experts, and the other float constants."""
    nodes = [node for node in model.get_ordered_ops() if node.get_type_name() in (*STORED, "Concat")]
    stacks = list(filter(is_joined, nodes))
    stacked = {slab.get_instance_id() for stack in stacks for slab in slabs_of(stack)}
    alone = [node for node in nodes if node.get_type_name() != "Concat" and node.get_instance_id() not in stacked]
    return [node for node in (*stacks, *alone) if type_name(node) in ("f16", "bf16", "f32")]


def _of_angles(model: ov.Model) -> Collection[int]:
    """The nodes that a sine's angle comes from, short of any layer. An error in a frequency grows with the position."""

    def sources(node: ov.Node) -> list[ov.Node]:
        return [] if node.get_type_name() in _ENDS_AN_ANGLE else producers(node)

    return reachable((node for node in model.get_ops() if node.get_type_name() in ("Sin", "Cos")), sources).keys()


def is_weight(constant: ov.Node) -> bool:
    if sum(size >= _LEAST_WEIGHT_AXIS for size in constant.shape) < 2:
        return False
    readers = reachable(consumers(constant), lambda node: consumers(node) if node.get_type_name() in _PASSING else ())
    return any(kind in node.get_type_name() for node in readers.values() for kind in _READERS)


def _too_large(values: NDArray[Any]) -> NDArray[np.float32]:
    sizes = np.abs(values.astype(np.float32)).reshape(-1)
    return np.asarray(sizes[np.isfinite(sizes) & (sizes > F16_MOST)])


def _in_f16(node: ov.Node) -> ov.Node:
    """Puts a node of that type in its place, with the names and marks that OpenVINO's own narrowing leaves."""
    name, kind = node.get_friendly_name(), type_name(node)
    half = ov.op.Parameter(ov.Type.f16, node.get_output_partial_shape(0))
    half.set_friendly_name(f"{name}_compressed" if kind == "f32" else name)
    widened = half if kind == "f16" else opset.convert(half, kind, name=name if kind == "f32" else f"{name}/convert")
    if kind != "f16":
        mark_decompression(widened)
    (widened if kind == "f32" else half).output(0).get_tensor().set_names(node.output(0).get_names())
    for port in _past_idle_reshape(node).output(0).get_target_inputs():
        is_direct = kind != "f32" and port.get_node().get_type_name() == "Convert"
        port.replace_source_output((half if is_direct else widened).output(0))
    return half


def _in_f32(node: ov.Node) -> ov.Node:
    """Puts a node of that type in its place. What reads the narrow type still gets it."""
    wide, kind = ov.op.Parameter(ov.Type.f32, node.get_output_partial_shape(0)), type_name(node)
    wide.set_friendly_name(node.get_friendly_name())
    for port in node.output(0).get_target_inputs():
        reader = port.get_node()
        if reader.get_type_name() == "Convert" and type_name(reader) == "f32":
            wide.output(0).get_tensor().add_names(reader.output(0).get_names())
            for later in reader.output(0).get_target_inputs():
                later.replace_source_output(wide.output(0))
        else:
            narrow = wide if kind == "f32" else opset.convert(wide, kind, name=f"{node.get_friendly_name()}/convert")
            port.replace_source_output(narrow.output(0))
    return wide


def _past_idle_reshape(node: ov.Node) -> ov.Node:
    """An export leaves one behind a stack of experts."""
    reader, *others = consumers(node)
    is_idle = reader.get_type_name() == "Reshape" and reader.get_output_partial_shape(
        0
    ) == node.get_output_partial_shape(0)
    return reader if is_idle and not others else node


def _runs(weight: ov.Node, files: MappedFiles) -> Iterator[NDArray[Any]]:
    """The pages of each are given back once the next is asked for."""
    for slab in slabs_of(weight):
        values = stored_values(slab).reshape(-1)
        for run in (values[at : at + _RUN] for at in range(0, len(values), _RUN)):
            yield run
            files.release(run)


def _widened(weight: ov.Node, files: MappedFiles) -> Iterator[NDArray[np.float32]]:
    return (run.astype(np.float32, copy=False) for run in _runs(weight, files))


def _halved(weight: ov.Node, files: MappedFiles) -> Iterator[NDArray[np.float16]]:
    for run in _runs(weight, files):
        with np.errstate(over="ignore"):
            halves = run.astype(np.float16, copy=False)
        if halves is not run and _may_overflow(halves) and (past := _too_large(run)).size:
            raise WcompressError(
                f"{weight.get_friendly_name()} holds a value of size {past.max():.6g}, and f16 ends at "
                f"{F16_MOST:.0f}. Compress the model, which keeps such a weight as it is."
            )
        yield halves


def _may_overflow(halves: NDArray[np.float16]) -> bool:
    """By their bits, since NumPy's f16 arithmetic is slow."""
    return bool((halves.view(np.uint16) & 0x7FFF).max() >= 0x7C00)
