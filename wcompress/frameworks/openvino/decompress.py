"""Computes the float values of a weight that is compressed already, so that it can be given fewer bits."""

from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ...ir.nodes import FLOAT_NAMES, consumers, producers, reachable, type_name, values_of
from .uses import RESHAPES

_ARITHMETIC = {"Subtract": np.subtract, "Multiply": np.multiply}
_STEPS = ("Convert", "Gather", *_ARITHMETIC, *RESHAPES)
_NUMPY_TYPES = (*FLOAT_NAMES, "i8", "u8", "i32", "i64")


def scaled_from(codes: ov.Node) -> ov.Node | None:
    """The node that gives the codes their scales, if nothing else reads them and `decompressed` can compute it."""
    node, scaled = codes, None
    while len(readers := consumers(node)) == 1 and is_computable(node := readers[0]):
        scaled = node if node.get_type_name() in _ARITHMETIC else scaled
    return scaled if scaled is not None and type_name(scaled) in FLOAT_NAMES else None


def is_computable(node: ov.Node) -> bool:
    sources = reachable([node], lambda each: producers(each) if _is_step(each) else ())
    return all(_is_step(each) or each.get_type_name() == "Constant" for each in sources.values())


def _is_step(node: ov.Node) -> bool:
    kind = node.get_type_name()
    if kind not in _STEPS or node.get_output_partial_shape(0).is_dynamic:
        return False
    if kind == "Gather":  # from a codebook
        return len(node.input(0).get_partial_shape()) == 1
    if kind == "Convert" and type_name(node) not in FLOAT_NAMES:  # to a narrower type, it would round or clip
        source = node.input_value(0).get_element_type()
        return bool(source.is_integral() and source.bitwidth < node.get_element_type().bitwidth)
    return kind not in _ARITHMETIC or type_name(node) in FLOAT_NAMES


def decompressed(node: ov.Node) -> NDArray[np.float32]:
    """A new array. It computes in f32, as the runtime does for weights that it keeps compressed."""
    kind, sources = node.get_type_name(), producers(node)
    if kind == "Constant":
        return _widened(node)
    values = decompressed(sources[0])
    if kind in _ARITHMETIC:
        out = values if values.shape == tuple(node.shape) else None
        return np.asarray(_ARITHMETIC[kind](values, decompressed(sources[1]), out=out))
    if kind == "Gather":
        return np.asarray(values[decompressed(sources[1]).astype(np.int32)])
    return values.reshape(tuple(node.shape))


def _widened(constant: ov.Node) -> NDArray[Any]:
    if type_name(constant) in _NUMPY_TYPES:
        return np.array(values_of(constant), np.float32)
    values = np.empty(tuple(constant.shape), np.float32)
    codes = ov.Tensor(constant.data, constant.shape, constant.get_element_type())
    is_done = opset.convert(ov.op.Parameter(codes.element_type, codes.shape), "f32").evaluate(
        ov.TensorVector([ov.Tensor(values, shared_memory=True)]), ov.TensorVector([codes])
    )
    assert is_done
    return values
