"""The names that a task's fields go by, best first."""

import re
from collections.abc import Iterable

from .chats import field_key

CHATS = ("messages", "conversations", "conversation")
QUESTIONS = ("prompt", "question", "query", "instruction", "problem", "input", "inputs")
TEXTS = ("source", "text", "sentence", "document", "article", "content", "context", "ctx", "passage")
EXPECTED = (
    *("expected", "expected answer", "expected output", "answer", "answers", "answer key", "answerkey", "gold"),
    *("correct", "correct answer", "answer index", "ground truth", "target", "targets", "ideal", "solution"),
)
LABELS = ("label", "labels", "class", "category")
REFERENCES = ("reference", "references", "translation", "summary", "highlights")
WRITTEN = ("output", "response", "completion")  # as data for training has them
CALLS = ("expected calls", "expected call", "expected tool calls", "tool calls")
CHOICES = ("choices", "options", "endings")
TOOLS = ("tools", "functions", "function")
PATTERNS = ("pattern", "regex", "expected pattern")
SCHEMAS = ("schema", "json schema", "expected schema")
CONTINUATION = "continuation"

_ANSWERS = {*EXPECTED, *LABELS, *REFERENCES, *WRITTEN, *CALLS, *CHOICES, *PATTERNS, *SCHEMAS, CONTINUATION}
_ANSWERING_WORD = re.compile(r"\b(expected|answer|gold|correct|truth|target|solution|label|reference|positive)s?\b")


def looks_like_an_answer(key: str) -> bool:
    return key in _ANSWERS or bool(_ANSWERING_WORD.search(key))


def names_a_task(names: Iterable[object]) -> bool:
    keys = set(map(field_key, names))
    return bool(keys & {*CHATS, *QUESTIONS, *TEXTS}) and bool(keys & _ANSWERS)
