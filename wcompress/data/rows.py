"""A dataset as separate items, for a model that reads one text at a time, such as a classifier or a translator."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from ..primitives.errors import WcompressError
from .dataset import Data
from .fields import Record
from .media import spread
from .records import Passage, Row
from .tokens import BUILT_IN, Tokenizer, builtin_passages

_POOL = 8192  # rows, from the dataset's start
_LONGEST = 1 << 16  # characters of a row, which is more than any such model reads
_SENTENCE_END = re.compile(r"(?<=[.!?]) ")


def by_rows(data: Data) -> Data:
    """Each line of a plain text is a row. Any other record is one, however many lines it has."""
    return replace(data, items=_rows(data.items)) if data.kind == "text" else data


def texts_of(data: Data, tokenizer: Tokenizer, count: int) -> list[str]:
    """Up to `count` rows, evenly spread, since a file is often sorted by its labels."""
    if not (rows := list(islice(_rows(data.items), max(_POOL, count)))):
        raise WcompressError(f"The dataset {data.name} holds no text.")
    return [row if isinstance(row, str) else tokenizer.render(row) for row in spread(rows, count)]


def builtin_sentences() -> Data:
    passages = builtin_passages("evaluation")
    return Data("text", BUILT_IN, [sentence for passage in passages for sentence in _SENTENCE_END.split(passage)])


def _rows(records: Iterable[Record]) -> Iterator[Record]:
    held: Record = ""  # it may turn out to be the start of a plain text
    for record in records:
        if isinstance(record, Passage) and isinstance(held, str):
            *lines, held = (held + record).split("\n")
            yield from (Row(line[:_LONGEST]) for line in map(str.strip, lines) if line)
            held = held[:_LONGEST]
        else:
            yield from _whole(held)
            held = record
    yield from _whole(held)


def _whole(record: Record) -> Iterator[Record]:
    if record.strip() if isinstance(record, str) else record:
        yield Row(record[:_LONGEST].strip()) if type(record) is str else record
