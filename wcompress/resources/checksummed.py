"""Files of records with a checksum. One that is missing, cut short or damaged reads as absent."""

from collections.abc import Iterable, Iterator
from hashlib import file_digest
from pathlib import Path

from xxhash import xxh3_128

from ..system.pinned import patiently

_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 16


def write_checksummed(path: Path, records: Iterable[bytes]) -> None:
    draft, state = path.with_suffix(".draft"), xxh3_128(path.name.encode())
    try:
        with draft.open("wb") as file:
            file.write(bytes(_CHECKSUM_BYTES))
            for record in records:
                for data in (len(record).to_bytes(_LENGTH_BYTES, "little"), record):
                    state.update(data)
                    file.write(data)
            file.seek(0)
            file.write(state.digest())
        patiently(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)


def read_checksummed(path: Path) -> Iterator[bytes]:
    if not path.is_file():
        return
    with path.open("rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        state = file_digest(file, lambda: xxh3_128(path.name.encode()))
        if state.digest() == checksum:
            file.seek(_CHECKSUM_BYTES)
            while length := file.read(_LENGTH_BYTES):
                yield file.read(int.from_bytes(length, "little"))
