"""Whether a written reply is right, and the faults that users notice in one without knowing the answer."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ...primitives.errors import WcompressError
from .calls import are_equal, are_right
from .replies import NOT_JSON, calls_in, final_number, json_in, stated_number
from .task import Item, Match

_LOOPING_TOKENS, _LOOPS = 32, 3
_LIKE_A_CALL = re.compile(r'<\|?tool_call|<function=|\[TOOL_CALLS\]|"arguments"')


def plain(text: str) -> str:
    """Without letter case, spacing, or the quotes, emphasis and full stop around it."""
    bare = " ".join(text.casefold().split())
    return bare.strip(" \"'`*\u201c\u201d").rstrip(".!\u3002").strip(" \"'`*\u201c\u201d") or bare


def is_right(item: Item, reply: str) -> bool:
    match item.match:
        case Match.EXACT:
            return plain(reply) in map(plain, item.expected)
        case Match.NUMBER:
            return (number := final_number(reply)) is not None and number in map(stated_number, item.expected)
        case Match.PATTERN:
            return any(re.search(pattern, reply) for pattern in item.expected)
        case Match.CALLS:
            made = calls_in(reply, item.tools)
            return are_right(made, item.expected, item.tools) and bool(made or not _LIKE_A_CALL.search(reply))
        case Match.JSON:
            return are_equal(json_in(reply), item.expected)
    return (value := json_in(reply)) is not NOT_JSON and _fits(value, item)


def validator_of(schema: Any) -> Any:
    """It knows no other document, so a reference in a schema fetches nothing."""
    from jsonschema import validators
    from referencing import Registry

    return validators.validator_for(schema)(schema, registry=Registry())


def _fits(value: Any, item: Item) -> bool:
    from referencing.exceptions import Unresolvable

    try:
        return bool(validator_of(item.expected).is_valid(value))
    except Unresolvable as error:
        raise WcompressError(
            f"The schema of item {item.number} refers to {error.ref!r:.80}, which is not in it. Put that under $defs."
        ) from None
    except RecursionError:
        raise WcompressError(f"The schema of item {item.number} is nested too deeply, or refers to itself.") from None


def holds_json(item: Item, reply: str) -> bool:
    """An object, a list of them, or a call that can be read. A number in brackets is only a footnote."""
    if item.tools:
        return bool(calls_in(reply, item.tools))
    value = json_in(reply)
    if item.match in (Match.JSON, Match.SCHEMA):
        return value is not NOT_JSON
    return isinstance(value, dict) or (isinstance(value, list) and reply.startswith(("[", "```")))


def wants_json(item: Item) -> bool:
    return item.match in (Match.JSON, Match.SCHEMA) or (item.match == Match.CALLS and bool(item.expected))


def loops(tokens: Sequence[int]) -> bool:
    """Whether it ends by saying the same thing over and over."""
    for period in range(1, len(tokens) // _LOOPS + 1):
        span = max(_LOOPS * period, _LOOPING_TOKENS)
        if span <= len(tokens) and tokens[-span:-period] == tokens[period - span :]:
            return True
    return False


def expected_text(item: Item) -> str:
    """For a reader."""
    match item.match:
        case Match.NONE:
            return ""
        case Match.CALLS:
            return "\n".join(map(str, item.expected)) or "no call"
        case Match.JSON | Match.SCHEMA:
            return json.dumps(item.expected, ensure_ascii=False)
        case Match.CHOICE:
            return item.choices[int(item.expected)]
    return "\n".join(item.expected)
