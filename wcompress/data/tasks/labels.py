"""Reads a classifier's task: texts, pairs of texts or pictures, each with its label."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ...primitives.errors import warn
from ..answers import EXPECTED, LABELS, QUESTIONS, TEXTS
from ..chats import field_key
from ..dataset import FOLDER, MEDIA
from .rows import Row, Rows
from .task import Item, Match, Task

_PAIRS = (
    *(("sentence1", "sentence2"), ("sentence 1", "sentence 2"), ("premise", "hypothesis"), ("text", "text pair")),
    *(("text1", "text2"), ("question1", "question2"), ("question", "sentence")),
)
_UNLABELLED = "-1"  # as published test sets have it
_NAMED_CLASSES = 6


def task_of_labels(rows: Rows, classes: Mapping[int, str]) -> list[Task]:
    """`classes` are the model's. A label is one's number or its name."""
    fields = rows.answer_fields(*LABELS, *EXPECTED, FOLDER)
    if not rows.have(fields):
        return []
    known, every = _by_name(classes), rows.all()
    labels = {row.number: label for row in every if (label := _spelled(row.take(fields))) not in ("", _UNLABELLED)}
    strange = [row for row in every if row.number in labels and labels[row.number] not in known]
    listed = ", ".join([*classes.values()][:_NAMED_CLASSES]) + ", ..." * (len(classes) > _NAMED_CLASSES)
    for row in strange[:1]:
        cause = (
            f"has the label {labels[row.number]!r:.40}, and the model's classes are {listed}, or 0 to {max(classes)}"
        )
        if not rows.have([FOLDER]):  # folders may be named for anything
            if 2 * len(strange) <= len(labels):
                row.refuse(cause)
            warn(f"{row.place} {cause}.")  # a note would be published with the model
        rows.notes.append(f"{rows.name} was not scored, since not all its labels or folders name a class of the model.")
        return []
    items = rows.items(every, lambda row: _item(rows, row, known[labels[row.number]]) if row.number in labels else None)
    return [Task(rows.name, rows.chosen(items), has_labels=True)] if items else []


def _spelled(label: Any) -> str:
    label = label[0] if isinstance(label, list) and len(label) == 1 else label
    if isinstance(label, bool):
        return str(int(label))
    text = "" if label is None else str(label).strip()
    return str(int(number[1])) if (number := re.fullmatch(r"(-?\d{1,9})([.,]0+)?", text)) else field_key(text)


def _by_name(classes: Mapping[int, str]) -> dict[str, int]:
    """A class may list several names. One that two classes share names neither."""
    owners = defaultdict(set)
    for index, names in classes.items():
        for name in (names, *names.split(",")):
            owners[_spelled(name)].add(index)
    named = {name: min(own) for name, own in owners.items() if len(own) == 1}
    return {"false": 0, "true": 1} | {str(index): index for index in classes} | named


def _item(rows: Rows, row: Row, label: int) -> Item:
    if MEDIA in row.fields:
        return Item(row.number, "", Match.LABEL, label, picture=row.fields[MEDIA].path)
    for first, second in () if rows.text_fields() else _PAIRS:
        if first in row.fields and second in row.fields:
            return Item(row.number, row.text([first]) or "", Match.LABEL, label, second=row.text([second]))
    others = [
        key for key, value in row.fields.items() if key not in row.used and isinstance(value, str) and " " in value
    ]
    text = row.text(rows.text_fields(*TEXTS[1:], *QUESTIONS, *others * (len(others) == 1)))
    if text is None:
        row.refuse(f"has a label, and no text. It has: {', '.join(row.fields)[:200]}. Name one with `text_field`")
    return Item(row.number, text, Match.LABEL, label)
