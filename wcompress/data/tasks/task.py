"""A task's items, and what the caller says about reading them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

Message = dict[str, Any]


class Match(StrEnum):
    """How a reply is held against what is expected."""

    EXACT = "exact"
    NUMBER = "number"
    PATTERN = "pattern"
    JSON = "json"
    SCHEMA = "schema"
    CHRF = "chrf"
    CALLS = "calls"
    CHOICE = "choice"
    CONTINUATION = "continuation"
    LABEL = "label"
    SEARCH = "search"
    NONE = "none"


CHOSEN_MATCHES = (Match.EXACT, Match.NUMBER, Match.PATTERN, Match.JSON, Match.SCHEMA, Match.CHRF)


@dataclass(frozen=True)
class Item:
    """What is `expected` goes with the match: the texts that are right, an index, calls, or a JSON value."""

    number: int  # among the dataset's items, from 1
    prompt: str | list[Message]
    match: Match
    expected: Any = None
    choices: Sequence[str] = ()  # or the passages that do not answer a query
    tools: Sequence[Mapping[str, Any]] = ()
    picture: Path | None = None
    second: str | None = None  # the other text of a pair

    @property
    def asked(self) -> str:
        """As a person would read it, without the instructions that every item has."""
        if isinstance(self.prompt, str):
            texts = [self.prompt, self.second]
        else:
            texts = [message["content"] for message in self.prompt if message["role"] != "system"]
        return "\n\n".join(filter(None, [self.picture.name if self.picture else None, *texts]))


@dataclass(frozen=True)
class Task:
    """Items that add up to one score."""

    name: str
    items: Sequence[Item]
    has_labels: bool = False  # the right answers are classes, so that F1 applies


@dataclass(frozen=True)
class Reading:
    text_field: str | None = None
    answer_field: str | None = None
    match: Match | None = None
    system: str | None = None
    samples: int | None = None
    usual: int = 1000  # items, without `samples`
