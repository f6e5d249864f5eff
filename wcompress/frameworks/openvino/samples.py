"""Small models that read a slice of a weight as a real model reads the whole, with their inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ...core.weight import Role, WeightInfo
from ...ir.nodes import constant_behind, type_name
from ...primitives.layout import Shape
from ...primitives.quantized import Quantized
from .discover import discover
from .emit import decompression, scales_of
from .metadata import DQ_GROUP_SIZE
from .uses import Use

# The runtime's kernels differ for one token and for many, and some go wrong only from 64 channels and 256 tokens on.
_CHANNELS, _TOKENS = 64, (1, 256)
_MOST_VALUES = 1 << 21
_LOOKUPS = 8

Inputs = list[NDArray[Any]]


@dataclass(frozen=True, order=True)
class Reading:
    """All that matters of one consumer."""

    kind: str
    port: int
    element_type: str
    order: Shape
    transposed: bool = False  # by a MatMul
    axis: int = 0  # that a Gather picks from

    @classmethod
    def of(cls, use: Use) -> "Reading":
        node, kind = use.consumer, use.consumer.get_type_name()
        transposed = kind == "MatMul" and node.get_attributes()["transpose_b" if use.port else "transpose_a"]
        axis = constant_behind(node.input_value(2)) if kind == "Gather" else None
        kind = "EmbeddingBag" if use.role == Role.EMBEDDING and kind != "Gather" else kind
        return cls(kind, use.port, type_name(use.feed), use.order, transposed, 0 if axis is None else axis.item())


@dataclass(frozen=True)
class Pattern:
    """A slice keeps every value along the axes that are summed over, and a few channels."""

    shape: Shape
    axes: Shape
    readings: tuple[Reading, ...]

    @classmethod
    def of(cls, weight: WeightInfo, uses: Sequence[Use]) -> "Pattern":
        free = [axis for axis in range(len(weight.shape)) if axis not in weight.axes]
        most = dict.fromkeys(free, 2) | {free[-1]: min(_CHANNELS, max(2, _MOST_VALUES // weight.reduction))}
        shape = tuple(min(size, most.get(axis, size)) for axis, size in enumerate(weight.shape))
        return cls(shape, weight.axes, tuple(sorted({Reading.of(use) for use in uses if use.axes})))

    def model(self, weight: NDArray[np.float32]) -> ov.Model:
        """It has an input and an output for each reading."""
        constant, ends = ov.op.Constant(weight), []
        for reading, shape in zip(self.readings, self._input_shapes(-1), strict=True):
            x = opset.parameter(shape, ov.Type.i64 if _looks_up(reading) else ov.Type.f32)
            values = _as_type(constant, reading.element_type)
            values = opset.transpose(values, list(reading.order)) if reading.order else values
            ends.append((x, _as_type(_consumer(reading, values, x), "f32")))
        return ov.Model([y for _, y in ends], [x for x, _ in ends])

    def inputs(self) -> list[Inputs]:
        rng, batches = np.random.default_rng(0), []
        for tokens in _TOKENS:
            shapes = self._input_shapes(min(tokens, max(1, 2 * _MOST_VALUES // self._reduction)))
            batches.append(
                [
                    rng.integers(0, self._shape_at(reading)[reading.axis], shape)
                    if _looks_up(reading)
                    else rng.standard_normal(shape, np.float32)
                    for reading, shape in zip(self.readings, shapes, strict=True)
                ]
            )
        return batches

    @property
    def _reduction(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    def _shape_at(self, reading: Reading) -> Shape:
        return tuple(self.shape[axis] for axis in reading.order) or self.shape

    def _input_shapes(self, tokens: int) -> list[Shape]:
        return [_input_shape(reading, self._shape_at(reading), self._reduction, tokens) for reading in self.readings]


def give_codes(model: ov.Model, quantized: Quantized, dq_group_size: int | None) -> None:
    """Every weight of a sample becomes these, in the pattern that a real model gets."""
    scales = scales_of(quantized)
    for _, anchor in discover(model):
        for port, source in decompression(anchor, quantized, scales, None, None):
            port.replace_source_output(source)
    if dq_group_size is not None:
        model.set_rt_info(str(dq_group_size), DQ_GROUP_SIZE)


def _looks_up(reading: Reading) -> bool:
    return reading.kind in ("Gather", "EmbeddingBag")


def _as_type(node: ov.Node, element_type: str) -> ov.Node:
    return node if type_name(node) == element_type else opset.convert(node, element_type)


def _input_shape(reading: Reading, weight: Shape, reduction: int, tokens: int) -> Shape:
    if reading.kind == "MatMul":
        return (*(weight[:-2] or (1,)), *((tokens, reduction) if reading.port else (reduction, tokens)))
    if _looks_up(reading):
        return (min(tokens, _LOOKUPS), 1)
    groups, (first, second, *kernel) = (weight[0], weight[1:]) if reading.kind.startswith("Group") else (1, weight)
    return (1, groups * (first if reading.kind.endswith("BackpropData") else second), *kernel)


def _consumer(reading: Reading, weight: ov.Node, x: ov.Node) -> ov.Node:
    if reading.kind == "Gather":
        return opset.gather(weight, x, reading.axis)
    if reading.kind == "EmbeddingBag":
        return opset.embedding_bag_packed_sum(weight, x)
    values = _as_type(x, reading.element_type)
    if reading.kind == "MatMul" and reading.port:
        return opset.matmul(values, weight, False, reading.transposed)
    if reading.kind == "MatMul":
        return opset.matmul(weight, values, reading.transposed, False)
    convolve = {
        "Convolution": opset.convolution,
        "GroupConvolution": opset.group_convolution,
        "ConvolutionBackpropData": opset.convolution_backprop_data,
        "GroupConvolutionBackpropData": opset.group_convolution_backprop_data,
    }[reading.kind]
    ones, zeros = ([value] * (len(x.shape) - 2) for value in (1, 0))
    return convolve(values, weight, strides=ones, pads_begin=zeros, pads_end=zeros, dilations=ones)
