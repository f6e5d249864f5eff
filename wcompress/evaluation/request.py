"""What the caller asks of an evaluation."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, TypedDict

from ..core.requirements import Requirement, checked_requirements
from ..data.request import MAX_TOKENS
from ..data.tasks.task import CHOSEN_MATCHES, Match, Reading
from ..primitives.errors import WcompressError, one_of, whole_number


class ScoringOptions(TypedDict, total=False):
    """How the models are scored against the right answers, and what they must reach."""

    answer_field: str | None
    match: str | None
    system: str | None
    max_new_tokens: int | None
    tasks: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    require: str | Sequence[str] | None
    junit: str | PathLike[str] | None


@dataclass(frozen=True)
class Scoring:
    reading: Reading = field(default_factory=Reading)
    max_new_tokens: int | None = None
    tasks: tuple[str, ...] = ()  # of lm-evaluation-harness

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> "Scoring":
        match, most = options.get("match"), options.get("max_new_tokens")
        for name in ("answer_field", "system"):
            if not isinstance(given := options.get(name), str | None) or (given is not None and not given.strip()):
                raise WcompressError(f"`{name}` must be text that is not empty, not {given!r:.40}.")
        reading = Reading(
            text_field=options.get("text_field"),
            answer_field=options.get("answer_field"),
            match=None if match is None else Match(one_of(match, CHOSEN_MATCHES, "`match`")),
            system=options.get("system"),
        )
        return cls(
            reading, None if most is None else whole_number(most, "`max_new_tokens`"), _tasks(options.get("tasks"))
        )


def _tasks(given: Any) -> tuple[str, ...]:
    """Commas part the names in a text, unless it names a file."""
    listed = [given] if isinstance(given, str | PathLike) else given or ()
    paths = [os.path.expanduser(each) for each in listed]
    names = (name.strip() for path in paths for name in ([path] if os.path.isfile(path) else path.split(",")))
    tasks = tuple(dict.fromkeys(os.path.expanduser(name) for name in names if name))
    if given is not None and not tasks:
        raise WcompressError("`tasks` names no task. Give names such as arc_easy, or a task's YAML file.")
    return tasks


@dataclass(frozen=True)
class EvaluationRequest:
    samples: int | None = None
    tokens: int | None = None  # of a window
    device: str = "CPU"
    prompts: tuple[str, ...] = ()
    context: int | None = None  # tokens
    quick: bool = False  # only the accuracy of the weights
    max_memory: float | None = None  # bytes
    answers_anyway: bool = False  # with no `prompts`, both models answer the built-in ones
    scoring: Scoring = field(default_factory=Scoring)
    requirements: tuple[Requirement, ...] = ()

    def __post_init__(self) -> None:
        if self.context is None:
            return
        if whole_number(self.context, "`context`", least=2) > MAX_TOKENS:
            raise WcompressError(f"`context` can be at most {MAX_TOKENS} tokens, not {self.context}.")
        if self.quick:
            raise WcompressError("`quick` leaves out the long context, so `context` cannot go with it.")


def checked_prompts(prompts: object) -> tuple[str, ...]:
    if prompts is None:
        return ()
    listed = tuple(prompts) if isinstance(prompts, Iterable) and not isinstance(prompts, str) else (prompts,)
    for prompt in listed:
        if not isinstance(prompt, str) or not prompt.strip():
            raise WcompressError(f"`prompts` must be text that is not empty, not {prompt!r:.40}.")
    return tuple(map(str, listed))


def requirements_in(options: Mapping[str, Any]) -> tuple[Requirement, ...]:
    found = checked_requirements(options.get("require"), any_name=options.get("tasks") is not None)
    if options.get("junit") is not None and not found and options.get("max_drop") is None:
        raise WcompressError("`junit` lists how the requirements turned out. Give one with `require`.")
    return found
