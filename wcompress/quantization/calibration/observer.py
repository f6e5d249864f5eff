"""What the solver needs from a model that is being run on calibration data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...algorithms.comparison import Classes, rows_of_output
from ...algorithms.sensitivity import ErrorShape
from ...algorithms.stats import Matrix, Stats
from ...core.solution import ResidualStream, SharedInput
from ...core.target import Target
from ...core.weight import WeightInfo
from ...data.dataset import Data
from ...resources.cache import ResultCache
from ...resources.spill import Activations, Spill
from ..facts import Traits
from ..sizes import DataSize
from .probes import PROBE_ROWS

PAIRED_TOKENS = 10240  # the float model runs on so many, for the error correction

Groups = Sequence[SharedInput]
Trials = Sequence[Collection[WeightInfo]]
Errors = Mapping[WeightInfo, ErrorShape]
Observation = tuple[SharedInput, Sequence[Stats]]  # one `Stats` for each expert


class Values(Protocol):
    def __call__(self, weight: WeightInfo, experts: range | None = None, /) -> Matrix:
        """As `[outputs, inputs]`. Of a stack, those of some experts may be asked for."""


Settled = dict[WeightInfo, Values]  # the rounded weights


@dataclass
class Inputs:
    """Data as the model's own inputs."""

    source: str
    batches: dict[str, list[Any]]  # by part
    encoder: str | None = None  # the part whose output is among the inputs of the other, batch for batch
    answers: list[list[slice]] | None = None  # of each sequence in each batch, if only those positions are judged
    device: str = "CPU"  # of OpenVINO's, for a graph to be observed on
    rough: bool = False  # products may have bf16's precision
    in_kl: bool = False  # effects must be KL divergences, since a budget is given in those
    known_stats: dict[SharedInput, Sequence[Stats]] | None = None  # on all the batches, if it is worth keeping

    def first_batches(self, count: int = 1) -> "Inputs":
        return replace(self, batches={part: batches[:count] for part, batches in self.batches.items()})


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """A model's main output on some inputs, as rows without the padding. Each part can be read more than once."""

    first: Iterable[Matrix] = ()  # those of each batch's first sequence, where they are told apart
    others: Iterable[Matrix]
    shapes: list[tuple[int, ...]]  # for each batch
    predicts_tokens: bool = False
    classes: Classes = Classes.NO
    is_by_token: bool = False
    first_with_cache_in_bytes: Iterable[Matrix] | None = None

    @classmethod
    def of(cls, outputs: Sequence[NDArray[Any]], masks: Sequence[NDArray[Any] | None], classes: Classes) -> "Outputs":
        """For a model that predicts no tokens."""
        return cls(
            others=list(map(rows_of_output, outputs, masks)),
            shapes=[np.atleast_1d(output).shape for output in outputs],
            classes=classes,
            is_by_token=masks[0] is not None and masks[0].shape == outputs[0].shape[:-1],
        )

    def rows(self) -> Iterator[Matrix]:
        return chain(self.first, self.others)


class SegmentCursor:
    """For a walk through a model's segments: the groups that need no observing, and where activations are kept."""

    def __init__(self, done: Collection[SharedInput] = (), spill: Spill | None = None) -> None:
        self.done, self.spill = done, spill

    def indices(self, needed: range, live: Sequence[Activations], keys: Sequence[Hashable]) -> Iterator[int]:
        """The segments to run so as to reach those that are `needed`. `keys` are all that `live` may come to hold."""
        return iter(range(needed.stop))


FROM_THE_START = SegmentCursor()


class Observer(ABC):
    """One part of a model, with its calibration data."""

    def __init__(self, part: str, batches: Sequence[Any], groups: Groups) -> None:
        """`groups` are in order of execution."""
        self.part, self._batches, self.groups = part, batches, groups
        self.has_data = bool(batches)
        self.notes: list[str] = []  # on what could not be done

    def stream(self) -> ResidualStream | None:
        """What a rotation would turn. Only a graph shows one."""
        return None

    def stream_peak(self) -> float:
        """The largest magnitude at that stream's end, on a few tokens."""
        return 0.0

    @abstractmethod
    def takes_adapter(self, weight: WeightInfo) -> bool: ...

    @abstractmethod
    def float_stats(
        self, groups: Groups, full: bool, most_tokens: int | None = None, cursor: SegmentCursor = FROM_THE_START
    ) -> Iterator[Observation]:
        """The float model's statistics: per channel, or with `full` the whole Hessian."""

    @abstractmethod
    def sequential_stats(
        self, groups: Groups, settled: Settled, cursor: SegmentCursor = FROM_THE_START, gradients: bool = False
    ) -> Iterator[Observation]:
        """Full statistics, one group at a time, with the weights in `settled` in place of the float ones.

        After each group the caller puts its rounded weights there. With `gradients`, they hold the moments of the
        gradients at the weights' outputs too, where those can be found.
        """

    def expected_effects(self, errors: Errors, tokens: int, spill: Spill | None) -> dict[WeightInfo, float]:
        """As `effects`, for those weights that one backward pass on about so many tokens can tell of."""
        return {}

    @abstractmethod
    def effects(self, trials: Trials, rounded: Values, tokens: int, rows: int = PROBE_ROWS) -> list[float | None]:
        """How far rounding each trial's weights alone moves the output, as a `Comparison.loss`. None if it cannot tell.

        It runs on about so many `tokens`, from the start of at most so many `rows` of the first batch.
        """


class ModelAdapter(Protocol):
    """The module that runs one kind of target."""

    def traits_of(self, target: Target, tokenizer: object) -> Traits: ...

    def groups(self, target: Target, weights: Collection[WeightInfo]) -> list[SharedInput]:
        """Those of the weights that share an input, as far as that is known without data."""

    def observers(
        self, target: Target, weights: Collection[WeightInfo], inputs: Inputs | None
    ) -> Sequence[Observer]: ...

    def inputs_for(
        self, target: Target, data: Data | None, size: DataSize, tokenizer: object, cache: ResultCache
    ) -> Inputs | None:
        """None for a model that takes no tokens and has no dataset."""

    def chat_inputs(self, target: Target, chats: Data, size: DataSize, tokenizer: object) -> Inputs | None:
        """Chats that are to be judged on their answers. None unless the model has a template."""

    def gives_logits(self, target: Target, inputs: Inputs) -> bool: ...

    def outputs_of(
        self, target: Target, inputs: Inputs, after_step: Callable[[float], object], *, tries_cache: bool
    ) -> Outputs:
        """In as little memory as calibration takes. `after_step` is told each step's share of the work."""


def in_blocks(groups: Groups, budget: int, full: bool) -> Iterator[list[SharedInput]]:
    """Runs of groups whose weights and statistics together hold about `budget` values."""
    block: list[SharedInput] = []
    size = 0
    for group in groups:
        own = sum(weight.count for weight in group.weights) + full * group.experts * group.weights[0].reduction ** 2
        if block and size + own > budget:
            yield block
            block, size = [], 0
        block.append(group)
        size += own
    if block:
        yield block
