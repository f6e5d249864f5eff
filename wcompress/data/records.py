"""Text records from plain text, JSON Lines, JSON and CSV files."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from ..files.text import open_text, parse_json, read_text
from ..primitives.errors import WcompressError

Chat = list[dict[str, str]]


class Passage(str):
    """A piece of a long plain text. It runs on from the piece before, where other records start a new paragraph."""


Record = str | Chat

TEXT_SUFFIXES = (".txt", ".text", ".raw", ".md", ".rst", ".py", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
MAX_RECORD = 16_000_000  # characters
MAX_JSON = 256_000_000  # JSON Lines has no such limit, since it is read a line at a time
_PASSAGE = 1 << 16
_TEXT_FIELDS = ("messages", "conversations", "conversation", "text", "content", "document", "sentence")
_ROLES = {"human": "user", "gpt": "assistant"}
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
# How a file that is one JSON list begins. A line of JSON Lines may itself be a list, of chat messages.
_JSON_LIST = {".json": re.compile(r"\s*\["), **dict.fromkeys((".jsonl", ".ndjson"), re.compile(r"\s*\[ *\n"))}
_LAST_WORD = re.compile(r".*\w(?= \w)", re.DOTALL)


def file_records(path: Path, field: str | None) -> Iterator[Record]:
    suffix = path.suffix.lower()
    with open_text(path) as file:
        if suffix in (".csv", ".tsv"):
            yield from _table(_lines(file, path), path, field)
        elif suffix in _JSON_LIST and _JSON_LIST[suffix].match(file.read(_PASSAGE)):
            items = parse_json(read_text(path, MAX_JSON), str(path))
            yield from (record_of(item, field, f"{path}, item {n},") for n, item in enumerate(items, 1))
        elif suffix in _JSON_LIST:
            file.seek(0)
            for number, line in enumerate(_lines(file, path), 1):
                if line.strip():
                    place = f"{path}, line {number},"
                    yield record_of(parse_json(line, place), field, place)
        elif field is not None:
            raise WcompressError(f"{path} is read as plain text, which has no field {field!r}. Is it .jsonl or .csv?")
        else:
            yield from _passages(file, path)


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD + 1), ""), 1):
        if len(line) > MAX_RECORD:
            raise WcompressError(f"{path}, line {number}, is longer than the limit of {MAX_RECORD:,} characters.")
        yield _checked(line, path)


def _checked(text: str, path: Path) -> str:
    if "\0" in text:
        raise WcompressError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _passages(file: TextIO, path: Path) -> Iterator[str]:
    """Cut between two words, where tokenizers cut too."""
    kind: type[str] = str
    rest = ""
    while block := _checked(file.read(_PASSAGE), path):
        text = rest + block
        cut = found.end() if len(block) == _PASSAGE and (found := _LAST_WORD.match(text)) else len(text)
        yield kind(text[:cut])
        kind, rest = Passage, text[cut:]
    yield Passage(rest)


def _key(name: object) -> str:
    return re.sub(r"[\s_-]+", " ", str(name)).strip().lower()


def _text_key(names: Iterable[object], field: str | None) -> str | None:
    present = set(map(_key, names))
    return next((name for name in ((_key(field),) if field else _TEXT_FIELDS) if name in present), None)


def record_of(item: Any, field: str | None, place: str) -> Record:
    if isinstance(item, Mapping):
        fields = {_key(name): value for name, value in item.items()}
        strings = [name for name, value in fields.items() if isinstance(value, str)]
        key = _text_key(fields, field) or (strings[0] if len(fields) == len(strings) == 1 and not field else None)
        if key is None:
            raise _no_field(place, item, field)
        item = fields[key]
    if isinstance(item, list):
        return [_message(message, place) for message in item]
    if not isinstance(item, str | None):
        raise WcompressError(f"{place} holds {item!r:.40} where text or a list of chat messages should be.")
    return item or ""


def _no_field(place: str, names: Iterable[object], field: str | None) -> WcompressError:
    wanted = f"field {field!r}" if field else "field named text or messages"
    return WcompressError(
        f"{place} has no {wanted}. It has: {', '.join(map(str, names))[:200]}. Name one with --text-field."
    )


def _message(message: Any, place: str) -> dict[str, str]:
    fields = {_key(name): value for name, value in message.items()} if isinstance(message, Mapping) else {}
    role, content = fields.get("role", fields.get("from")), fields.get("content", fields.get("value"))
    if isinstance(content, list):  # parts, of which some are text
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, Mapping))
    if not isinstance(role, str) or not isinstance(content, str | None):
        raise WcompressError(f"{place} has a chat message with no role, or whose content is not text.")
    return {"role": _ROLES.get(_key(role), _key(role)), "content": content or ""}


def _table(lines: Iterator[str], path: Path, field: str | None) -> Iterator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    top = list(islice(lines, _ROWS_ABOVE_HEADER))
    start, delimiter, header = _header(top, path, field)
    keys = [_key(name) for name in header]
    key = _text_key(header, field) or ""
    if keys.count(key) > 1:
        raise WcompressError(f"{path} has {keys.count(key)} columns named {key!r}. Rename all but one.")
    column = keys.index(key)
    rows = csv.reader(chain(top[start + 1 :], lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise csv.Error(
                    f"{len(row)} cells under {len(header)} columns. Put quotes around text that holds {delimiter!r}"
                )
            if column < len(cells) and cells != header:
                yield cells[column]
    except csv.Error as error:
        raise WcompressError(f"{path}, line {start + 1 + rows.line_num}: {error}.") from None


def _header(top: list[str], path: Path, field: str | None) -> tuple[int, str, list[str]]:
    """The first row that names the text column, and the delimiter under which it does."""
    for number, line in enumerate(top):
        for delimiter in _DELIMITERS:
            header = [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if _text_key(header, field):
                # In a single column nothing separates cells, so commas in the text need no quotes.
                return number, delimiter if len(header) > 1 else "\x1f", header
    first = next((line.strip() for line in top if line.strip()), "no rows")
    raise _no_field(str(path), re.split(f"[{_DELIMITERS}]", first), field)
