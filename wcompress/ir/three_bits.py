"""The two orders of u3's bits. OpenVINO 2026.5 changed to the second, and its files do not say which they hold."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import openvino as ov

from ..primitives.backends.openvino.devices import core
from ..primitives.errors import one_of
from ..primitives.formats import FORMATS, Format
from ..primitives.packing import pack, unpack
from .editor import Editor
from .guards import BIT_ORDER, guard_bit_order, is_refusal_of_the_bit_order, remove_guard
from .nodes import all_nodes, bytes_of, type_name

_PLANES = FORMATS["int3_sym"]
_FORMATS = {"planes": _PLANES, "stream": replace(_PLANES, split_planes=False)}
_RUNTIMES = {"planes": "2026.4 and earlier", "stream": "2026.5 and later"}
_KEY = ["wcompress", "u3_order"]
_SAVER = "OpenVINO Runtime"


@cache
def _runtime_order() -> str:
    """By what it does, and not by its version."""
    stored = ov.op.Constant(ov.Type.u3, ov.Shape([8]), list(range(8))).data.tobytes()
    return "planes" if stored == pack(np.arange(8) - _PLANES.offset, _PLANES).tobytes() else "stream"


def as_the_runtime_reads(fmt: Format) -> Format:
    return replace(fmt, split_planes=_runtime_order() == "planes") if fmt.storage == "u3" else fmt


def _stored_order(model: ov.Model, just_read: bool) -> str | None:
    if model.has_rt_info(_KEY):
        return one_of(model.get_rt_info(_KEY).astype(str), _FORMATS, "The model's u3_order")
    if model.has_rt_info("wcompress"):  # one that did not record the order knew only the first
        return "planes"
    # Another tool's file is in the order of the runtime that saved it. In memory, a model may have changed since.
    saver = model.get_rt_info(_SAVER).astype(str) if just_read and model.has_rt_info(_SAVER) else ""
    version = re.match(r"(\d{4})\.(\d{1,3})", saver)
    return None if version is None else "planes" if (int(version[1]), int(version[2])) < (2026, 5) else "stream"


def is_for_another_runtime(model: ov.Model) -> bool:
    """Of a model that has just been read."""
    return _stored_order(model, just_read=True) not in (None, _runtime_order()) and bool(_constants(model))


def is_file_for_another_runtime(xml: Path) -> bool:
    """A damaged one is not."""
    try:
        return is_for_another_runtime(core().read_model(xml))
    except RuntimeError as error:
        return is_refusal_of_the_bit_order(error)


def repack(editor: Editor, model: ov.Model, just_read: bool = False) -> None:
    """Puts weights that were written for another OpenVINO into this one's order."""
    if (order := _stored_order(model, just_read)) is None or order == _runtime_order():
        return
    old, new = _FORMATS[order], _FORMATS[_runtime_order()]
    remove_guard(editor, model, BIT_ORDER)
    for constant in (constants := _constants(model)):
        tensor = ov.Tensor(ov.Type.u3, constant.shape)
        bytes_of(tensor)[:] = pack(unpack(bytes_of(constant), old, tensor.size), new)
        repacked = ov.op.Constant(tensor, shared_memory=True)
        repacked.set_friendly_name(constant.get_friendly_name())
        editor.move_all(constant.output(0).get_target_inputs(), repacked)
    if constants:
        mark_order(editor, model)


def repacked(model: ov.Model, just_read: bool = False) -> ov.Model:
    """Of a model that is the caller's own to change."""
    repack(Editor(), model, just_read)
    return model


def mark_order(editor: Editor, model: ov.Model) -> None:
    """For wcompress in the rt_info, and for a runtime of the other order by a guard."""
    editor.set_info(model, _KEY, _runtime_order())
    guard_bit_order(editor, model)


def order_note() -> str:
    other = next(runtimes for order, runtimes in _RUNTIMES.items() if order != _runtime_order())
    return (
        f"This model needs OpenVINO {_RUNTIMES[_runtime_order()]}, for the bit order of its 3-bit weights. OpenVINO "
        f"{other} refuses to load it. For such a runtime, install it and compress this result again, which repacks "
        "them without loss."
    )


def _constants(model: ov.Model) -> list[ov.Node]:
    return [node for node in all_nodes(model) if node.get_type_name() == "Constant" and type_name(node) == "u3"]
