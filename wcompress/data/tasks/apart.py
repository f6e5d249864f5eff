"""Keeps the items that are scored out of the data that is calibrated on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...primitives.errors import WcompressError, warn
from ...system.digest import digest
from ..dataset import Data
from ..media import Media
from ..queries import Query
from .task import Item

_TELLING = 32  # characters; a shorter text may stand within another by chance


def without(data: Data, items: Sequence[Item]) -> Data:
    """The data less each record that holds an item's words, or is its picture."""
    texts = {_bare(text) for item in items if not item.picture for text in _own_words(item)} - {""}
    pictures = {_content(item.picture) for item in items if item.picture}
    by_start: dict[str, list[str]] = {}
    for text in (text for text in texts if len(text) >= _TELLING):
        by_start.setdefault(text[:_TELLING], []).append(text)

    def holds(text: str) -> bool:
        starts = range(len(text) - _TELLING + 1) if by_start else ()
        within = (text.startswith(each, at) for at in starts for each in by_start.get(text[at : at + _TELLING], ()))
        return text in texts or any(within)

    def is_scored(record: Any) -> bool:
        if isinstance(record, Media):
            return bool(pictures) and _content(record.path) in pictures
        if isinstance(record, str):
            return holds(_bare(record)) or (isinstance(record, Query) and holds(_bare(record.question)))
        return any(holds(_bare(message["content"])) for message in record)

    def kept() -> Iterator[Any]:
        has_kept = has_left_out = False
        for record in data.items:
            had_both = has_kept and has_left_out
            is_left_out = is_scored(record)
            has_kept, has_left_out = has_kept or (bool(record) and not is_left_out), has_left_out or is_left_out
            if has_kept and has_left_out and not had_both:
                warn(f"{data.name} holds items that are scored. Calibration leaves them out.")
            if not is_left_out:
                yield record
        if not has_kept:
            raise WcompressError(f"{data.name} holds only items that are scored. Calibrate on another `dataset`.")

    return data if data.kind == "inputs" else replace(data, items=kept())


def _own_words(item: Item) -> list[str]:
    if isinstance(item.prompt, str):
        return [item.prompt]
    return [message["content"] for message in item.prompt if message["role"] == "user"][-1:]


def _bare(text: str) -> str:
    return " ".join(text.casefold().split())


def _content(file: Path) -> str:
    return digest([file.read_bytes()])
