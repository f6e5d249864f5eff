"""The rows of CSV and TSV files."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from ..primitives.errors import WcompressError, warn
from ..system.text import content_suffix
from .answers import QUESTIONS, names_a_task
from .chats import field_key
from .fields import Placed, no_field, text_key
from .queries import names_a_query

_DELIMITERS = "\t,;|"
_NO_DELIMITER = "\x1f"
ROWS_ABOVE_HEADER = 20
_COLUMN_NAME = re.compile(r"[^\W\d][\w.-]*( \w+){0,2}")
_ESCAPED = re.compile(r'"([^"]*"")+[^"]*"')


@dataclass(frozen=True)
class _Header:
    line: int  # from 1
    delimiter: str
    names: list[str]
    quotes: bool  # whether they enclose cells, or are part of the text


def table_rows(lines: Iterator[str], path: Path, field: str | None, longest: int) -> Iterator[Placed]:
    """Each as a mapping from the columns' names. A cell may hold `longest` characters."""
    csv.field_size_limit(max(csv.field_size_limit(), longest))
    top = list(islice(lines, ROWS_ABOVE_HEADER))
    header = _header(top, path, field)
    names, keys = header.names, list(map(field_key, header.names))
    if keys.count(key := text_key(names, field) or "") > 1 and key:
        raise WcompressError(f"{path} has {keys.count(key)} columns named {key!r}. Rename all but one.")
    rows = csv.reader(
        chain(top[header.line :], lines),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if header.quotes else csv.QUOTE_NONE,
        strict=True,
        skipinitialspace=True,
    )
    needed, is_open, has_warned = keys.index(key) + 1 if key else 0, False, False
    try:
        for row in rows:
            cells, place = [cell.strip() for cell in row], f"{path}, line {header.line + rows.line_num},"
            if not any(cells) or cells == names:
                continue
            _check_width(cells, header, is_open)
            is_open = not header.quotes and cells[-1].startswith('"') and cells[-1].count('"') % 2 == 1
            if not has_warned and (doubt := _doubt(cells, header, needed)):
                warn(f"{place} {doubt}")
                has_warned = True
            yield (
                place,
                {name: cell for name, cell in zip(names, chain(cells, [""] * len(names)), strict=False) if name},
            )
    except csv.Error as error:
        raise WcompressError(f"{path}, line {header.line + rows.line_num}: {error}.") from None


def _check_width(cells: list[str], header: _Header, follows_open_quote: bool) -> None:
    counted = f"{len(cells)} cells under {len(header.names)} columns"
    unquoted = "TSV has no quoting, so a cell cannot hold a tab or a line break. Save the table as .csv"
    if any(cells[len(header.names) :]):
        advice = f"Put quotes around text that holds {header.delimiter!r}" if header.quotes else unquoted
        raise csv.Error(f"{counted}. {advice}")
    if follows_open_quote and len(cells) < len(header.names):
        raise csv.Error(f"{counted}, after a quote that is not closed. {unquoted}")


def _doubt(cells: list[str], header: _Header, needed: int) -> str | None:
    if len(cells) < needed:
        return f"ends before the column {header.names[needed - 1]!r}. Such rows are passed over."
    if not header.quotes and any(cell.startswith('"') and _ESCAPED.fullmatch(cell) for cell in cells):
        return "looks quoted, but TSV has no quoting, so the quotes stay in the text. To drop them, name the file .csv."
    return None


def _header(top: list[str], path: Path, field: str | None) -> _Header:
    """The first row that names a column of text or, failing that, the first that is all names."""
    readings = [
        _reading(number, line, delimiter, path) for number, line in enumerate(top, 1) for delimiter in _DELIMITERS
    ]
    named = (
        header
        for header in readings
        if text_key(header.names, field) or (not field and (names_a_query(header.names) or names_a_task(header.names)))
    )
    plausible = (
        header
        for header in readings
        if not field and len(names := list(filter(None, header.names))) > 1 and all(map(_COLUMN_NAME.fullmatch, names))
    )
    of_prompts = (header for header in readings if not field and field_key(" ".join(header.names)) in QUESTIONS)
    if (header := next(chain(named, plausible, of_prompts), None)) is None:
        first = next((line.strip() for line in top if line.strip()), "no rows")
        raise no_field(str(path), re.split(f"[{_DELIMITERS}]", first), field)
    return header


def _reading(number: int, line: str, delimiter: str, path: Path) -> _Header:
    names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    # A writer that quotes the names of the columns has quoted the cells too.
    is_tsv = content_suffix(path) == ".tsv" and (delimiter == "\t" or len(names) == 1) and '"' not in line
    # In a single column nothing separates cells, so commas in the text need no quotes.
    return _Header(number, delimiter if len(names) > 1 else _NO_DELIMITER, names, quotes=not is_tsv)
