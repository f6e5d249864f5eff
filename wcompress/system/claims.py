"""What a stopped run had already written, which the same command may then replace without --force."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from .places import real, stamp


class _Claim(msgspec.Struct):
    command: str
    path: bytes  # a name need not be valid Unicode
    stamp: str


class Claims:
    def __init__(self, file: Path, command: str = "") -> None:
        """`command` is any text that tells one command from another."""
        self._file, self._command = file, command

    def add(self, moves: Iterable[tuple[Path, Path]]) -> None:
        """Takes each file's draft and its place, before it moves there."""
        new = [_Claim(self._command, os.fsencode(real(place)), stamp(draft) or "") for draft, place in moves]
        self._file.write_bytes(msgspec.msgpack.encode(self._standing() + new))

    def covers(self, file: Path) -> bool:
        found = stamp(real(file))
        return any((claim.command, claim.stamp) == (self._command, found) for claim in self._read())

    def __bool__(self) -> bool:
        """Whether any file that was claimed is still as it was written."""
        return bool(self._standing())

    def _standing(self) -> list[_Claim]:
        return [claim for claim in self._read() if stamp(Path(os.fsdecode(claim.path))) == claim.stamp]

    def _read(self) -> list[_Claim]:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            return msgspec.msgpack.decode(self._file.read_bytes(), type=list[_Claim])
        return []
