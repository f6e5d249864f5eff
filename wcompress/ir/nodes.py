"""Walking a graph, and reading its constants."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..algorithms.windows import Window

FLOAT_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}
JOINED = "/joined"  # ends the name of a Concat of constants that is one weight
_FLOAT_TYPES = {name: getattr(ov.Type, short) for short, name in FLOAT_NAMES.items()}
BODY_OWNERS = ("If", "Loop", "TensorIterator")


def all_nodes(model: ov.Model) -> Iterator[ov.Node]:
    """In order of execution, with the bodies of If and Loop before their owner."""
    for node in model.get_ordered_ops():
        if (kind := node.get_type_name()) in BODY_OWNERS:
            for body in (node.get_then_body(), node.get_else_body()) if kind == "If" else (node.get_function(),):
                yield from all_nodes(body)
        yield node


def producers(node: ov.Node) -> list[ov.Node]:
    return [source.get_node() for source in node.input_values()]


def consumers(node: ov.Node) -> list[ov.Node]:
    return [port.get_node() for output in node.outputs() for port in output.get_target_inputs()]


def reachable(starts: Iterable[ov.Node], neighbours: Callable[[ov.Node], Iterable[ov.Node]]) -> dict[int, ov.Node]:
    """The starts and all that `neighbours` leads to, by instance id."""
    found: dict[int, ov.Node] = {}
    pending = list(starts)
    while pending:
        node = pending.pop()
        if node.get_instance_id() not in found:
            found[node.get_instance_id()] = node
            pending.extend(neighbours(node))
    return found


def sizes_of(shape: ov.Shape) -> list[int]:
    """Iterating ends in a C++ exception, which takes longer than all the rest."""
    return [shape[axis] for axis in range(len(shape))]


def type_name(port: ov.Node | ov.Output | ov.Input) -> str:
    return str(port.get_element_type().get_type_name())


def float_type(dtype: np.dtype[Any]) -> ov.Type:
    return _FLOAT_TYPES[dtype.name]


def values_of(constant: ov.Node) -> NDArray[Any]:
    """A view of a constant's data. A bf16 constant's own view claims to be float16."""
    data: NDArray[Any] = constant.data
    return data.view(ml_dtypes.bfloat16) if type_name(constant) == "bf16" else data


def bytes_of(holder: ov.Tensor | ov.Node) -> NDArray[np.uint8]:
    """A view of a tensor's or a constant's data."""
    return np.asarray(holder.data).reshape(-1).view(np.uint8)


def constant_behind(output: ov.Output) -> NDArray[Any] | None:
    """The values of a constant, which may be converted on the way."""
    node = output.get_node()
    while node.get_type_name() == "Convert":
        node = node.input_value(0).get_node()
    return values_of(node) if node.get_type_name() == "Constant" else None


def key_of(output: ov.Output) -> tuple[int, int]:
    return output.get_node().get_instance_id(), output.get_index()


def readers_of(output: ov.Output) -> list[ov.Input]:
    """The inputs that read its values, and not only its shape."""
    return [port for port in output.get_target_inputs() if port.get_node().get_type_name() != "ShapeOf"]


def stand_in(old: ov.Node, new: ov.Node) -> None:
    new.set_friendly_name(old.get_friendly_name())
    new.output(0).get_tensor().set_names(old.output(0).get_names())
    for port in old.output(0).get_target_inputs():
        port.replace_source_output(new.output(0))


def window_of(node: ov.Node, kernel: Sequence[int]) -> Window:
    """Of a convolution or a pooling."""
    attributes, ones = node.get_attributes(), [1] * len(kernel)
    mode = attributes["auto_pad"]
    pads = tuple(zip(attributes["pads_begin"], attributes["pads_end"], strict=True))
    return Window(
        tuple(kernel),
        tuple(attributes["strides"] or ones),
        tuple(attributes.get("dilations") or ones),
        pads if pads and mode in ("explicit", "notset") else ((0, 0),) * len(kernel),
        mode if mode.startswith("same") else "explicit",
    )
