"""Dataclasses with arrays as MessagePack, for the work folder and for other machines. Decoding runs no code."""

from collections.abc import Iterable
from functools import cache, partial
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from ..files.pages import MappedFiles, Span, cut_out, mapped
from ..primitives.errors import WcompressError

T = TypeVar("T")

_VALUES, _IN_A_FILE = 1, 2
_SAMPLED_BYTES = 4096
_DECIDING_PACKAGES = ("primitives", "algorithms", "calibration", "work")


class _Values(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview


class _InAFile(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    span: Span
    sample: str


def encode(value: object, shared: MappedFiles | None = None) -> bytes:
    """An array that lies in one of the `shared` files is named, not copied."""
    return msgspec.msgpack.encode(value, enc_hook=partial(_encoded, shared))


def decode(data: bytes | memoryview, kind: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=kind, ext_hook=_decoded)


def _encoded(shared: MappedFiles | None, value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"Cannot encode {type(value).__name__}.")
    if shared and (span := shared.span_of(value)):
        named = _InAFile(value.dtype.name, value.shape, value.strides, span, _sample(_read(span)))
        return msgspec.msgpack.Ext(_IN_A_FILE, msgspec.msgpack.encode(named))
    copied = _Values(value.dtype.name, value.shape, bytes_in(value).data)
    return msgspec.msgpack.Ext(_VALUES, msgspec.msgpack.encode(copied))


def _decoded(code: int, data: memoryview) -> NDArray[Any]:
    if code == _VALUES:
        copied = msgspec.msgpack.decode(data, type=_Values)
        return np.frombuffer(copied.data, copied.dtype).reshape(copied.shape).copy()
    named = msgspec.msgpack.decode(data, type=_InAFile)
    stored = _read(named.span)
    if _sample(stored) != named.sample:
        raise WcompressError(f"{named.span.path} holds other weights than it does where the command was started.")
    return np.ndarray(named.shape, named.dtype, stored, 0, named.strides)


def _read(span: Span) -> NDArray[np.uint8]:
    return cut_out(mapped(span.path), span)


def _sample(stored: NDArray[np.uint8]) -> str:
    return digest([stored[:_SAMPLED_BYTES], stored[-_SAMPLED_BYTES:]])


def bytes_in(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def digest(parts: Iterable[bytes | NDArray[Any]]) -> str:
    state = xxh3_128()
    for part in parts:
        data = part if isinstance(part, bytes) else bytes_in(part).data
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


@cache
def code_digest() -> str:
    """Of the source that decides a result. The version does not tell two checkouts apart."""
    folders = (files(f"wcompress.{package}") for package in _DECIDING_PACKAGES)
    sources = (file for folder in folders for file in sorted(folder.iterdir(), key=lambda file: file.name))
    return digest(file.read_bytes() for file in sources if file.name.endswith(".py"))
