"""Calls of tools: those that a dataset expects, and whether a model's are the same."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...system.text import parse_json
from ..chats import fields_of
from .rows import Row
from .task import Message

_ARGUMENTS = ("arguments", "parameters", "args")
_BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any]
    has_alternatives: bool = False  # as in BFCL, each argument is a list of right values, with "" if it may be absent

    def __str__(self) -> str:
        listed = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.arguments.items())
        return f"{self.name}({listed})"


def tools_in(row: Row, given: Any) -> list[dict[str, Any]]:
    """In OpenAI's form, which chat templates take."""
    functions = [fields_of(tool).get("function", tool) for tool in (given if isinstance(given, list) else [given])]
    if not all(isinstance(each, dict) and isinstance(each.get("name"), str) and each["name"] for each in functions):
        row.refuse('has a tool with no name. Give each as {"type": "function", "function": {"name": ...}}')
    return [{"type": "function", "function": _in_json_types(each)} for each in functions]


def _in_json_types(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: _BFCL_TYPES.get(each, each) if key == "type" and isinstance(each, str) else _in_json_types(each)
        for key, each in value.items()
    }


def call_in(value: Any) -> Call | None:
    """From an object with a name and its arguments, which may lie under `function`."""
    fields = fields_of(value)
    fields = fields_of(fields.get("function")) or fields
    arguments: Any = next((fields[key] for key in _ARGUMENTS if key in fields), {})
    if isinstance(arguments, str):
        arguments = parse_json(arguments or "{}", "The arguments of a call")
    is_call = isinstance(fields.get("name"), str) and isinstance(arguments, dict | None)
    return Call(fields["name"], arguments or {}) if is_call else None


def expected_calls(row: Row, given: Any, tools: Sequence[Mapping[str, Any]]) -> list[Call]:
    """An empty list expects an answer with no call."""
    given = fields_of(given).get("tool calls", given)
    calls = [_expected(row, each) for each in (given if isinstance(given, list) else [given])]
    offered = [tool["function"]["name"] for tool in tools]
    for call in (call for call in calls if call.name not in offered):
        row.refuse(f"expects a call of {call.name!r:.60}, and its tools are: {', '.join(offered)[:200]}")
    return calls


def _expected(row: Row, value: Any) -> Call:
    try:
        call = call_in(value)
    except ValueError as error:
        row.refuse(f"is damaged. {str(error).rstrip('.')}")
    if call is None and isinstance(value, dict) and len(value) == 1:
        ((name, arguments),) = value.items()
        if isinstance(arguments, dict) and all(isinstance(each, list) for each in arguments.values()):
            return Call(name, arguments, has_alternatives=True)
    return call or row.refuse(f'expects {value!r:.40}, which is no call. Write {{"name": ..., "arguments": {{...}}}}')


def with_its_calls(row: Row, message: Message, given: Any) -> Message:
    """An earlier turn's calls, and what ties a tool's result to one, as templates take them."""
    fields = fields_of(given)
    kept = {key.replace(" ", "_"): fields[key] for key in ("name", "tool call id") if fields.get(key)}
    listed = fields.get("tool calls") or fields.get("function call") or []
    for each in listed if isinstance(listed, list) else [listed]:
        call, named = _expected(row, each), {"id": each["id"]} if "id" in each else {}
        function = {"name": call.name, "arguments": call.arguments}
        kept.setdefault("tool_calls", []).append({**named, "type": "function", "function": function})
    return message | kept


def are_right(made: Sequence[Call], expected: Sequence[Call], tools: Sequence[Mapping[str, Any]]) -> bool:
    """In any order. Each expected call must have one of its own, which is a bipartite matching."""
    defaults = {tool["function"]["name"]: _defaults(tool["function"]) for tool in tools}
    taken_by: dict[int, Call] = {}

    def place(wanted: Call, tried: set[int]) -> bool:
        for index, call in enumerate(made):
            if index not in tried and _is_right(call, wanted, defaults[wanted.name]):
                tried.add(index)
                if index not in taken_by or place(taken_by[index], tried):
                    taken_by[index] = wanted
                    return True
        return False

    return len(made) == len(expected) and all(place(wanted, set()) for wanted in expected)


def _defaults(function: Mapping[str, Any]) -> dict[str, Any]:
    properties = fields_of(function.get("parameters")).get("properties")
    each_one = properties.items() if isinstance(properties, dict) else ()
    return {name: each["default"] for name, each in each_one if isinstance(each, dict) and "default" in each}


def _is_right(call: Call, wanted: Call, defaults: Mapping[str, Any]) -> bool:
    if call.name != wanted.name:
        return False
    if wanted.has_alternatives:
        return _is_among(dict(call.arguments), dict(wanted.arguments))
    return are_equal({**defaults, **call.arguments}, {**defaults, **wanted.arguments})


def are_equal(value: Any, wanted: Any) -> bool:
    """As JSON values, among which 1 is 1.0, but is not true."""
    if isinstance(wanted, dict) and isinstance(value, dict):
        return value.keys() == wanted.keys() and all(are_equal(value[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list) and isinstance(value, list):
        return len(value) == len(wanted) and all(map(are_equal, value, wanted))
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _is_among(value: Any, wanted: Any) -> bool:
    """In BFCL's form, where texts match in any letter case and spacing."""
    if isinstance(wanted, dict) and isinstance(value, dict):
        allowed = {key: each if isinstance(each, list) else [each] for key, each in wanted.items()}
        return value.keys() <= allowed.keys() and all(
            any(_is_among(value.get(key, ""), each) for each in alternatives) for key, alternatives in allowed.items()
        )
    if isinstance(wanted, list) and isinstance(value, list):
        return len(value) == len(wanted) and all(map(_is_among, value, wanted))
    if isinstance(wanted, str) and isinstance(value, str):
        return "".join(value.casefold().split()) == "".join(wanted.casefold().split())
    return are_equal(value, wanted)
