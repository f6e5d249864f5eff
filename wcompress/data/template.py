"""A model's chat template, rendered as transformers renders it. Importing that takes seconds."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from ..primitives.errors import WcompressError
from ..system.text import read_config, read_text

_DAY = date(2026, 1, 1)  # some templates print the date, and a run must repeat on another day
_MARKS_AN_ANSWER = re.compile(r"(?<=\{%)([-+]?\s*)(end)?generation(?=\s*[-+]?%\})")  # only for training
_WORDS = "Some words"
_MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    tokens: Mapping[str, str]  # such as bos_token

    @classmethod
    def in_folder(cls, folder: Path) -> "ChatTemplate | None":
        """A processor's comes before its tokenizer's."""
        if (folder / "chat_template.jinja").is_file():
            source: Any = read_text(folder / "chat_template.jinja", _MAX_CHARACTERS)
        else:
            names = ("chat_template.json", "processor_config.json", "tokenizer_config.json")
            source = next(filter(None, (read_config(folder / name).get("chat_template") for name in names)), None)
        if isinstance(source, list):
            named = {each.get("name"): each.get("template") for each in source if isinstance(each, dict)}
            source = named.get("default")
        return cls(source, named_tokens(folder)) if isinstance(source, str) and source.strip() else None

    def render(self, chat: Sequence[Mapping[str, Any]], prompts: bool = False, tools: Sequence[Any] = ()) -> str:
        """With `prompts`, it ends where the model's answer is to begin."""
        return self._filled(list(map(_in_parts, chat)) if self._takes_only_parts else chat, prompts, tools)

    @cached_property
    def _takes_only_parts(self) -> bool:
        """That of a model which sees may take a message's content only as a list."""

        def shows(message: Mapping[str, Any]) -> bool:
            with suppress(WcompressError):
                return _WORDS in self._filled([message], prompts=True)
            return False

        message = {"role": "user", "content": _WORDS}
        return not shows(message) and shows(_in_parts(message))

    def _filled(self, chat: Sequence[Mapping[str, Any]], prompts: bool, tools: Sequence[Any] = ()) -> str:
        try:
            return str(
                self._compiled.render(
                    messages=chat,
                    tools=list(tools) or None,
                    documents=None,
                    add_generation_prompt=prompts,
                    **self.tokens,
                )
            )
        except Exception as error:  # a template raises whatever its author chose
            raise WcompressError(f"The model's chat template refuses a chat: {error}") from None

    @cached_property
    def _compiled(self) -> Any:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        environment.globals |= {"raise_exception": _refuse, "strftime_now": _DAY.strftime}
        return environment.from_string(_MARKS_AN_ANSWER.sub(r"\1\2with", self.source))


def named_tokens(folder: Path) -> dict[str, str]:
    """The text of each special token that has a role, such as eos_token."""
    stated = read_config(folder / "special_tokens_map.json")
    stated |= {name: value for name, value in read_config(folder / "tokenizer_config.json").items() if value}
    texts = {name: value.get("content") if isinstance(value, dict) else value for name, value in stated.items()}
    return {name: text for name, text in texts.items() if name.endswith("_token") and isinstance(text, str)}


def _in_parts(message: Mapping[str, Any]) -> dict[str, Any]:
    content = message["content"]
    return {**message, "content": content if isinstance(content, list) else [{"type": "text", "text": content}]}


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
