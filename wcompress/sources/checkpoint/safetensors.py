"""Finds a checkpoint's tensors in the headers of its safetensors files."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import ml_dtypes
import msgspec
import numpy as np

from ...primitives.errors import WcompressError
from ...system.pages import Span
from .forms import safetensors_in
from .tensors import NotUnderstood, StoredTensor, damaged, unreadable

WRAPPERS = re.compile(r"^(?:(?:module|_orig_mod)\.)+|(?<![^.])(?:_orig_mod|_(?:checkpoint|fsdp)_wrapped_module)\.")
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_DTYPES: dict[str, Any] = {
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "BF16": ml_dtypes.bfloat16,
    "BOOL": np.bool_,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 47)]


class Entry(msgspec.Struct):
    dtype: str  # as the format spells it: F32, BF16, F8_E4M3
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=64)]
    data_offsets: tuple[_Count, _Count]

    def __post_init__(self) -> None:
        if self.size < 0:
            raise ValueError("a tensor ends before it starts")

    @property
    def size(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]


@dataclass(frozen=True)
class Header:
    entries: dict[str, Entry]
    metadata: dict[str, Any]
    data_start: int  # the entries' offsets count from here


def read_header(file: Path) -> Header:
    """As it is written. The entries are not compared with the rest of the file."""
    try:
        with file.open("rb") as opened:
            start = opened.read(8)
            if (size := int.from_bytes(start, "little")) > _MAX_HEADER_BYTES:
                is_pointer = start == b"version "
                raise damaged(file, "it is only a Git LFS pointer" if is_pointer else "it is not a safetensors file")
            text = opened.read(size)
    except OSError as error:
        raise unreadable(file, error) from None
    try:
        fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        metadata = msgspec.json.decode(fields.pop("__metadata__", b"null"), type=dict[str, Any] | None)
        entries = {name: msgspec.json.decode(field, type=Entry) for name, field in fields.items()}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(file, f"in its header: {error}") from None
    return Header(entries, metadata or {}, 8 + size)


def tensors_in(file: Path) -> dict[str, StoredTensor]:
    header, path, tensors, end = read_header(file), str(file.resolve()), {}, 0
    for name, entry in sorted(header.entries.items(), key=lambda item: item[1].data_offsets):
        if entry.data_offsets[0] != end:
            raise damaged(file, f"{name} does not start where the tensor before it ends")
        if entry.dtype not in _DTYPES:
            raise NotUnderstood(f"{name} has the unknown type {entry.dtype}")
        dtype = np.dtype(_DTYPES[entry.dtype])
        if math.prod(entry.shape) * dtype.itemsize != entry.size:
            raise damaged(file, f"{name} has {entry.size} bytes for {entry.dtype} of shape {list(entry.shape)}")
        tensors[name] = StoredTensor(Span(path, header.data_start + end, entry.size), dtype, entry.shape)
        end += entry.size
    if (size := file.stat().st_size) != header.data_start + end:
        raise damaged(file, f"it has {size} bytes, and its header says {header.data_start + end}")
    return tensors


def tensors_of(folder: Path, variant: str | None = None) -> dict[str, StoredTensor]:
    if not (files := safetensors_in(folder, variant)):
        raise NotUnderstood("its weights are not in model.safetensors or in shards of that")
    tensors: dict[str, StoredTensor] = {}
    holders: dict[str, Path] = {}
    for file in files:
        for stored_name, tensor in tensors_in(file).items():
            if (name := unwrapped(stored_name)) in tensors:
                raise WcompressError(
                    f"{holders[name]} and {file.name} both hold {name}. Check that the shards are of one checkpoint."
                )
            tensors[name], holders[name] = tensor, file
    return tensors


def unwrapped(name: str) -> str:
    """Without what torch.compile, DDP, FSDP and activation checkpointing add to a tensor's name in training."""
    return WRAPPERS.sub("", name)
