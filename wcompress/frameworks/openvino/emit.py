"""Builds the decompression pattern that the runtime keeps compressed, and wires it in.

codes -> Convert f16 -> Subtract(zero points) -> Multiply(scales) -> Reshape -> Convert -> consumer

A codebook is gathered by the codes in place of the first Convert.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray
from openvino.op import Constant
from openvino.utils.node_factory import NodeFactory

from ...core.solution import CODES, SCALE, ZERO_POINT
from ...ir.nodes import bytes_of, type_name
from ...primitives.formats import STORED_TYPES, Format
from ...primitives.layout import Layout, Shape
from ...primitives.packing import pack
from ...primitives.quantized import Quantized
from ...primitives.scales import StoredScales, as_stored
from ...system.pages import prefer_huge_pages
from .discover import Anchor

Rewiring = tuple[ov.Input, ov.Output]
Keeper = Callable[[str, NDArray[Any]], NDArray[np.uint8]]

_FIRST_AXIS = np.array(0, np.int64)

# Several times as fast as the functions of openvino.opset13, which matters at eight nodes a weight.
_create = NodeFactory("opset13").factory.create


def code_tensor(fmt: Format, shape: Shape) -> ov.Tensor:
    tensor = ov.Tensor(getattr(ov.Type, fmt.storage), ov.Shape(shape))
    prefer_huge_pages(bytes_of(tensor))
    return tensor


def _stored(type_: str, shape: Shape, data: NDArray[Any]) -> ov.Node:
    tensor = ov.Tensor(getattr(ov.Type, type_), ov.Shape(shape))
    bytes_of(tensor)[:] = data.reshape(-1).view(np.uint8)
    return Constant(tensor, shared_memory=True)


def shape_constants(anchor: Anchor, fmt: Format, layout: Layout) -> Iterator[NDArray[Any]]:
    """The constants that the pattern adds beside those that a scheme counts."""
    if fmt.offset:
        yield np.array(fmt.offset, np.int8)
    if fmt.table_type:
        yield _FIRST_AXIS
    if layout.group_size:
        yield np.array(layout.shape, np.int64)
    for use in anchor.uses:
        if use.consumer.get_type_name() == "ShapeOf":
            yield _result_of(use.consumer)


def _result_of(shape_of: ov.Node) -> NDArray[Any]:
    return np.array(shape_of.input(0).get_shape(), shape_of.get_element_type().to_dtype())


def scales_of(quantized: Quantized) -> StoredScales:
    """It takes longer than making a weight's nodes, and any thread may do it."""
    return as_stored(quantized.scale, quantized.format)


def decompression(
    anchor: Anchor,
    quantized: Quantized,
    stored: StoredScales,
    buffer: ov.Tensor | None,
    keep: Keeper | None,
    in_integers: bool = False,
) -> list[Rewiring]:
    """New nodes for one weight, and the inputs that must be moved to them. The graph is not yet changed.

    If the codes were written straight into `buffer`, the model keeps that. `keep` puts the large constants on disk.
    The runtime multiplies `in_integers` only by a weight that is scaled in its layer's own type.
    """
    wide = type_name(anchor.uses[0].feed) if in_integers else "f16"
    name, fmt, layout = anchor.constant.get_friendly_name(), quantized.format, quantized.layout

    def named(node: ov.Node, suffix: str) -> ov.Output:
        node.set_friendly_name(name + suffix)
        return node.output(0)

    def converted(source: ov.Output, to: str, suffix: str) -> ov.Output:
        return (
            source if type_name(source) == to else named(_create("Convert", [source], {"destination_type": to}), suffix)
        )

    def large(kind: str, type_: str, shape: Shape, data: NDArray[Any]) -> ov.Node:
        if keep is None:
            return _stored(type_, shape, data)
        return Constant(ov.Tensor(keep(kind, data), ov.Shape(shape), getattr(ov.Type, type_)), shared_memory=True)

    in_place = buffer is not None and np.may_share_memory(quantized.codes, bytes_of(buffer))
    codes = (
        Constant(buffer, shared_memory=True)
        if in_place
        else large(CODES, fmt.storage, layout.grouped_shape, quantized.codes)
    )
    weight = named(codes, "")
    if fmt.table_type:
        entries = np.array(fmt.table, np.float32).astype(STORED_TYPES[fmt.table_type])
        table = converted(
            named(_stored(fmt.table_type, entries.shape, entries), "/codebook"), "f16", "/codebook/convert"
        )
        axis = named(Constant(_FIRST_AXIS, shared_memory=False), "/axis")
        weight = named(
            _create("Gather", [table, converted(weight, "u8", "/convert"), axis], {"batch_dims": 0}), "/gather"
        )
    else:
        weight = converted(weight, wide, "/convert")
    if fmt.offset or quantized.zero_point is not None:
        zero_point = (
            _stored("i8", (), np.array(fmt.offset, np.int8))
            if fmt.offset
            else large(ZERO_POINT, fmt.storage, layout.scale_shape, pack(quantized.zero_point, fmt))
        )
        zero_point = converted(named(zero_point, "/zero_point"), "f16", "/zero_point/convert")
        weight = named(_create("Subtract", [weight, zero_point], {"auto_broadcast": "NUMPY"}), "/subtract")
    scales, unit = stored
    scale = named(large(SCALE, fmt.scale_type, layout.scale_shape, scales), "/scale")
    if unit is not None:
        factors = [
            converted(scale, "f32", "/scale/f32"),
            named(_stored("f32", (), np.array(unit, np.float32)), "/unit"),
        ]
        scale = named(_create("Multiply", factors, {"auto_broadcast": "NUMPY"}), "/scale/multiply")
    scale = converted(scale, wide, "/scale/convert")
    weight = named(_create("Multiply", [weight, scale], {"auto_broadcast": "NUMPY"}), "/multiply")
    if layout.group_size:
        shape = named(Constant(np.array(layout.shape, np.int64), shared_memory=False), "/shape")
        weight = named(_create("Reshape", [weight, shape], {"special_zero": False}), "/reshape")

    by_type: dict[str, ov.Output] = {}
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
