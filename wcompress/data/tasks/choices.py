"""Questions with choices, however the choices are laid out and the right one is named."""

import re
from collections.abc import Callable, Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

from ...primitives.errors import WcompressError
from ..answers import CHOICES
from ..chats import fields_of
from .rows import Row

MAX_CHOICES = 1000
_COLUMN = re.compile(r"(choice|option|ending|op) ?([a-z]|\d{1,2})|[a-j]")


class Options(NamedTuple):
    texts: list[str]
    names: list[str]  # that the data gives them, in lower case


Naming = Callable[[Options, str], int | None]


def has_choices(row: Row) -> bool:
    return row.key(CHOICES) is not None or len(_columns(row)) > 1


def _columns(row: Row) -> list[str]:
    columns = sorted(filter(_COLUMN.fullmatch, row.fields), key=lambda key: (len(key), key))
    return columns if not columns or len(columns[0]) > 1 or columns[:2] == ["a", "b"] else []


def options_in(row: Row) -> Options:
    """A list, an object by letter, an object with `text` and `label`, or a column for each."""
    given: Any = row.structure(CHOICES)
    if given is None:
        given = {key[-1] if key[-1].isalpha() else key: row.take([key]) for key in _columns(row)}
    fields = fields_of(given)
    if isinstance(fields.get("text"), list):
        texts, names = fields["text"], fields.get("label") or []
    elif isinstance(given, list) and all("text" in fields_of(each) for each in given):
        texts, names = ([fields_of(each).get(key, "") for each in given] for key in ("text", "label"))
    else:
        texts, names = (list(fields.values()), list(fields)) if fields else (given, [])
    if not isinstance(texts, list) or not 2 <= len(texts) <= MAX_CHOICES:
        row.refuse(f"needs a list of 2 to {MAX_CHOICES:,} choices, and has {given!r:.40}")
    if not all(isinstance(text, str | int | float) and str(text).strip() for text in texts):
        row.refuse("has a choice that is empty, or is not text")
    return Options([str(text) for text in texts], [str(name).strip().lower() for name in names])


def _by_name(options: Options, given: str) -> int | None:
    return _index(options.names, given.strip("()."))


def _by_text(options: Options, given: str) -> int | None:
    return _index([text.strip().lower() for text in options.texts], given)


def _by_letter(options: Options, given: str) -> int | None:
    return _index(list(ascii_lowercase[: len(options.texts)]), given.strip("()."))


def _from_zero(options: Options, given: str) -> int | None:
    return _index(list(map(str, range(len(options.texts)))), re.sub(r"[.,]0+$", "", given))


def _from_one(options: Options, given: str) -> int | None:
    return _index([str(place + 1) for place in range(len(options.texts))], re.sub(r"[.,]0+$", "", given))


def _index(names: Sequence[str], name: str) -> int | None:
    return names.index(name) if name in names else None


def right_ones(questions: Sequence[tuple[Row, Options, Any]], notes: list[str]) -> list[int]:
    """One way of naming must fit every question, since "2" alone could be a text, or the second or third choice."""
    namings: list[Naming] = [_by_name, _by_text, _by_letter, _from_zero, _from_one]
    given = [(options, str(gold).strip().lower()) for _, options, gold in questions]
    readings = {naming: [naming(*each) for each in given] for naming in namings}
    whole = {naming: found for naming, found in readings.items() if None not in found}
    if not whole:
        nearest = min(readings.values(), key=lambda found: found.count(None))
        row, options, gold = questions[nearest.index(None)]
        row.refuse(f"has the answer {gold!r:.40}, which is none of its {len(options.texts)} choices as the others go")
    by_place = next((naming for naming in (_by_letter, _from_zero, _from_one) if naming in whole), None)
    if _by_name not in whole and by_place and whole.get(_by_text, whole[by_place]) != whole[by_place]:
        raise WcompressError(
            f"{questions[0][0].place} and the others have answers that could be a choice's text or its place. "
            "Give the choices as an object, by letter, and each answer as that letter."
        )
    if next(iter(whole)) is _from_zero and _from_one in whole:
        notes.append(
            "No answer is 0, and the choices were taken to be counted from 0. If not, give answers as letters."
        )
    return [index for index in next(iter(whole.values())) if index is not None]
