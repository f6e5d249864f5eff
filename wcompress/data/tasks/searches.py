"""Reads the task of an embedder or a reranker: queries, each with the passages that answer it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ..chats import fields_of
from ..queries import QUERY_FIELDS, texts_in
from .rows import Row, Rows
from .task import Item, Match, Task

_ENDING = r"s?( (passage|ctx)s?)?( ?\d+)?"
_POSITIVE = re.compile(rf"(pos|positive|relevant|gold){_ENDING}")
_NEGATIVE = re.compile(rf"(neg|negative|hard negative){_ENDING}")
_SINGLE = ("passage", "document", "doc", "context", "answer", "text")  # beside a query, one of these answers it
_LISTED = ("passages", "documents", "docs")
_RELEVANCE = ("label", "relevance", "relevant", "is selected")


def task_of_searches(rows: Rows) -> list[Task]:
    """Rows with the same query are joined."""
    if not (rows.have(QUERY_FIELDS) and any(is_right for row in rows.first for _, is_right in _judged(rows, row))):
        rows.use_none()
        return []
    passages, firsts = defaultdict[str, dict[str, bool]](dict), dict[str, Row]()
    for row in rows.all():
        query = (row.text(QUERY_FIELDS) or "").strip()
        firsts.setdefault(query, row)
        for text, is_right in _judged(rows, row):
            passages[query][text] = is_right or passages[query].get(text, False)

    def item(row: Row) -> Item | None:
        query = (row.text(QUERY_FIELDS) or "").strip()
        right, wrong = ([text for text, own in passages[query].items() if own == side] for side in (True, False))
        return Item(row.number, query, Match.SEARCH, right, wrong) if query and right else None

    return [Task(rows.name, rows.chosen(rows.items(list(firsts.values()), item)))]


def _judged(rows: Rows, row: Row) -> Iterator[tuple[str, bool]]:
    """Its passages, each with whether it answers the query. A bare list of them does not say."""
    positive = rows.answer_fields(*filter(_POSITIVE.fullmatch, row.fields))
    for key in (*positive, *filter(_NEGATIVE.fullmatch, row.fields)):
        yield from ((text, key in positive) for text in _texts(row, key))
    listed = fields_of(row.fields.get(row.key(_LISTED) or ""))
    if isinstance(marks := listed.get("is selected"), list):
        yield from zip(_texts(row, str(row.key(_LISTED))), map(bool, marks), strict=False)
    elif not positive and (key := row.key(_SINGLE) or "") and len(texts := _texts(row, key)) == 1:
        yield texts[0], _is_relevant(row)


def _texts(row: Row, key: str) -> list[str]:
    is_a_list_in_a_cell = isinstance(value := row.take([key]), str) and re.fullmatch(r'\s*\[(".*")?\]\s*', value, re.S)
    return [text.strip() for text in texts_in(row.structure([key]) if is_a_list_in_a_cell else value) if text.strip()]


def _is_relevant(row: Row) -> bool:
    mark = (row.text(_RELEVANCE) or "1").strip().lower()
    if not re.fullmatch(r"true|false|yes|no|-?\d{1,9}([.,]\d{1,20})?", mark):
        row.refuse(f"marks its passage with {mark!r:.40}. Use 1 for one that answers the query, and 0 for another")
    return mark in ("true", "yes") or (mark not in ("false", "no") and float(mark.replace(",", ".")) >= 0.5)
