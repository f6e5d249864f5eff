"""Chooses the field that holds a dataset's text, by its name and by what is in it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any

from ..primitives.errors import WcompressError, warn
from .chats import Chat, chat_of, field_key, fields_of, is_message
from .queries import names_a_query, query_in

Record = str | Chat
Placed = tuple[str, Any]  # where an item is, as an error would say it, and the item

_TEXT_FIELDS = ("messages", "conversations", "conversation", "text", "content", "document", "sentence")
_JUDGED_ITEMS, _JUDGED_CHARACTERS = 64, 4_000_000  # the first few decide for all
_JUDGED_START = 400  # characters of a value
_LABEL_WORDS = 4
_UNSPACED_PHRASE = 8  # letters, in a script that puts no spaces between words
_ID_NAME = re.compile(r"(.* )?(id|idx|index|uuid|guid|key|hash|url|link|label|category|class)s?")
# One ASCII word with a digit or an underscore in it, an address, a path or a file name, or a hash.
_IDENTIFIER = re.compile(r"(?=[!-~]*$)(.*[\d_@/\\].*|.*\w\.\w{2,4}|[a-fA-F-]{16,})|\w+://.*")
_UNSPACED = re.compile(r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")


class _Holds(IntEnum):
    IDS = 0  # and numbers, dates, addresses and whatever else has no words
    LABELS = 1
    WORDS = 2  # one or so to an item
    TEXT = 3


def text_key(names: Iterable[object], field: str | None) -> str | None:
    """The first of the names that text goes by."""
    present = set(map(field_key, names))
    return next((name for name in ((field_key(field),) if field else _TEXT_FIELDS) if name in present), None)


def no_field(place: str, names: Iterable[object], field: str | None) -> WcompressError:
    wanted = f"field {field!r}" if field else "field named text or messages"
    return WcompressError(
        f"{place} has no {wanted}. It has: {', '.join(map(str, names))[:200]}. Name one with `text_field`."
    )


def records_of(items: Iterable[Placed], field: str | None) -> Iterator[Record]:
    """Each item is a text, a chat, or a mapping with one of those in a field, or with a query and its passages."""
    rest = iter(items)
    first = [] if field else _first_few(rest)
    if any(item for _, item in first) and all(names_a_query(fields_of(item)) for _, item in first if item):
        yield from _queries(first, rest)
    else:
        yield from _records(chain(first, rest), [field_key(field)] if field else _text_keys(first), field)


def _queries(first: Sequence[Placed], rest: Iterator[Placed]) -> Iterator[Record]:
    """A field with a name that text goes by is still all that a language model reads."""
    keys = _text_keys(first) if any(text_key(fields_of(item), None) for _, item in first) else None
    for place, item in chain(first, rest):
        text = next(_records([(place, item)], keys, None)) if keys else None
        yield text if isinstance(text, list) else query_in(item, place, text)


def _records(items: Iterable[Placed], keys: Sequence[str], field: str | None) -> Iterator[Record]:
    for place, item in items:
        if not isinstance(item, Mapping):
            yield _record(item, place)
            continue
        fields = fields_of(item)
        values = [fields[key] for key in keys if key in fields]
        if fields and not values:
            raise no_field(place, item, field)
        value: Any = next((value for value in values if value not in (None, "", [])), None)
        yield "\n\n".join(value) if _is_paragraphs(value) else _record(value, place)


def _record(value: Any, place: str) -> Record:
    if isinstance(value, list):
        return chat_of(value, place)
    if not isinstance(value, str | None):
        raise WcompressError(f"{place} holds {value!r:.40} where text or a list of chat messages should be.")
    return value or ""


def _is_paragraphs(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _first_few(items: Iterator[Placed]) -> list[Placed]:
    first, size = [], 0
    for place, item in items:
        first.append((place, item))
        size += len(str(item))
        if len(first) == _JUDGED_ITEMS or size > _JUDGED_CHARACTERS:
            break
    return first


def _text_keys(first: Sequence[Placed]) -> list[str]:
    """The fields that an item's text may be in, best first. `conversation` or `document` is often just an id."""
    columns: dict[str, list[Any]] = defaultdict(list)
    for _, item in first:
        for key, value in fields_of(item).items():
            columns[key] += [] if value in (None, "", []) else [value]
    holds = {key: _holds(key, values) for key, values in columns.items() if values}
    named = {key: holds[key] for key in _TEXT_FIELDS if key in holds}
    others = [key for key in holds if key not in named and holds[key] == _Holds.TEXT]
    # Short lines that repeat are still text under the name "text", and under another if nothing is better.
    enough = _Holds.TEXT if others or _Holds.TEXT in named.values() else _Holds.LABELS
    good = [key for key in named if named[key] >= (min(enough, _Holds.WORDS) if key == "text" else enough)]
    unseen = [key for key in _TEXT_FIELDS if key not in named]
    if good or not holds or (not named and text_key(columns, None)):  # its first values may be empty
        return [*good, *unseen]
    if len(columns) == 1 and min(holds.values()) >= _Holds.WORDS:
        return [*holds, *unseen]
    doubtful = next(iter(named or (holds if len(columns) == 1 else ())), None)
    if doubtful is None:
        return [*others, *unseen] if len(others) == 1 else unseen
    place, example = next((place, v) for place, item in first if (v := fields_of(item).get(doubtful)) not in (None, ""))
    finding = f"{place} holds {example!r:.40} where text should be: the field {doubtful!r} is of ids, numbers or labels"
    if len(others) != 1:
        raise WcompressError(f"{finding}. It has: {', '.join(columns)[:200]}. Name the one to read with `text_field`.")
    message = f"{finding}, so {others[0]!r} is read. Name the field with `text_field` to be sure."
    warn(message)
    return [*others, *unseen]


def _holds(key: str, values: Sequence[Any]) -> _Holds:
    if any(isinstance(value, list) and (key in _TEXT_FIELDS or is_message(value[0])) for value in values):
        return _Holds.TEXT
    texts = [value[:_JUDGED_START] for value in values if isinstance(value, str)]
    counts = list(map(_word_count, texts))
    if 2 * sum(map(bool, counts)) < len(values) or _ID_NAME.fullmatch(key):
        return _Holds.IDS
    unnumbered = {re.sub(r"\d+", "", text) for text in texts}  # "Chapter 1" and "Chapter 2" are one label
    if max(counts) <= _LABEL_WORDS and 2 * len(unnumbered) <= len(texts):
        return _Holds.LABELS
    return _Holds.TEXT if 2 * sum(count > 1 for count in counts) >= len(texts) else _Holds.WORDS


def _word_count(text: str) -> int:
    words = [word for word in text.split() if any(map(str.isalpha, word)) and not _IDENTIFIER.fullmatch(word)]
    # Code has few plain words, and no id has so many spaces.
    spaced = len(text.split()) if len(text.split()) > _LABEL_WORDS and any(map(str.isalpha, text)) else len(words)
    return max(spaced, 2 * len(_UNSPACED.findall(text)) // _UNSPACED_PHRASE)
