"""The fields of a GGUF file, and where its tensors are.

The gguf package's reader makes two arrays for each token of the vocabulary, which takes many seconds.
"""

import math
import mmap
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....primitives.errors import WcompressError
from ....system.pages import Span
from ..tensors import damaged, unreadable
from ..zeros import Stretch, check_ends_in_values

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_MAX_HEADER_BYTES, _MAX_ITEMS, _MAX_RANK = 256_000_000, 4_000_000, 4
_SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)


@dataclass(frozen=True)
class GgufTensor:
    span: Span
    type: str  # such as F16 or Q4_K
    shape: tuple[int, ...]  # in NumPy's order


@dataclass(frozen=True)
class Gguf:
    path: Path
    fields: Mapping[str, Any]
    tensors: Mapping[str, GgufTensor]

    def refusal(self, cause: str) -> WcompressError:
        return WcompressError(f"Cannot read {self.path}: {cause}. Compress the checkpoint that it was made from.")


def read_gguf(path: Path) -> Gguf:
    """Of a model that is split over several files, any one will do."""
    named = _read_file(path)
    if (count := named.fields.get("split.count") or 1) == 1:
        return named
    if not (match := _SPLIT.fullmatch(path.name)) or int(match[3]) != count:
        raise WcompressError(f"{path} is one of {count} files. Name them as in model-00001-of-{count:>05}.gguf.")
    files = [path.with_name(f"{match[1]}-{index + 1:05}-of-{match[3]}{match[4]}") for index in range(count)]
    if missing := next((file for file in files if not file.is_file()), None):
        raise WcompressError(f"{missing}, which holds a part of the model, is missing. Copy or download it too.")
    parts = [named if file == path else _read_file(file) for file in files]
    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    if not len(tensors) == sum(len(part.tensors) for part in parts) == parts[0].fields.get("split.tensors.count"):
        raise WcompressError(f"{files[0]} and the files after it are not the parts of one model. Download them again.")
    return Gguf(path, parts[0].fields, tensors)


def _read_file(path: Path) -> Gguf:
    try:
        with path.open("rb") as file:
            if (start := file.read(8))[:4] != MAGIC:
                raise damaged(path, "it is only a Git LFS pointer" if start == b"version " else "it is not a GGUF file")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parsed(path, _Cursor(data))
    except WcompressError:
        raise
    except OSError as error:
        raise unreadable(path, error) from None
    except struct.error:
        raise damaged(path, "it ends within its header") from None
    except ValueError as error:
        raise damaged(path, str(error)) from None


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.offset = data, len(MAGIC)

    def numbers(self, code: str, count: int) -> list[Any]:
        layout = struct.Struct(f"<{count}{code}")
        self.offset += layout.size
        return list(layout.unpack_from(self.data, self.offset - layout.size))

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def count(self) -> int:
        if (count := int(self.number("Q"))) > _MAX_ITEMS:
            raise ValueError(f"it claims a list of {count} items")
        return count

    def strings(self, count: int) -> list[str]:
        data, offset, end, strings = self.data, self.offset, min(len(self.data), _MAX_HEADER_BYTES), []
        for _ in range(count):
            start = offset + _LENGTH.size
            offset = start + _LENGTH.unpack_from(data, offset)[0]
            if offset > end:
                raise struct.error
            strings.append(data[start:offset].decode(errors="replace"))
        self.offset = offset
        return strings

    def field(self) -> Any:
        is_list = (kind := self.number("I")) == _ARRAY
        kind, count = (self.number("I"), self.count()) if is_list else (kind, 1)
        if kind != _STRING and kind not in _NUMBERS:
            raise ValueError(f"a field has the unknown type {kind}")
        values = self.strings(count) if kind == _STRING else self.numbers(_NUMBERS[kind], count)
        return values if is_list else values[0]


def _parsed(path: Path, cursor: _Cursor) -> Gguf:
    import gguf

    if (version := cursor.number("I")) not in _VERSIONS:
        cause = f"it has version {version} of the format" if version % (1 << 24) else "it is for a big-endian machine"
        raise Gguf(path, {}, {}).refusal(cause)
    tensor_count, field_count = cursor.count(), cursor.count()
    fields = {cursor.strings(1)[0]: cursor.field() for _ in range(field_count)}
    entries = {cursor.strings(1)[0]: _entry(cursor) for _ in range(tensor_count)}
    if len(fields) < field_count or len(entries) < tensor_count:
        raise ValueError("it repeats a field or a tensor")
    if not isinstance(alignment := fields.get("general.alignment", 32), int) or alignment < 1:
        raise ValueError("its general.alignment is not a size")
    types = {kind.value: (kind.name, *sizes) for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
    data_start, file, tensors, end = cursor.offset + -cursor.offset % alignment, str(path.resolve()), {}, 0
    for name, (offset, kind, shape) in sorted(entries.items(), key=lambda item: item[1]):
        if kind not in types:
            raise Gguf(path, {}, {}).refusal(f"{name} has the type {kind}, which this version of gguf does not know")
        type_name, block_values, block_bytes = types[kind]
        if 0 in shape or shape[-1] % block_values or offset < end:
            raise ValueError(f"{name} does not fit its place")
        end = offset + math.prod(shape) // block_values * block_bytes
        if data_start + end > len(cursor.data):
            raise ValueError(f"it ends before {name} does")
        tensors[name] = GgufTensor(Span(file, data_start + offset, end - offset), type_name, shape)
    stretches = (Stretch(name, each.span.offset, each.span.size, each.shape) for name, each in tensors.items())
    check_ends_in_values(path, stretches)
    return Gguf(path, fields, tensors)


def _entry(cursor: _Cursor) -> tuple[int, int, tuple[int, ...]]:
    """A tensor's offset, type and shape."""
    if not 1 <= (rank := cursor.number("I")) <= _MAX_RANK:
        raise ValueError(f"a tensor has {rank} axes")
    shape, kind = tuple(reversed(cursor.numbers("Q", rank))), cursor.number("I")
    return cursor.number("Q"), kind, shape
