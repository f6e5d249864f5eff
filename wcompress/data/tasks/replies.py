"""What a model's reply says: its final number, its JSON, or its calls in the spelling of any common family."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from ..chats import fields_of
from .calls import Call, call_in

NOT_JSON = object()

_THOUGHT_ENDS = re.compile(r"</think>|<channel\|>|<\|end\|><\|start\|>assistant|assistantfinal")
_DIGITS = r"\d{1,3}(?:,\d{3}){1,9}(?!\d)(?:\.\d{1,30})?|\d{1,30}(?:\.\d{1,30}|/[1-9]\d{0,30})?|(?<!\w)\.\d{1,30}"
_NUMBER = re.compile(rf"((?<![\w)])[-\u2212])?[$€£]?({_DIGITS})")
_MARKED_ANSWER = re.compile(r"(?:####|\\boxed\{)([^\n}]*\d[^\n}]*)")
_DECIMAL_COMMA = re.compile(r"(-?\d+),(\d{1,2}|\d{4,})|(-?0),(\d{3})")
_WITH_AN_EXPONENT = re.compile(r"-?\d([.,]\d{1,30})?[eE][-+]\d\d")
_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_BRACKET = re.compile(r"[\[{]")
_IN_TAGS = re.compile(r"<function=([^>\s]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_GEMMA_TEXT_OR_KEY = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([\w.-]+)(?=:)', re.DOTALL)
_BEFORE_ARGUMENTS = r"(?:\s|<[^<>]{1,30}>|\[ARGS\]|commentary|```|json)*(?=\{)"
_JSON_WORDS = {"true": True, "false": False, "null": None}


def without_thought(reply: str) -> str:
    return _THOUGHT_ENDS.split(reply)[-1].strip()


def final_number(reply: str) -> Fraction | None:
    """The one that is marked as the answer, or else the last."""
    marked = _MARKED_ANSWER.findall(reply)
    numbers = _NUMBER.findall(marked[-1])[:1] if marked else _NUMBER.findall(reply)
    return _value(*numbers[-1]) if numbers else None


def stated_number(expected: str) -> Fraction | None:
    """That of an answer which is one number, or which ends with a marked one."""
    if _MARKED_ANSWER.search(expected):
        return final_number(expected)
    bare = expected.strip().rstrip("%.").strip()
    if _WITH_AN_EXPONENT.fullmatch(bare):  # as spreadsheets write large and small numbers
        return Fraction(bare.replace(",", "."))
    found = _NUMBER.fullmatch(bare.replace(",", ".") if _DECIMAL_COMMA.fullmatch(bare) else bare)
    return _value(*found.groups()) if found else None


def _value(sign: str | None, digits: str) -> Fraction:
    return Fraction(digits.replace(",", "")) * (-1 if sign else 1)


def json_in(reply: str) -> Any:
    """Words may surround an object or a list, but it must be whole from its first bracket on."""
    text = found[1] if (found := _FENCED.search(reply)) else reply
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return _json_at(text, start.start())[0] if (start := _BRACKET.search(text)) else NOT_JSON


def _json_at(text: str, start: int) -> tuple[Any, int]:
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder().raw_decode(text, start)
    return NOT_JSON, start + 1


def calls_in(reply: str, tools: Sequence[Mapping[str, Any]]) -> list[Call]:
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    names = rf"(?<![\w-])({'|'.join(map(re.escape, sorted(functions, key=len, reverse=True)))})"
    return (
        list(_in_tags(reply, functions))
        or list(_after_their_names(reply, names))
        or list(_as_objects(reply))
        or list(_as_python(reply, names))
    )


def _as_objects(reply: str) -> Iterator[Call]:
    """Each has its name and its arguments, as most families write them. A broken one ends them."""
    end = 0
    while start := re.compile(r'\{\s*"').search(reply, end):
        value, end = _json_at(reply, start.start())
        if value is NOT_JSON:
            return
        for each in listed if isinstance(listed := fields_of(value).get("tool calls"), list) else [value]:
            with suppress(ValueError):
                yield from filter(None, [call_in(each)])


def _in_tags(reply: str, functions: Mapping[str, Any]) -> Iterator[Call]:
    """As Qwen3.5 writes them, with no quotes. The tool's schema says which values are text."""
    for name, body in _IN_TAGS.findall(reply):
        known = fields_of(fields_of(functions.get(name)).get("parameters")).get("properties")
        arguments = {}
        for key, text in _PARAMETER.findall(body):
            is_text = isinstance(known, dict) and fields_of(known.get(key)).get("type") == "string"
            value = NOT_JSON if is_text else _json_at({"True": "true", "False": "false"}.get(text, text), 0)[0]
            arguments[key] = text if value is NOT_JSON else value
        if arguments or not body.strip():
            yield Call(name, arguments)


def _after_their_names(reply: str, names: str) -> Iterator[Call]:
    """A tool's name and then an object, as gpt-oss, Mistral, DeepSeek and Gemma 4 write them."""
    for found in re.finditer(rf"{names}>?{_BEFORE_ARGUMENTS}", reply):
        rest = reply[found.end() :]
        if reply.endswith("call:", 0, found.start()):
            rest = _GEMMA_TEXT_OR_KEY.sub(lambda piece: json.dumps(piece[2] or piece[1]), rest)
        if isinstance(arguments := _json_at(rest, 0)[0], dict):
            yield Call(found[1], arguments)


def _as_python(reply: str, names: str) -> Iterator[Call]:
    """As LFM2 and Llama 3.2 write them. They are parsed, and never run."""
    for found in re.finditer(rf"{names}(?=\()", reply):
        rest = reply[found.end() :]
        for end in re.finditer(r"\)", rest):
            with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                call = ast.parse(f"f{rest[: end.end()]}", mode="eval").body
                if isinstance(call, ast.Call) and not call.args:
                    yield Call(found[1], {str(each.arg): _literal(each.value) for each in call.keywords})
                break


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name) and node.id in _JSON_WORDS:
        return _JSON_WORDS[node.id]
    return json.loads(json.dumps(ast.literal_eval(node)))
