"""Queries with their passages, as retrieval datasets hold them, or made from plain text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from ..primitives.errors import WcompressError
from .chats import field_key, fields_of

QUERY_FIELDS = ("query", "question", "anchor")
_PASSAGE_FIELD = re.compile(
    r"(passage|document|doc|context|answer|text|pos|neg|positive|negative|hard negative)s?( (passage|ctx)s?)?( ?\d+)?"
)
_INNER_FIELDS = ("text", "passage text", "passage", "content")


class Query(str):
    """It is a text record too, for a model that takes no queries."""

    question: str
    passages: tuple[str, ...]

    @classmethod
    def of(cls, question: str, passages: Iterable[str], text: str | None = None) -> "Query":
        passages = tuple(passages)
        query = cls("\n\n".join((question, *passages)) if text is None else text)
        query.question, query.passages = question, passages
        return query


def names_a_query(names: Iterable[object]) -> bool:
    keys = set(map(field_key, names))
    return bool(keys.intersection(QUERY_FIELDS)) and any(map(_PASSAGE_FIELD.fullmatch, keys))


def query_in(item: Mapping[str, Any], place: str, text: str | None) -> Query:
    """`text` is what a model that takes no queries is to read, if not all of it."""
    fields = fields_of(item)
    question = next((fields[name] for name in QUERY_FIELDS if fields.get(name)), "")
    if not isinstance(question, str):
        raise WcompressError(f"{place} holds {question!r:.40} where the text of a query should be.")
    passages = (each for key, value in fields.items() if _PASSAGE_FIELD.fullmatch(key) for each in texts_in(value))
    return Query.of(question.strip(), filter(None, map(str.strip, passages)), text)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from texts_in(each)
    elif fields := fields_of(value):
        yield from texts_in(next((fields[name] for name in _INNER_FIELDS if name in fields), None))


def merged(queries: Iterable[Query], rows: int) -> list[Query]:
    """Each query once, with the passages of all its rows among the first so many."""
    found: dict[str, dict[str, None]] = {}
    for query in islice(queries, rows):
        if query.question and query.passages:
            found.setdefault(query.question, {}).update(dict.fromkeys(query.passages))
    return [Query.of(question, passages) for question, passages in found.items()]
