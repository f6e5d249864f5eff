"""The calls by which a model is timed, and the file in which they reach the process that times it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from ..data.media import Feeds
from ..system.pages import Span

Call = tuple[str, Feeds]  # a part, and its inputs

FURTHER_TOKEN = "each further token"
FURTHER_TOKENS = 8
BATCH = 8  # for throughput
TOLD = "wcompress timing: "  # starts each line in which the process reports
_ORDER, _ARRAYS = "order.msgpack", "arrays.npz"
_Keyed = list[tuple[str, dict[str, str]]]  # calls, with each array's key in its place


@dataclass(frozen=True)
class Stage:
    """One with a `start` goes on from the state that those calls leave. Any other begins anew at each call."""

    name: str
    calls: Sequence[Call]
    units: int = 1  # tokens or items, among which its time is shared
    decoder: str | None = None  # the part of which only the next token is wanted
    start: Sequence[Call] | None = None  # not timed; if it is empty, the stage before is the start
    is_batched: bool = False  # it gives throughput, and not latency


@dataclass(frozen=True)
class StoredPart:
    file: str
    links: Sequence[Span] = ()


@dataclass(frozen=True)
class Turn:
    milliseconds: list[float | None]  # for a unit of each stage, or None if the model takes no such batch
    peak_memory_bytes: int  # for one item at a time
    precision: str | None


@dataclass(frozen=True)
class _Order:
    device: str
    parts: dict[str, StoredPart]
    stages: list[tuple[str, _Keyed, int, str | None, _Keyed | None, bool]]


def write_order(folder: Path, device: str, parts: Mapping[str, StoredPart], stages: Sequence[Stage]) -> None:
    """An array that several calls share is stored once, so that it counts once in the memory."""
    calls = [call for stage in stages for call in (*stage.calls, *(stage.start or ()))]
    arrays = {id(array): array for _, feeds in calls for array in feeds.values()}
    np.savez(folder / _ARRAYS, *arrays.values())
    keys = {identity: f"arr_{index}" for index, identity in enumerate(arrays)}

    def keyed(calls: Sequence[Call]) -> _Keyed:
        return [(part, {name: keys[id(array)] for name, array in feeds.items()}) for part, feeds in calls]

    listed = [
        (s.name, keyed(s.calls), s.units, s.decoder, None if s.start is None else keyed(s.start), s.is_batched)
        for s in stages
    ]
    (folder / _ORDER).write_bytes(msgspec.msgpack.encode(_Order(device, dict(parts), listed)))


def read_order(folder: Path) -> tuple[str, dict[str, StoredPart], list[Stage]]:
    order = msgspec.msgpack.decode((folder / _ORDER).read_bytes(), type=_Order)
    with np.load(folder / _ARRAYS) as stored:
        arrays = dict(stored)

    def filled(calls: _Keyed) -> list[Call]:
        return [(part, {name: arrays[key] for name, key in keys.items()}) for part, keys in calls]

    stages = [
        Stage(title, filled(calls), units, decoder, None if start is None else filled(start), is_batched)
        for title, calls, units, decoder, start, is_batched in order.stages
    ]
    return order.device, order.parts, stages
