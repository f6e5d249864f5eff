"""A dataset's rows as a task reads them. It keeps track of the fields that were used, so that none is lost unseen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NoReturn

from ...primitives.errors import WcompressError
from ...system.text import parse_json
from ..answers import looks_like_an_answer
from ..chats import field_key, fields_of
from ..dataset import Data
from ..media import spread
from .task import Item, Reading

POOL = 20_000  # rows, from the dataset's start
_SEEN_FIRST = 64  # rows, which tell whether there is a task


@dataclass(frozen=True)
class Row:
    number: int
    place: str
    fields: dict[str, Any]  # that are not empty
    used: set[str]  # of all the rows

    def key(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self.fields), None)

    def take(self, names: Iterable[str]) -> Any:
        """The first of these fields that it has, or None."""
        if (key := self.key(names)) is None:
            return None
        self.used.add(key)
        return self.fields[key]

    def text(self, names: Iterable[str]) -> str | None:
        if not isinstance(value := self.take(names), str | int | float | None):
            self.refuse(f"holds {value!r:.40} where text should be")
        return None if value is None else str(value)

    def structure(self, names: Sequence[str]) -> Any:
        """A table's cell holds a list or an object as JSON."""
        value = self.take(names)
        return parse_json(value, f"{self.place} in {self.key(names)!r},") if isinstance(value, str) else value

    def refuse(self, clause: str) -> NoReturn:
        raise WcompressError(f"{self.place} {clause}.")


class Rows:
    def __init__(self, data: Data, reading: Reading) -> None:
        self.name, self.reading, self.notes = data.name, reading, list[str]()
        self._used: set[str] = set()
        self._rest = self._numbered(data)
        self.first = list(islice(self._rest, _SEEN_FIRST))
        self._keys = dict.fromkeys(key for row in self.first for key in row.fields)
        if reading.answer_field and not self.have(self.answer_fields()):
            raise WcompressError(
                f"{data.name} has no field {reading.answer_field!r} for `answer_field`. "
                f"It has: {', '.join(self._keys)[:200] or 'none'}."
            )

    def _numbered(self, data: Data) -> Iterator[Row]:
        by_name = ((place, {"messages": item} if isinstance(item, list) else item) for place, item in data.rows)
        filled = ((place, fields) for place, item in by_name if (fields := _filled(item, data.kind == "inputs")))
        return (Row(number, place, fields, self._used) for number, (place, fields) in enumerate(filled, 1))

    def have(self, names: Iterable[str]) -> bool:
        return any(name in self._keys for name in names)

    def answer_fields(self, *usual: str) -> Sequence[str]:
        return (field_key(self.reading.answer_field),) if self.reading.answer_field else usual

    def text_fields(self, *usual: str) -> Sequence[str]:
        """The caller's `text_field` may have named the list that holds the rows."""
        named = [field_key(self.reading.text_field)] if self.reading.text_field else []
        return named if self.have(named) else usual

    def all(self) -> list[Row]:
        rows = list(islice(chain(self.first, self._rest), max(POOL, self.reading.samples or 0)))
        self._keys |= dict.fromkeys(key for row in rows for key in row.fields)
        return rows

    def items(self, rows: Sequence[Row], read: Callable[[Row], Item | None]) -> list[Item]:
        """`read` gives None for a row with no answer."""
        items = [item for row in rows if (item := read(row))]
        if items and len(items) < len(rows):
            first = min({row.number for row in rows} - {item.number for item in items})
            self.notes.append(
                f"{len(rows) - len(items):,} of the {len(rows):,} items of {self.name} have no answer, and were not "
                f"scored (first: item {first:,})."
            )
        return items

    def chosen(self, items: Sequence[Item], usual: int | None = None) -> list[Item]:
        """Evenly spread, since a file is often sorted."""
        chosen = spread(items, self.reading.samples or usual or self.reading.usual) if items else []
        if len(chosen) < len(items) and not self.reading.samples:
            self.notes.append(
                f"{len(chosen):,} of {len(items):,} items of {self.name} were used. --samples takes more."
            )
        return chosen

    def unused(self) -> list[str]:
        """The fields that look like answers, and that nothing has read."""
        return [key for key in self._keys if key not in self._used and looks_like_an_answer(key)]

    def use_none(self) -> None:
        self._used.clear()


def _filled(item: Any, keeps_all: bool) -> dict[str, Any]:
    fields = fields_of(item).items()
    return {key: value for key, value in fields if keeps_all or not (value is None or _is_blank(value))}


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()
