"""Text records from plain text, JSON Lines, JSON and CSV files."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from ..primitives.errors import WcompressError
from ..system.text import content_suffix, open_text, parse_json, read_text
from .answers import names_a_task
from .chats import field_key, fields_of, is_message
from .fields import Placed, Record, records_of, text_key
from .queries import names_a_query
from .tables import ROWS_ABOVE_HEADER, table_rows


class Passage(str):
    """A piece of a long plain text. It runs on from the piece before, where other records start a new paragraph."""


class Row(str):
    """One item for a model that reads a text at a time. It is never cut into pieces."""


_JSON_SUFFIXES, _TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
TEXT_SUFFIXES = (".txt", ".text", ".raw", ".md", ".rst", ".py", *_JSON_SUFFIXES, *_TABLE_SUFFIXES)
UNREAD_SUFFIXES = (".parquet", ".arrow", ".xlsx", ".xls", ".zip", ".tar", ".tgz", ".zst", ".bz2", ".xz", ".7z")
MAX_RECORD = 16_000_000  # characters
MAX_JSON = 256_000_000  # JSON Lines has no such limit, since it is read a line at a time
_PASSAGE = 1 << 16
_LAST_WORD = re.compile(r".*\w(?= \w)", re.DOTALL)


def file_records(path: Path, field: str | None) -> Iterator[Record]:
    suffix = content_suffix(path)
    if suffix in _JSON_SUFFIXES:
        yield from records_of(*_json_items(path, field))
    elif suffix in _TABLE_SUFFIXES:
        yield from records_of(table_rows(_lines(path), path, field, MAX_RECORD), field)
    elif field is not None:
        raise WcompressError(f"{path} is read as plain text, which has no field {field!r}. Is it .jsonl or .csv?")
    else:
        with open_text(path) as file:
            yield from _passages(iter(lambda: _checked(file.read(_PASSAGE), path), ""))


def file_items(path: Path, field: str | None) -> Iterator[Placed]:
    """Those of a JSON file or a table, with all their fields. Plain text has none."""
    if content_suffix(path) in _JSON_SUFFIXES:
        yield from _json_items(path, field)[0]
    elif content_suffix(path) in _TABLE_SUFFIXES:
        yield from table_rows(_lines(path), path, field, MAX_RECORD)


def file_rows(path: Path, column: str) -> Iterator[Placed]:
    """Those of a table that has this column, or the items of a JSON file."""
    if content_suffix(path) in _JSON_SUFFIXES:
        return _json_items(path, column)[0]
    if not any(field_key(column) in field_key(line) for line in islice(_lines(path), ROWS_ABOVE_HEADER)):
        raise WcompressError(f"{path} needs a column named {column}. Add one, or rename the one that it has.")
    return table_rows(_lines(path), path, column, MAX_RECORD)


def in_passages(text: str) -> Iterator[str]:
    """A tokenizer takes some hundred bytes for each character that it is given at once."""
    if len(text) <= _PASSAGE:
        return iter([text])
    return _passages((text[start : start + _PASSAGE] for start in range(0, len(text), _PASSAGE)), type(text))


def _passages(blocks: Iterator[str], kind: type[str] = str) -> Iterator[str]:
    """Cut between two words, where tokenizers cut too."""
    rest = ""
    for block in blocks:
        text = rest + block
        cut = found.end() if len(block) == _PASSAGE and (found := _LAST_WORD.match(text)) else len(text)
        yield kind(text[:cut])
        kind, rest = Passage, text[cut:]
    yield Passage(rest)


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD + 1), ""), 1):
            if len(line) > MAX_RECORD:
                raise WcompressError(f"{path}, line {number}, is longer than the limit of {MAX_RECORD:,} characters.")
            yield _checked(line, path)


def _checked(text: str, path: Path) -> str:
    if "\0" in text:
        raise WcompressError(f"{path} holds a NUL character, so it is not UTF-8 text. Save it as UTF-8, without that.")
    return text


def _json_items(path: Path, field: str | None) -> tuple[Iterator[Placed], str | None]:
    """The items, and the field to read in each: `field` may have named the list that holds them."""
    with open_text(path) as file:
        is_document = _is_one_document(file, content_suffix(path))
    if is_document:
        whole = parse_json(_checked(read_text(path, MAX_JSON), path), str(path))
    else:
        places = ((f"{path}, line {number},", line) for number, line in enumerate(_lines(path), 1) if line.strip())
        lines = ((place, parse_json(line, place)) for place, line in places)
        if len(first := list(islice(lines, 2))) != 1 or not _wraps(whole := first[0][1], field):
            return chain(first, lines), field
    if not isinstance(whole, list):
        whole, field = _unwrapped(whole, path, field)
    return ((f"{path}, item {number},", item) for number, item in enumerate(whole, 1)), field


def _is_one_document(file: TextIO, suffix: str) -> bool:
    """Either suffix is used for either form. A line of JSON Lines is a whole value, so it leaves nothing open."""
    lines = (line for line in iter(lambda: file.readline(MAX_RECORD + 1), "") if line.strip())
    first = next(lines, "")
    if len(first) > MAX_RECORD or (second := next(lines, "")) == "":
        return suffix == ".json" and bool(first)
    return first.rstrip().endswith(("[", "{", ",")) or second.lstrip().startswith((",", "]", "}"))


def _wraps(value: Any, field: str | None) -> bool:
    """Whether the only line of a file holds many items, and is not itself one."""
    return _is_records(value) if isinstance(value, list) else bool(_lists_in(value, field))


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str | dict | list) and not _is_chat(value)


def _is_chat(value: list[Any]) -> bool:
    """A list of posts has authors too, so only a message with no more than a message needs tells."""
    return is_message(value[0]) and bool({"role", "from"} & fields_of(value[0]).keys())


def _lists_in(value: Any, field: str | None) -> dict[str, list[Any]]:
    """Those that may be the dataset, in an object such as `{"version": 1, "data": [...]}`."""
    fields = fields_of(value)
    lists = {key: each for key, each in fields.items() if _is_records(each)}
    if field is not None and field_key(field) in lists:
        return {field_key(field): lists[field_key(field)]}
    with_text = {key: each for key, each in lists.items() if text_key(fields_of(each[0]), field)}
    if names_a_query(fields) or (names_a_task(fields) and "data" not in lists):
        return {}
    if (own := text_key(fields, field)) is None:
        return _only(lists, "data") or with_text or lists
    return _only(lists, own) if own in lists and _holds_chat(lists[own][0]) else _only(with_text, "data")


def _holds_chat(item: Any) -> bool:
    inner = fields_of(item).get(text_key(fields_of(item), None) or "", item)
    return isinstance(inner, list) and bool(inner) and is_message(inner[0])


def _only(lists: dict[str, list[Any]], key: str) -> dict[str, list[Any]]:
    return {key: lists[key]} if key in lists else {}


def _unwrapped(whole: Any, path: Path, field: str | None) -> tuple[list[Any], str | None]:
    lists = _lists_in(whole, field)
    if len(lists) > 1:
        raise WcompressError(f"{path} holds several lists: {', '.join(lists)[:200]}. Name one with `text_field`.")
    for key, items in lists.items():
        return items, None if field is not None and key == field_key(field) else field
    return [whole], field
