"""What a refining run has done so far, kept beside its weights so that the same run can go on from there."""

import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ...algorithms.low_rank import Adapter
from ...algorithms.stats import Matrix
from ...core.solution import SharedInput
from ...primitives.formats import Format
from ...resources.checksummed import read_checksummed, write_checksummed
from ...resources.encoding import decode, encode
from ...resources.spill import Activations, Spill
from ...resources.store import DiskWeightStore
from ...system.digest import digest
from ...system.leftovers import ENTRY_SUFFIX
from ..calibration.observer import SegmentCursor

_MARK_SECONDS = 60.0
_MARK_SHARE = 0.05  # of the run's time, at most


@dataclass(frozen=True)
class Note:
    """All that is known of a solved weight, beside its codes and scales."""

    format: Format
    methods: tuple[str, ...]
    error: float
    adapter: Adapter | None


@dataclass(frozen=True)
class Entry:
    notes: list[Note]  # for each weight of the group
    factors: Matrix | None
    problem: str


class Journal:
    def __init__(self, store: DiskWeightStore, key: str) -> None:
        """`key` stands for the model, the settings and the calibration data."""
        self._store, self._key = store, key

    def path(self, group: SharedInput, suffix: str) -> Path:
        names = [self._key, *(weight.name for weight in group.weights)]
        return self._store.folder / f"{digest(map(str.encode, names))}{suffix}"

    def write(self, group: SharedInput, entry: Entry) -> None:
        """Its weights are in the store already."""
        write_checksummed(self.path(group, ENTRY_SUFFIX), [encode(entry), self._checksum(group, entry)])

    def read(self, group: SharedInput) -> Entry | None:
        """None unless the entry and its weights in the store are whole."""
        if not (records := list(read_checksummed(self.path(group, ENTRY_SUFFIX)))):
            return None
        entry = decode(records[0], Entry)
        return entry if records[1] == self._checksum(group, entry) else None

    def _checksum(self, group: SharedInput, entry: Entry) -> bytes:
        weights = [
            self._store.get(weight, note.format) for weight, note in zip(group.weights, entry.notes, strict=True)
        ]
        checksum = digest(a for w in weights for a in (w.codes, w.scale, w.zero_point) if a is not None)
        self._store.release()
        return checksum.encode()


@dataclass(frozen=True)
class _Marked:
    batch: int
    tensor: int
    values: NDArray[Any]


class ResumePoint(SegmentCursor):
    """Now and then it saves the activations, so that a later run need not start from the first layer."""

    def __init__(
        self, done: Collection[SharedInput], spill: Spill | None, path: Path, settle: Callable[[], None]
    ) -> None:
        """`settle` solves every group that has been observed."""
        super().__init__(done, spill)
        self._path, self._settle = path, settle

    def indices(self, needed: range, live: Sequence[Activations], keys: Sequence[Hashable]) -> Iterator[int]:
        due = time.monotonic() + _MARK_SECONDS
        for index in range(self._restore(needed.start, live, keys), needed.stop):
            yield index
            if time.monotonic() >= due and needed.start <= index < needed.stop - 1:
                self._settle()
                began = time.monotonic()
                write_checksummed(self._path, chain([encode(index + 1)], _records(live, keys)))
                due = time.monotonic() + max(_MARK_SECONDS, (time.monotonic() - began) / _MARK_SHARE)
        self._settle()
        self._path.unlink(missing_ok=True)

    def _restore(self, latest: int, live: Sequence[Activations], keys: Sequence[Hashable]) -> int:
        records = read_checksummed(self._path)
        if (first := next(records, None)) is None or (start := decode(first, int)) > latest:
            return 0
        for tensors in live:
            tensors.clear()
        for marked in (decode(record, _Marked) for record in records):
            live[marked.batch][keys[marked.tensor]] = marked.values
        return start


def _records(live: Sequence[Activations], keys: Sequence[Hashable]) -> Iterator[bytes]:
    """A tensor's key holds for one process only, so it is stored by its place in `keys`."""
    places = {key: place for place, key in enumerate(keys)}
    for batch, tensors in enumerate(live):
        for key, values in tensors.items():
            yield encode(_Marked(batch, places[key], values))
