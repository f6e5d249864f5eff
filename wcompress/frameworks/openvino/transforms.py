"""What balancing and rotation did to each layer's input and output. It is kept in the model, for converting adapters.

docs/adapters.md specifies the stored form.
"""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
import numpy as np
import openvino as ov

from ...algorithms.stats import Matrix
from ...ir.editor import Editor
from ...ir.guards import guard_adapters
from ...primitives.errors import WcompressError

VERSION = 1
ROTATION, ROTATION_BACK = "rotation", "rotation_back"  # the names of its two constants, which are equal
_KEY = ["wcompress", "transforms"]

Side = Literal["input", "output"]


class Transform(msgspec.Struct, frozen=True, omit_defaults=True):
    """The columns (`input`) or rows (`output`) of these MatMuls' weights were scaled, or else rotated."""

    layers: tuple[str, ...]
    side: Side
    factors: bytes | None = None  # little-endian f32
    rotation: str | None = None  # the name of a constant of the model

    @classmethod
    def scaling(cls, layers: Iterable[str], side: Side, factors: Matrix) -> "Transform":
        return cls(tuple(layers), side, factors.astype("<f4").tobytes())

    def vector(self) -> Matrix:
        return np.frombuffer(self.factors or b"", "<f4").astype(np.float32)


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    transforms: list[Transform]


def add_transforms(editor: Editor, model: ov.Model, transforms: Sequence[Transform]) -> None:
    if (earlier := transforms_of(model)) is not None:
        stored = msgspec.msgpack.encode(_Stored(VERSION, [*earlier, *transforms]))
        editor.set_info(model, _KEY, b64encode(stored).decode())


def guard_against_other_adapters(editor: Editor, model: ov.Model, transforms: Sequence[Transform]) -> None:
    """An adapter of the original no longer fits these layers. It is refused whole, whichever layers it has."""
    if transforms:
        products = (node.get_friendly_name() for node in model.get_ordered_ops() if _takes_adapters(node))
        guard_adapters(editor, model, dict.fromkeys(name.partition("/")[0] for name in products))


def _takes_adapters(node: ov.Node) -> bool:
    """GenAI finds a layer by the path of its Torch module, which a node's name has before its first slash."""
    return node.get_type_name() in ("MatMul", "Convolution") and node.get_friendly_name().startswith("__module.")


def is_added(model: ov.Model, name: str) -> bool:
    """Whether the constant of that name is a rotation or an adapter that an earlier compression put into the model."""
    is_ours = name in (ROTATION, ROTATION_BACK) or name.endswith(("/adapter_down", "/adapter_up"))
    return is_ours and model.has_rt_info("wcompress")


def is_rotated(model: ov.Model) -> bool:
    return is_added(model, ROTATION) and any(node.get_friendly_name() == ROTATION for node in model.get_ops())


def transforms_of(model: ov.Model) -> list[Transform] | None:
    """In the order in which they were made. None if a wcompress that kept no such list has compressed the model."""
    if not model.has_rt_info(_KEY):
        return None if model.has_rt_info("wcompress") else []
    try:
        stored = msgspec.convert(model.get_rt_info(_KEY).astype(str), bytes)
        if (version := msgspec.msgpack.decode(stored, type=_Versioned).version) != VERSION:
            raise WcompressError(f"The model's transforms have version {version}, and this wcompress reads {VERSION}.")
        return msgspec.msgpack.decode(stored, type=_Stored).transforms
    except msgspec.MsgspecError as error:
        raise WcompressError(f"The transforms in the model's rt_info are damaged: {error}.") from None
