"""Finds the weight that a product reads, where that is an input of the graph: in floats, or as integers with scales."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..ir.nodes import FLOAT_NAMES, bytes_of, constant_behind, sizes_of, type_name
from ..primitives.operands import GROUP_MULTIPLE, Codes

Value: TypeAlias = NDArray[Any] | ov.Tensor
Reader = Callable[[Sequence[Value]], NDArray[Any] | Codes]  # from the graph's inputs, as `[outputs, inputs]`

LEAST_VALUES = 1 << 16  # of a weight; the runtime is sooner done with a smaller one
_FLOATS = ("f32", "f16", "bf16")
_INTEGERS = {"u4": 4, "i4": 4, "u8": 8, "i8": 8}


def stored_operand(product: ov.Node) -> list[ov.Node] | None:
    """The nodes that store a matrix product's weight: its floats, or its codes, scales and any zero points."""
    if product.get_type_name() != "MatMul" or type_name(product) not in _FLOATS:
        return None
    (left, shape), attributes = (port.get_partial_shape() for port in product.inputs()), product.get_attributes()
    if left.rank.is_dynamic or len(left) < 2 or attributes["transpose_a"] or shape.is_dynamic or len(shape) != 2:
        return None
    node = unconverted(product.input_value(1))
    if math.prod(sizes_of(shape.to_shape())) < LEAST_VALUES:
        return None
    if _is_stored(node):
        return [node] if type_name(node) in _FLOATS else None
    return stored_integers(node, shape[0].get_length()) if attributes["transpose_b"] else None


def stored_integers(node: ov.Node, rows: int) -> list[ov.Node] | None:
    node = unconverted(node.input_value(0)) if node.get_type_name() == "Reshape" else node
    if node.get_type_name() != "Multiply":
        return None
    codes, *grid = map(unconverted, node.input_values())
    if codes.get_type_name() == "Subtract":
        codes, zero_point = map(unconverted, codes.input_values())
        grid.append(zero_point)
    if not all(map(_is_stored, [codes, *grid])) or type_name(codes) not in _INTEGERS:
        return None
    shape = sizes_of(codes.shape)
    fits = len(shape) > 1 and shape[0] == rows and shape[-1] % GROUP_MULTIPLE == 0
    fits = fits and all(sizes_of(each.shape) == [*shape[:-1], 1] for each in grid)
    return [codes, *grid] if fits and all(type_name(each) in (*_FLOATS, *_INTEGERS) for each in grid) else None


def _is_stored(node: ov.Node) -> bool:
    return node.get_type_name() in ("Parameter", "Constant", "Deferred") and node.get_output_partial_shape(0).is_static


def unconverted(output: ov.Output) -> ov.Node:
    """What lies behind the nodes that change no value, when all is computed in f32."""
    node = output.get_node()
    is_widened = node.get_type_name() == "Convert" and type_name(node) in FLOAT_NAMES
    floor = constant_behind(node.input_value(1)) if node.get_type_name() == "Maximum" else None
    is_copied = floor is not None and floor.size == 1 and float(floor.max()) <= float(np.finfo(np.float32).min)
    return unconverted(node.input_value(0)) if is_widened or is_copied else node


def reader_of(product: ov.Node, places: Mapping[int, int]) -> Reader | None:
    """`places` are those of the graph's inputs, by instance id. None unless they store all of the weight."""
    stored = stored_operand(product)
    if stored is None or any(node.get_instance_id() not in places for node in stored):
        return None
    first, *grid = (places[node.get_instance_id()] for node in stored)
    rows, is_in_rows = stored[0].shape[0], product.get_attributes()["transpose_b"]
    if not grid:
        return lambda inputs: array_of(inputs[first]) if is_in_rows else array_of(inputs[first]).T

    return lambda inputs: codes_of([inputs[place] for place in (first, *grid)], rows)


def codes_of(stored: Sequence[Any], rows: int) -> Codes:
    """From the tensors of its codes, its scales and any zero points."""
    scale, *offsets = (array_of(each).reshape(rows, -1) for each in stored[1:])
    zero_point = offsets[0] if offsets else np.broadcast_to(np.float32(0), scale.shape)
    kind = stored[0].element_type.get_type_name()
    return Codes(bytes_of(stored[0]).reshape(rows, -1), _INTEGERS[kind], kind[0] == "i", scale, zero_point)


def array_of(value: Value) -> NDArray[Any]:
    """A view, unless two values share a byte."""
    if isinstance(value, np.ndarray):
        return value
    kind, shape = value.element_type.get_type_name(), sizes_of(value.shape)
    if _INTEGERS.get(kind) != 4:
        return np.asarray(value.data.view(ml_dtypes.bfloat16) if kind == "bf16" else value.data)
    pairs = bytes_of(value).view(np.int8 if kind == "i4" else np.uint8)
    return np.stack([pairs << 4 >> 4, pairs >> 4], 1).ravel()[: math.prod(shape)].reshape(shape)
