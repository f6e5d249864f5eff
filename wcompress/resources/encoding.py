"""Dataclasses with arrays as MessagePack, for the work folder and for other machines. Decoding runs no code."""

from collections.abc import Iterator
from functools import cache, partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..primitives.errors import WcompressError
from ..system.digest import digest
from ..system.pages import MappedFiles, Span, bytes_in, cut_out, mapped

T = TypeVar("T")

_VALUES, _IN_A_FILE = 1, 2
_SAMPLED_BYTES = 4096
_DECIDING_PACKAGES = ("primitives", "algorithms", "core", "runtime", "quantization", "resources")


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


@cache
def code_digest() -> str:
    """Of the source that decides a result. The version does not tell two checkouts apart."""
    return digest(source for package in _DECIDING_PACKAGES for source in _sources_in(files(f"wcompress.{package}")))


def _sources_in(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _sources_in(entry)
        elif entry.name.endswith(".py"):
            yield entry.read_bytes()
