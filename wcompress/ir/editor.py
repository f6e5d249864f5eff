"""Changes to a graph that can all be undone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray
from openvino._offline_transformations import compress_model_transformation

from .nodes import float_type, type_name

_DECOMPRESSION = "decompression_0"


class Editor:
    def __init__(self) -> None:
        self.undoing: list[Callable[[], object]] = []

    def move(self, port: ov.Input, source: ov.Output) -> None:
        self.undoing.append(partial(port.replace_source_output, port.get_source_output()))
        port.replace_source_output(source)

    def move_all(self, ports: Iterable[ov.Input], node: ov.Node) -> None:
        for port in ports:
            self.move(port, node.output(0))

    def move_names(self, old: ov.Output, new: ov.Output) -> None:
        names = old.get_names()
        self.undoing.append(partial(old.get_tensor().set_names, names))
        old.get_tensor().set_names(set())
        new.get_tensor().set_names(names)

    def set_constant(self, port: ov.Input, values: NDArray[Any]) -> None:
        """For this input alone: equal gains are often one shared constant."""
        self.move_all(
            [port], named_constant(values, type_name(port), f"{port.get_node().get_friendly_name()}/constant")
        )

    def set_info(self, model: ov.Model, path: Sequence[str], value: str | None) -> None:
        """Sets an entry of the model's rt_info, or with None removes it."""
        top, *middle, last = path
        before = model.get_rt_info(top).value if model.has_rt_info(top) else None
        self.undoing.append(partial(_restore, model, top, before))
        section = inner = model.get_rt_info(top).value if before is not None else {}
        for key in middle:
            inner = inner.setdefault(key, {})
        if value is None:
            del inner[last]
        else:
            inner[last] = value
        model.set_rt_info(section, top)


def _restore(model: ov.Model, key: str, section: dict[str, Any] | None) -> None:
    if section is not None:
        model.set_rt_info(section, key)
    elif model.has_rt_info(key):
        del model.get_rt_info()[key]


@contextmanager
def editing() -> Iterator[Editor]:
    """Every change is undone if the block fails, or on Ctrl-C."""
    editor = Editor()
    try:
        yield editor
    except BaseException:
        for undo in reversed(editor.undoing):
            undo()
        raise


def mark_decompression(convert: ov.Node) -> None:
    """It keeps a runtime from widening the weight behind the conversion in memory, and is saved with the model."""
    convert.set_rt_info(_decompression_mark(), _DECOMPRESSION)


@cache
def _decompression_mark() -> Any:
    """Python cannot make one, so a pass is asked to."""
    source = opset.parameter([2], np.float32)
    added = opset.add(source, opset.constant([2, 3], np.float32))
    compress_model_transformation(ov.Model([added], [source]))
    return added.input_value(1).get_node().get_rt_info()[_DECOMPRESSION]


def constant_of(values: NDArray[Any]) -> ov.Node:
    """It owns a copy of the floats, since a constant does not keep an array that it shares alive."""
    values = np.atleast_1d(values)
    tensor = ov.Tensor(float_type(values.dtype), ov.Shape(values.shape))
    np.copyto(tensor.data.view(values.dtype), values)
    return ov.op.Constant(tensor, shared_memory=True)


def named_constant(values: NDArray[Any], wanted: str, name: str) -> ov.Node:
    """A node without a name is numbered by how many the process has made, and the file would differ between runs."""
    node = constant_of(values)
    node.set_friendly_name(name)
    if type_name(node) == wanted:
        return node
    converted = opset.convert(node, wanted, name=f"{name}/convert")
    converted.get_rt_info()[_DECOMPRESSION] = ""  # the runtime then keeps an f16 matrix as f16
    return converted
