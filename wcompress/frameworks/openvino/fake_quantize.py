"""Builds the pattern that the CPU, GPU and NPU plugins turn into integer kernels, and finds out whether they did.

input -> Multiply(1 / factors) -> Add(shift) -> FakeQuantize -> MatMul or Convolution -> Add(bias)

The plugins fold the first two nodes into the third. The FakeQuantize has one range for the whole tensor.
"""

from collections.abc import Collection, Iterator

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ...algorithms.stats import Matrix
from ...core.solution import IntegerInput
from ...ir.editor import Editor, named_constant
from ...ir.nodes import constant_behind, readers_of, type_name
from .sites import Site

_LEVELS = 256
_KERNELS = ("FullyConnected", "MatMul", "Convolution")


def round_input(editor: Editor, site: Site, integer: IntegerInput) -> None:
    grid, kind, name = integer.grid, type_name(site.source), f"{next(iter(site.uses)).name}/input"
    rank, pooling, shortcuts = len(site.source.get_partial_shape()), site.pooling, site.shortcuts

    def by_channel(values: Matrix) -> Matrix:
        return values.reshape(1, -1, *[1] * (rank - 2)) if site.is_spatial else values.reshape(*[1] * (rank - 1), -1)

    def constant(values: Matrix, suffix: str) -> ov.Node:
        return named_constant(values.astype(np.float32), kind, f"{name}/{suffix}")

    value = pooling.input_value(0) if pooling else site.source
    is_balanced = bool(np.ptp(grid.step))
    if is_balanced:
        value = opset.multiply(
            value, constant(by_channel(np.reciprocal(grid.factors)), "inverse"), name=f"{name}/balance"
        )
    if grid.centre.any():
        value = opset.add(value, constant(by_channel(-grid.unit * grid.centre), "offset"), name=f"{name}/shift")
    low, high = (
        constant(np.full([1] * rank, grid.unit * level), end)
        for level, end in ((grid.lowest, "low"), (grid.lowest + _LEVELS - 1, "high"))
    )
    rounded = opset.fake_quantize(value, low, high, low, high, _LEVELS, name=f"{name}/quantize")
    editor.move_all([pooling.input(0)] if pooling else site.ports, rounded)
    if shortcuts:
        scaled = site.source if pooling else rounded
        editor.move_all(
            shortcuts, opset.multiply(scaled, constant(by_channel(grid.factors), "factors"), name=f"{name}/restore")
        )
    for weight, use in site.uses.items():
        output, own = _add_bias(editor, use.consumer, by_channel(integer.biases[weight]), weight.name)
        if (ends := integer.outputs.get(weight)) is not None:
            reach = np.maximum(np.abs(by_channel(ends[0]) + own), np.abs(by_channel(ends[1]) + own))
            low, high = (
                named_constant(reach * np.float32(times), kind, f"{weight.name}/output/{end}")
                for times, end in ((-128 / 127, "low"), (1, "high"))
            )
            editor.move_all(
                readers_of(output),
                opset.fake_quantize(output, low, high, low, high, _LEVELS, name=f"{weight.name}/output"),
            )


def _add_bias(editor: Editor, layer: ov.Node, bias: Matrix, name: str) -> tuple[ov.Output, Matrix]:
    """To the layer's own if it has one. Returns the biased output, and that own bias."""
    readers = readers_of(layer.output(0))
    if len(readers) == 1 and (added := readers[0].get_node()).get_type_name() == "Add":
        port = added.input(1 - readers[0].get_index())
        own = constant_behind(port.get_source_output())
        if own is not None and np.broadcast_shapes(own.shape, bias.shape) == bias.shape:
            editor.set_constant(port, own.astype(np.float32) + bias)
            return added.output(0), own.astype(np.float32)
    output, constant = layer.output(0), named_constant(bias, type_name(layer), f"{name}/bias")
    biased = opset.add(output, constant, name=f"{name}/biased")
    if any(port.get_node().get_type_name() == "Result" for port in readers):
        editor.move_names(output, biased.output(0))
    editor.move_all(readers, biased)
    return biased.output(0), np.zeros_like(bias)


def run_in_floats(model: ov.Model, compiled: ov.CompiledModel, layers: Collection[str]) -> Iterator[str]:
    """Those of the layers that the runtime's own graph does not multiply in 8-bit integers."""
    in_integers: set[str] = set()
    for node in compiled.get_runtime_model().get_ops():
        info = node.get_rt_info()
        if info["layerType"].astype(str) in _KERNELS and type_name(node.input(0)) in ("i8", "u8"):
            names = [node.get_friendly_name(), *info["originalLayersNames"].astype(str).split(",")]
            in_integers.update(names, (name.rpartition("/")[0] for name in names))  # it adds to some names
    nodes = {node.get_friendly_name(): node for node in model.get_ops()}
    return (layer for layer in layers if in_integers.isdisjoint(_fused_names(nodes[layer])))


def _fused_names(node: ov.Node) -> Iterator[str]:
    """A kernel absorbs the constant biases and factors after its layer, and may keep only the last one's name."""
    yield node.get_friendly_name()
    readers = readers_of(node.output(0))
    if len(readers) == 1 and (after := readers[0].get_node()).get_type_name() in ("Add", "Multiply"):
        other = after.input_value(1 - readers[0].get_index())
        if constant_behind(other) is not None:
            yield from _fused_names(after)
