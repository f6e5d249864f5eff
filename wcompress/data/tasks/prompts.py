"""Reads the tasks of a model that writes: prompts or chats, with whatever says that a reply is right."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from .. import answers as names
from ..chats import chat_of, field_key, fields_of
from ..dataset import MEDIA
from .calls import expected_calls, tools_in, with_its_calls
from .choices import has_choices, options_in, right_ones
from .marking import validator_of
from .replies import NOT_JSON, json_in, stated_number
from .rows import Row, Rows
from .task import Item, Match, Message, Task

MAX_NESTING = 64
_FEW = 32  # items by default, where replies are long and the data was hardly made for scoring them
_SHORT_WORDS = 8  # of an answer that can be matched exactly
_LAST_TURN = "<last turn>"
_LISTS_ALTERNATIVES = ("answer", "answers", "targets", "ideal", "references", *names.PATTERNS)
_FAMILIES = {Match.CHRF: "references", Match.CHOICE: "choices", Match.CONTINUATION: "continuations"}


def tasks_for_writing(rows: Rows) -> list[Task]:
    """One for each kind of score that the rows call for. With no answers, one whose replies are only looked over."""
    reader = _Reader(rows)
    if not any(map(reader.prompt, rows.first)):
        rows.use_none()
        return []
    every = list(map(reader.with_last_turn, rows.all()))
    if not (items := reader.items(every)):
        asked = (reader.unanswered(row) for row in every)
        return [Task(rows.name, rows.chosen([item for item in asked if item], _FEW))]
    families = defaultdict(list)
    for item in rows.chosen(items, _FEW if reader.is_for_training else None):
        families[_FAMILIES.get(item.match, "answers")].append(item)
    return [
        Task(rows.name if len(families) == 1 else f"{rows.name} ({family})", own, reader.has_labels)
        for family, own in families.items()
    ]


class _Reader:
    def __init__(self, rows: Rows) -> None:
        self._rows, self._reading = rows, rows.reading
        usual = (*names.CALLS, *names.EXPECTED, *names.REFERENCES, *names.LABELS, *names.WRITTEN, _LAST_TURN)
        self._answers = rows.answer_fields(*usual)
        # A bare text with a label is for a classifier, unless the model is told what to do with it.
        telling = (*names.EXPECTED, *names.REFERENCES, *names.CHOICES, names.CONTINUATION)
        self._takes_texts = bool(self._reading.system or self._reading.answer_field) or rows.have(telling)
        self._is_long = self.is_for_training = self.has_labels = False

    def prompt(self, row: Row) -> str | list[Message] | None:
        named = self._rows.text_fields()
        if (texts := self._languages(row)) is not None:
            return self._with_system(row, texts[0])
        if MEDIA in row.fields:
            return row.fields[MEDIA].text and self._with_system(row, row.fields[MEDIA].text)
        if named and not (self._takes_texts or named[0] in (*names.CHATS, *names.QUESTIONS)):
            return None
        key = row.key(named or self._prompt_fields(row))
        if key is None:
            return None
        value = row.structure([key]) if _is_a_chat_in_a_cell(row.fields[key]) else row.take([key])
        if isinstance(value, list) and value:
            return self._with_system(row, _chat(row, value[0] if isinstance(value[0], list) else value))
        before = row.text(("context", "passage")) if key in ("question", "query") and not named else None
        after = row.text(["input"]) if key == "instruction" and not named else None
        return self._with_system(row, "\n\n".join(filter(None, (before, row.text([key]), after))))

    def _prompt_fields(self, row: Row) -> list[str]:
        """`conversation` is often just an id."""
        chats = [key for key in names.CHATS if isinstance(v := row.fields.get(key), list) or _is_a_chat_in_a_cell(v)]
        return [*chats, *names.QUESTIONS, *names.TEXTS * self._takes_texts]

    def _languages(self, row: Row) -> tuple[str, str] | None:
        """The source and the reference, where one field has a text in two languages."""
        if not isinstance(row.fields.get("translation"), dict):
            return None
        texts, source = fields_of(row.take(["translation"])), field_key(self._reading.text_field or "")
        if len(texts) != 2 or source not in texts:
            row.refuse(f"has a translation in {', '.join(texts)[:80]}. Give two, and name the source with `text_field`")
        return str(texts.pop(source)), str(*texts.values())

    def _with_system(self, row: Row, prompt: str | list[Message]) -> str | list[Message]:
        """The caller's takes the place of the data's own."""
        if not (system := self._reading.system or row.text(("system", "system prompt"))):
            return prompt
        chat = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return [{"role": "system", "content": system}, *(each for each in chat if each["role"] != "system")]

    def with_last_turn(self, row: Row) -> Row:
        """The answer that a chat ends with is one more field."""
        if (texts := self._languages(row)) is not None:
            return replace(row, fields={**row.fields, "reference": texts[1]})
        prompt = self.prompt(row)
        if not isinstance(prompt, list) or prompt[-1]["role"] != "assistant":
            return row
        return replace(row, fields={**row.fields, _LAST_TURN: prompt[-1].get("tool_calls") or prompt[-1]["content"]})

    def items(self, rows: Sequence[Row]) -> list[Item]:
        keys = {row.number: key for row in rows if (key := row.key(self._answers))}
        texts = [row.fields[keys[row.number]] for row in rows if row.number in keys]
        words = [_length(text) for text in texts if isinstance(text, str) and _kind_of(text) == Match.EXACT]
        self._is_long = bool(words) and median(words) > _SHORT_WORDS
        self.is_for_training = self._is_long and set(keys.values()) <= {*names.WRITTEN, _LAST_TURN}
        self.has_labels = bool(keys) and set(keys.values()) <= set(names.LABELS)
        asked = [row for row in rows if row.number in keys and has_choices(row)]
        questions = [(row, options_in(row), row.take(self._answers)) for row in asked]
        right = right_ones(questions, self._rows.notes) if questions else []
        chosen = {row.number: (own.texts, index) for (row, own, _), index in zip(questions, right, strict=True)}
        return self._rows.items(rows, lambda row: self._item(row, chosen.get(row.number)))

    def unanswered(self, row: Row) -> Item | None:
        if not (prompt := self.prompt(row)):
            return None
        if _LAST_TURN in row.fields:
            prompt = prompt[:-1]
        tools = tools_in(row, given) if (given := _checked_depth(row, row.structure(names.TOOLS))) else []
        picture = row.fields[MEDIA].path if MEDIA in row.fields else None
        return Item(row.number, prompt, Match.NONE, tools=tools, picture=picture) if prompt else None

    def _item(self, row: Row, chosen: tuple[list[str], int] | None) -> Item | None:
        if (item := self.unanswered(row)) is None:
            return (
                row.refuse("has an answer, and no prompt") if row.key(self._answers) not in (None, _LAST_TURN) else None
            )
        if chosen:
            return replace(item, match=Match.CHOICE, choices=chosen[0], expected=chosen[1])
        if not self._reading.answer_field:
            if (continuation := row.text([names.CONTINUATION])) is not None:
                return replace(item, match=Match.CONTINUATION, expected=[continuation])
            for fields, match in ((names.PATTERNS, Match.PATTERN), (names.SCHEMAS, Match.SCHEMA)):
                if row.key(fields) and row.key(self._answers) in (None, _LAST_TURN):
                    return _with_expected(row, item, str(row.key(fields)), match)
        if (key := row.key(self._answers)) is None:
            return None
        if item.tools and self._reading.match is None:
            is_words = isinstance(row.fields[key], str) and not row.fields[key].lstrip().startswith(("[", "{"))
            if is_words and key != _LAST_TURN:
                row.refuse(f"has tools, and its {key!r} is no call. Write [] for none, or pass `match` to match words")
            given = [] if is_words else _checked_depth(row, row.structure([key]))
            return replace(item, match=Match.CALLS, expected=expected_calls(row, given, item.tools))
        return _with_expected(row, item, key, self._reading.match or self._match_for(key, row.fields[key]))

    def _match_for(self, key: str, value: Any) -> Match:
        texts = _alternatives(key, value)
        kinds = set(map(_kind_of, texts)) if texts is not None else {Match.JSON}
        kind = kinds.pop() if len(kinds) == 1 else Match.EXACT
        return Match.CHRF if key in names.REFERENCES or (self._is_long and kind == Match.EXACT) else kind


def _length(text: str) -> float:
    """In words, also where no spaces stand between them."""
    return max(len(text.split()), len(text.encode()) / 10)


def _kind_of(text: str) -> Match:
    if stated_number(text) is not None:
        return Match.NUMBER
    is_json = text.lstrip().startswith(("{", "[")) and text.rstrip().endswith(("}", "]"))
    return Match.JSON if is_json and json_in(text) is not NOT_JSON else Match.EXACT


def _alternatives(key: str, value: Any) -> list[str] | None:
    """The texts that are right, or None if the answer is a structure."""
    if key in _LISTS_ALTERNATIVES and isinstance(value, str) and value.lstrip().startswith('["'):
        value = value if json_in(value) is NOT_JSON else json_in(value)
    value = fields_of(value).get("text", value) if key == "answers" else value
    if isinstance(value, list) and key in _LISTS_ALTERNATIVES and all(isinstance(each, str) for each in value):
        return value
    return None if isinstance(value, list | dict) else [value if isinstance(value, str) else json.dumps(value)]


def _with_expected(row: Row, item: Item, key: str, match: Match) -> Item | None:
    if match in (Match.JSON, Match.SCHEMA):
        value = _checked_depth(row, row.structure([key]))
        return replace(item, match=match, expected=_checked_schema(row, value) if match == Match.SCHEMA else value)
    if (texts := _alternatives(key, row.take([key]))) is None:
        row.refuse(f"holds a structure in {key!r}, which `match` {match} cannot take")
    for text in texts:
        if match == Match.NUMBER and stated_number(text) is None:
            row.refuse(f"expects {text!r:.40}, which is no number")
        try:
            re.compile(text if match == Match.PATTERN else "")
        except (re.error, RecursionError, OverflowError) as error:
            row.refuse(f"has the pattern {text!r:.40}, which is no regular expression: {error}")
    return replace(item, match=match, expected=texts) if texts else None


def _checked_schema(row: Row, schema: Any) -> Any:
    from jsonschema import SchemaError

    if not isinstance(schema, dict):
        row.refuse(f"holds {schema!r:.40} where a JSON schema should be")
    try:
        validator_of(schema).check_schema(schema)
    except SchemaError as error:
        row.refuse(f"has a schema that is not valid: {error.message[:200]}")
    return schema


def _checked_depth(row: Row, value: Any) -> Any:
    level = [value]
    for _ in range(MAX_NESTING):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [each for values in inner for each in values]):
            return value
    return row.refuse(f"is nested more than {MAX_NESTING} deep")


def _is_a_chat_in_a_cell(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r'\s*\[+\s*\{.*"(role|from)"\s*:', value, re.DOTALL))


def _chat(row: Row, messages: list[Any]) -> list[Message]:
    return [with_its_calls(row, *both) for both in zip(chat_of(messages, row.place), messages, strict=True)]
