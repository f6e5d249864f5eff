"""Finds the tasks that a dataset sets a model, has the original do them once, and holds each build against that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...core.scores import Broken, Score
from ...data.dataset import Data
from ...data.held_chats import builtin_chats
from ...data.media import spread
from ...data.tasks.labels import task_of_labels
from ...data.tasks.marking import expected_text
from ...data.tasks.prompts import tasks_for_writing
from ...data.tasks.rows import Rows
from ...data.tasks.searches import task_of_searches
from ...data.tasks.task import Item, Match, Task
from ...frameworks.openvino.target import GraphTarget
from ...ir.kinds import Kind, kind_of
from ...primitives.errors import WcompressError
from ...resources.memory import for_running
from ...runtime.examples import kind_of as takes
from ...runtime.feeds import token_input
from ...runtime.language import language_roles
from ...runtime.model import LoadedModel
from ...system.memory import available_memory
from ...system.terminal import size_text
from ..request import EvaluationRequest
from .encoders import class_output, classified, reranked, searched
from .harness import Harness
from .language import BY_LIKELIHOOD, sheet_of
from .sheets import Sheet, broken_in, faults_of, scores_of
from .speaker import Speaker

_BUILT_IN_PROMPTS = 8
_COMPARED_REPLIES, _COMPARED_CHOICES = 8, 32  # of a task that has a score, on which the KL divergence is measured
_MANY_CUT = 0.2  # of the original's replies


@dataclass(frozen=True)
class Scored:
    scores: tuple[Score, ...] = ()
    faults: tuple[Score, ...] = ()
    broken: tuple[Broken, ...] = ()
    notes: tuple[str, ...] = ()


class Scorer:
    def __init__(self, original: LoadedModel, data: Data | None, request: EvaluationRequest) -> None:
        """It reads the data, and refuses what is wrong with it, but runs no model yet."""
        self._original, self._request, self.notes = original, request, list[str]()
        self._replies: dict[int, str] = {}  # the original's, by the item's number, once it has run
        self._kind, roles = kind_of(original.parts, original.folder), language_roles(original.parts)
        writes = roles and original.tokenizer and (roles.encoder is None or token_input(original.parts[roles.encoder]))
        self._roles = roles if writes else None
        self._read = self._tasks_in(data) if data else []
        self.tasks = [task for task in self._read or self._built_in(data) if self._is_wanted(task)]
        self._harness = self._opened_harness()
        self._check_options()

    @property
    def has_answers(self) -> bool:
        return self._harness is not None or any(task.items[0].match != Match.NONE for task in self.tasks)

    @property
    def sizes(self) -> dict[str, int]:
        """How many items of each task are scored."""
        return {task.name: len(task.items) for task in self.tasks} | (self._harness.sizes if self._harness else {})

    @property
    def items(self) -> list[Item]:
        return [item for task in self.tasks for item in task.items] + (self._harness.items if self._harness else [])

    def _tasks_in(self, data: Data) -> list[Task]:
        loaded, reading = self._original, replace(self._request.scoring.reading, samples=self._request.samples)
        rows, graph = Rows(data, reading), next(iter(loaded.parts.values()))
        reads_text = data.kind == "text" and loaded.tokenizer is not None
        if self._roles and (reads_text or (data.kind == "images" and self._roles.embedder)):
            tasks = [own for task in tasks_for_writing(rows) if (own := self._fitting(task)).items]
        elif self._kind in (Kind.EMBEDDER, Kind.RERANKER) and reads_text:
            tasks = task_of_searches(rows)
        elif (found := class_output(loaded)) and data.kind == takes(graph) and (reads_text or data.kind == "images"):
            tasks = task_of_labels(rows, found[1])
        else:
            tasks = []
        self.notes += rows.notes
        if data.kind != "audio" and (unused := rows.unused()):
            named = " and ".join(map(repr, unused[:5]))
            way = (
                "--answer-field names the one to score."
                if data.kind != "inputs"
                else "Give a file of texts or pictures."
            )
            self.notes.append(f"In {data.name}, {named} may hold answers, but nothing was scored against it. {way}")
        return tasks

    def _fitting(self, task: Task) -> Task:
        """Without the items that leave no room for a reply."""
        first = task.items[0]
        if first.match in BY_LIKELIHOOD and ((self._roles and self._roles.encoder) or first.picture):
            self.notes.append(f"{task.name} was not scored: choices are weighed only by a decoder, and only on text.")
            return replace(task, items=[])
        if first.match in BY_LIKELIHOOD or first.picture:
            return task
        speaker = self._speaker(self._original, "original")
        kept = [item for item in task.items if speaker.prompt_of(item, 1).most > 0]
        if left := len(task.items) - len(kept):
            self.notes.append(f"{left:,} items of {task.name} were left out, since they fill the model's context.")
        return replace(task, items=kept)

    def _built_in(self, data: Data | None) -> list[Task]:
        """Prompts for a chat model that is given none."""
        if data or self._request.scoring.tasks or not (self._roles and self._speaker(self._original, "").chats):
            return []
        chats, system = builtin_chats(), self._request.scoring.reading.system
        told = [{"role": "system", "content": system}] if system else []
        items = [Item(number, [*told, chat[0]], Match.NONE) for number, chat in enumerate(chats.items, 1)]
        try:
            return [task for task in [self._fitting(Task(chats.name, items[:_BUILT_IN_PROMPTS]))] if task.items]
        except WcompressError:  # the template wants more than a question
            return []

    def _is_wanted(self, task: Task) -> bool:
        """With no answers, the replies about pictures are shown side by side instead."""
        return task.items[0].match != Match.NONE or not (self._request.quick or task.items[0].picture)

    def _opened_harness(self) -> Harness | None:
        if not (scoring := self._request.scoring).tasks:
            return None
        if self._roles is None:
            raise WcompressError("`tasks` are for a language model, with its tokenizer.")
        limit = self._request.samples or scoring.reading.usual
        return Harness(scoring.tasks, limit, scoring.max_new_tokens, self._original.trust_remote_code)

    def _check_options(self) -> None:
        scoring, writes = self._request.scoring, bool(self._roles and self.tasks)
        is_answered = any(task.items[0].match != Match.NONE for task in self.tasks)
        for name, value, is_used in (
            ("answer_field", scoring.reading.answer_field, is_answered),
            ("match", scoring.reading.match, writes and is_answered),
            ("system", scoring.reading.system, writes),
            ("max_new_tokens", scoring.max_new_tokens, writes or self._harness),
        ):
            if value is not None and not is_used:
                said = " ".join(["", *self.notes])
                raise WcompressError(
                    f"`{name}` would change nothing, since no item of the data is scored with it.{said}"
                )

    def scored(self, build: LoadedModel) -> Scored:
        """A build with a tokenizer of its own is run with that, and with its own template and settings."""
        if not (self.tasks or self._harness):
            return Scored()
        if build.folder is None or (self._original.tokenizer and not LoadedModel({}, build.folder).tokenizer):
            build = replace(build, folder=self._original.folder)
        for name, loaded in (("original", self._original), ("compressed model", build)):
            if (lack := self._lack_of_memory(loaded)) is not None:
                return Scored(notes=(f"Nothing was scored, since running the {name} whole takes {lack}.",))
        notes = list[str]()
        both = list(zip(self._expected, self._sheets(build, "compressed model", notes), strict=True))
        return Scored(
            tuple(score for sheets in both for score in scores_of(*sheets)),
            tuple(fault for sheets in both for fault in faults_of(*sheets)),
            tuple(each for sheets in both for each in broken_in(*sheets)),
            tuple(notes),
        )

    def _lack_of_memory(self, loaded: LoadedModel) -> str | None:
        needed = for_running(GraphTarget(loaded.parts).weights)
        room = min(available_memory(), self._request.max_memory or float("inf"))
        return f"about {size_text(needed)}, and there is {size_text(room)}" if needed > room else None

    @cached_property
    def _expected(self) -> list[Sheet]:
        sheets = self._sheets(self._original, "original", self.notes)
        self.notes += self._harness.notes if self._harness and not self._request.samples else []
        for sheet in sheets[: len(self.tasks)]:
            self._replies |= zip((each.number for each in sheet.questions), sheet.replies, strict=True)
            if sheet.metrics and sum(each.is_unfinished for each in sheet.habits) > _MANY_CUT * len(sheet.questions):
                self.notes.append(
                    f"Many of the original's replies to {sheet.task} were cut. --max-new-tokens allows more."
                )
        return sheets

    def _speaker(self, loaded: LoadedModel, label: str, notes: list[str] | None = None) -> Speaker:
        assert self._roles is not None
        return Speaker(loaded, self._roles, self._request.device, label, [] if notes is None else notes)

    def _sheets(self, loaded: LoadedModel, label: str, notes: list[str]) -> list[Sheet]:
        if self._roles is None:
            mark = {Kind.EMBEDDER: searched, Kind.RERANKER: reranked}.get(self._kind, classified)
            return [mark(loaded, task, self._request, label) for task in self.tasks]
        speaker = self._speaker(loaded, label, notes)
        own = [sheet_of(speaker, task, self._request.scoring.max_new_tokens) for task in self.tasks]
        return own + (self._harness.sheets(speaker) if self._harness else [])

    def for_distances(self, data: Data | None) -> tuple[Data | None, int | None]:
        """The data on which the models' outputs are compared, and how much of it. Few of a task's items are enough."""
        samples, items = self._request.samples, [item for task in self._read for item in task.items]
        if self._harness and not items:
            return data, samples and min(samples, _COMPARED_REPLIES)
        if data is None or data.kind != "text" or not items:
            return data, samples
        if self._roles is None:
            has_pairs = any(item.second for item in items)
            return replace(data, items=[item.asked for item in items]) if has_pairs else data, samples
        if items[0].match not in (Match.NONE, Match.CHRF):
            items, samples = (
                spread(items, _COMPARED_CHOICES if items[0].match in BY_LIKELIHOOD else _COMPARED_REPLIES),
                None,
            )
        records = [self._record(item, self._replies.get(item.number)) for item in items]
        return replace(data, items=records), samples

    def _record(self, item: Item, reply: str | None) -> str | Sequence[dict[str, str]]:
        """With the right answer if that is words, and else with the original's reply."""
        speaker = self._speaker(self._original, "original")
        if self._roles and self._roles.encoder:
            return speaker.text_of(item)
        is_in_words = item.match in (Match.CHRF, *BY_LIKELIHOOD)
        answer = expected_text(item) if is_in_words or not reply else reply
        if speaker.chats and answer and not (item.match in BY_LIKELIHOOD and isinstance(item.prompt, str)):
            return [*speaker.chat_of(item), {"role": "assistant", "content": answer}]
        return f"{item.asked} {answer}".strip()
