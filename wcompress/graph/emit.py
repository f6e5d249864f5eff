"""Builds the decompression pattern that the runtime keeps compressed, and wires it in.

codes -> Convert f16 -> Subtract(zero points) -> Multiply(scales) -> Reshape -> Convert -> consumer
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray
from openvino.op import Constant
from openvino.utils.node_factory import NodeFactory

from ..primitives.formats import Format
from ..primitives.layout import Layout, Shape
from ..primitives.packing import pack
from ..primitives.quantized import Quantized
from .discover import Anchor
from .nodes import type_name

Rewiring = tuple[ov.Input, ov.Output]

# Several times as fast as the functions of openvino.opset13, which matters at eight nodes a weight.
_create = NodeFactory("opset13").factory.create


def code_tensor(fmt: Format, shape: Shape) -> ov.Tensor:
    return ov.Tensor(getattr(ov.Type, fmt.storage), ov.Shape(shape))


def bytes_of(tensor: ov.Tensor) -> NDArray[np.uint8]:
    return np.asarray(tensor.data).reshape(-1).view(np.uint8)


def shape_constants(anchor: Anchor, layout: Layout) -> Iterator[NDArray[Any]]:
    """The constants that the pattern adds beside codes, scales and zero points."""
    if layout.group_size:
        yield np.array(layout.shape, np.int64)
    for use in anchor.uses:
        if use.consumer.get_type_name() == "ShapeOf":
            yield _result_of(use.consumer)


def _result_of(shape_of: ov.Node) -> NDArray[Any]:
    return np.array(shape_of.input(0).get_shape(), shape_of.get_element_type().to_dtype())


def decompression(anchor: Anchor, quantized: Quantized, codes: ov.Tensor) -> list[Rewiring]:
    """New nodes for one weight, and the inputs that must be moved to them. The graph is not yet changed."""
    name, fmt, layout = anchor.constant.get_friendly_name(), quantized.format, quantized.layout

    def named(node: ov.Node, suffix: str) -> ov.Output:
        node.set_friendly_name(name + suffix)
        return node.output(0)

    def converted(source: ov.Output, to: str, suffix: str) -> ov.Output:
        return named(_create("Convert", [source], {"destination_type": to}), suffix)

    if not np.may_share_memory(quantized.codes, bytes_of(codes)):
        bytes_of(codes)[:] = quantized.codes
    weight = converted(named(Constant(codes, shared_memory=True), ""), "f16", "/convert")
    if quantized.zero_point is not None:
        packed = code_tensor(fmt, layout.scale_shape)
        bytes_of(packed)[:] = pack(quantized.zero_point, fmt)
        zero_point = converted(named(Constant(packed, shared_memory=True), "/zero_point"), "f16", "/zero_point/convert")
        weight = named(_create("Subtract", [weight, zero_point], {"auto_broadcast": "NUMPY"}), "/subtract")
    scale = named(Constant(quantized.scale.astype(np.float16), shared_memory=False), "/scale")
    weight = named(_create("Multiply", [weight, scale], {"auto_broadcast": "NUMPY"}), "/multiply")
    if layout.group_size:
        shape = named(Constant(np.array(layout.shape, np.int64), shared_memory=False), "/shape")
        weight = named(_create("Reshape", [weight, shape], {"special_zero": False}), "/reshape")

    by_type = {"f16": weight}
    rewirings = []
    for use in anchor.uses:
        if use.consumer.get_type_name() == "ShapeOf":  # it would keep the float weight in the file
            known = named(Constant(_result_of(use.consumer), shared_memory=False), "/shape_of")
            rewirings += [(port, known) for port in use.consumer.output(0).get_target_inputs()]
            continue
        if (wanted := type_name(use.feed)) not in by_type:
            by_type[wanted] = converted(weight, wanted, f"/{wanted}")
        rewirings.append((use.feed, by_type[wanted]))
    return rewirings
