"""The two models of an evaluation, and what each step that compares them hands back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core.evaluation import Evaluation
from ..core.weight import WeightInfo
from ..data.media import Feeds
from ..frameworks.openvino.target import GraphTarget
from ..ir.kinds import Kind, kind_of
from ..primitives.errors import WcompressError
from ..resources.memory import Memory, for_comparing, for_running
from ..runtime.model import LoadedModel
from ..runtime.runner import inputs_of
from ..system.digest import digest
from ..system.memory import available_memory
from ..system.terminal import size_text
from .request import EvaluationRequest
from .workload import Stage

T = TypeVar("T")

ORIGINAL, COMPRESSED = 0, 1
NAMES = ("original model", "compressed model")
NOT_RUN = "(not run)"  # in place of an answer


def arrays_in(batches: Iterable[Feeds]) -> Iterator[NDArray[Any]]:
    return (np.ascontiguousarray(value) for feeds in batches for value in feeds.values())


@dataclass(frozen=True)
class Compared:
    evaluation: Evaluation  # with no timings yet
    stages: list[Stage]  # the work by which to time each model


@dataclass
class Pair:
    models: tuple[LoadedModel, LoadedModel]
    request: EvaluationRequest
    notes: list[str] = field(default_factory=list)
    remembered: dict[str, Any] | None = None  # the original's results, if other pairs have that original too

    @classmethod
    def matched(cls, before: LoadedModel, after: LoadedModel, request: EvaluationRequest) -> "Pair":
        """Both get the same names for their parts, and the same configs and tokenizer."""
        if len(before.parts) == len(after.parts) == 1:
            after = replace(after, parts=dict(zip(before.parts, after.parts.values(), strict=True)))
        if before.parts.keys() != after.parts.keys():
            raise WcompressError(
                f"The models do not match: their parts are {sorted(before.parts)} and {sorted(after.parts)}."
            )
        for part, model in before.parts.items():
            names, others = sorted(inputs_of(model)), sorted(inputs_of(after.parts[part]))
            if names != others or len(model.outputs) != len(after.parts[part].outputs):
                raise WcompressError(f"The models do not match in their outputs or their inputs, {names} and {others}.")
        before = replace(before, folder=before.folder or after.folder)
        return cls((before, replace(after, folder=before.folder, given_tokenizer=before.given_tokenizer)), request)

    @property
    def original(self) -> LoadedModel:
        return self.models[ORIGINAL]

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.original.parts, self.original.folder)

    def once(self, side: int, step: str, given: Iterable[bytes | NDArray[Any]], run: Callable[[], T]) -> T:
        """What one model makes of what it is `given` in this step. For several builds, the original runs once."""
        if side != ORIGINAL or self.remembered is None:
            return run()
        if (key := digest([step.encode(), *given])) not in self.remembered:
            self.remembered[key] = run()
        result: T = self.remembered[key]
        return result

    def check_memory(self) -> None:
        Memory.now(self.request.max_memory).check(for_comparing(self._weights[ORIGINAL], None))

    def runs_whole(self, side: int, otherwise: str) -> bool:
        """Whether there is memory for that. If there is not, a note says what happens `otherwise`."""
        if (needed := self.needs[side]) <= self.room:
            return True
        room = f"{size_text(self.room)} is {'allowed' if self.room == self.request.max_memory else 'free'}"
        self.notes.append(
            f"Running the {NAMES[side]} whole takes about {size_text(needed)}, and {room}, so {otherwise}."
        )
        return False

    def sides_that_run_whole(self, otherwise: str) -> Iterator[int]:
        return (side for side in (ORIGINAL, COMPRESSED) if self.runs_whole(side, otherwise))

    def writer(self) -> int:
        """The model on whose answers both are judged. Writing them takes the whole of it."""
        otherwise = "the figures are on the compressed model's own answers, which may flatter it"
        if self.runs_whole(ORIGINAL, otherwise):
            return ORIGINAL
        if self.runs_whole(COMPRESSED, "neither model can write answers. Free some memory, or raise `max_memory`"):
            return COMPRESSED
        raise WcompressError(self.notes[-1])

    def evaluation(self, source: str) -> Evaluation:
        """One that has no measures yet."""
        return Evaluation(source, self.request.device, *self._sizes, None, (), (), (), self.kind.value)

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        return self.models[ORIGINAL].size, self.models[COMPRESSED].size

    @cached_property
    def _weights(self) -> list[list[WeightInfo]]:
        return [GraphTarget(model.parts).weights for model in self.models]

    @cached_property
    def needs(self) -> list[float]:
        return list(map(for_running, self._weights))

    @cached_property
    def room(self) -> float:
        return min(available_memory(), self.request.max_memory or float("inf"))
