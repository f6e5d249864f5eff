"""What the solver needs from a model that is being run on calibration data."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from numpy.typing import NDArray

from ...algorithms.distance import Classes, Mean
from ...algorithms.sensitivity import ErrorShape
from ...algorithms.stats import Matrix, Stats
from ...core.solution import ResidualStream, SharedInput
from ...core.target import Target
from ...core.weight import WeightInfo
from ...data.dataset import Data
from ...resources.cache import ResultCache
from ...resources.spill import Activations, Spill
from .probes import PROBE_ROWS
from .text import CalibrationSize

PAIRED_TOKENS = 10240  # the float model runs on so many, for the error correction

Observation = tuple[SharedInput, list[Stats]]  # one `Stats` for each expert
Settled = dict[WeightInfo, Callable[[], Matrix]]  # rounded weights, as `[outputs, inputs]`


@dataclass
class Inputs:
    source: str
    batches: dict[str, list[Any]]  # by part
    encoder: str | None = None  # the part whose output is among the inputs of the other, batch for batch
    answers: list[list[slice]] | None = None  # of each sequence in each batch, if only those positions are judged
    device: str = "CPU"  # of OpenVINO's, for a graph to be observed on
    in_kl: bool = False  # effects must be KL divergences, since a budget is given in those
    notes: list[str] = field(default_factory=list)  # on what could not be done with them
    known_stats: dict[SharedInput, list[Stats]] | None = None  # on all the batches, if it is worth keeping

    def first_batches(self, count: int = 1) -> "Inputs":
        return replace(self, batches={part: batches[:count] for part, batches in self.batches.items()})


@dataclass(frozen=True)
class Judged:
    """A model's main output for one batch."""

    values: NDArray[Any]
    mask: NDArray[Any] | None  # zero where a token is padding
    predicts_tokens: bool
    classes: Classes = Classes.NO
    with_cache_in_bytes: NDArray[Any] | None = None  # the first sequence's values with such a KV cache


class SegmentCursor:
    """For a walk through a model's segments: the groups that need no observing, and where activations are kept."""

    def __init__(self, done: Collection[SharedInput] = (), spill: Spill | None = None) -> None:
        self.done, self.spill = done, spill

    def steps(self, needed: range, live: Sequence[Activations], keys: Sequence[Hashable]) -> Iterator[int]:
        """The segments to run so as to reach those that are `needed`. `keys` are all that `live` may come to hold."""
        return iter(range(needed.stop))


class Observer(Protocol):
    @property
    def groups(self) -> Sequence[SharedInput]:
        """In order of execution."""

    @property
    def part(self) -> str: ...

    @property
    def has_data(self) -> bool: ...

    def stream(self) -> ResidualStream | None: ...

    def takes_adapter(self, weight: WeightInfo) -> bool: ...

    def float_stats(
        self,
        groups: Sequence[SharedInput],
        full: bool,
        most_tokens: int | None = None,
        cursor: SegmentCursor | None = None,
    ) -> Iterator[Observation]:
        """The float model's statistics: per channel, or with `full` the whole Hessian."""

    def sequential_stats(
        self,
        groups: Sequence[SharedInput],
        settled: Settled,
        cursor: SegmentCursor | None = None,
        gradients: bool = False,
    ) -> Iterator[Observation]:
        """Full statistics, one group at a time, with the weights in `settled` in place of the float ones.

        After each group the caller puts its rounded weights there. With `gradients`, they hold the moments of the
        gradients at the weights' outputs too, where those can be found.
        """

    def expected_effects(
        self, errors: Mapping[WeightInfo, ErrorShape], tokens: int, spill: Spill | None
    ) -> dict[WeightInfo, float]:
        """As `effects`, for those weights that one backward pass on about so many tokens can tell of."""

    def effects(
        self,
        trials: Sequence[Collection[WeightInfo]],
        rounded: Callable[[WeightInfo], Matrix],
        tokens: int,
        rows: int = PROBE_ROWS,
    ) -> list[float | None]:
        """How far rounding each trial's weights alone moves the output, by a `OutputDistance`. None if it cannot tell.

        It runs on about so many `tokens`, from the start of at most so many `rows` of the first batch.
        """


class Observing(Protocol):
    """The module that runs one kind of target."""

    def inputs_for(
        self, target: Target, data: Data | None, size: CalibrationSize, tokenizer: object, cache: ResultCache
    ) -> Inputs | None:
        """None for a model that takes no tokens and has no dataset."""

    def samples_text(self, target: Target, data: Data | None, size: CalibrationSize) -> bool:
        """Whether `inputs_for` compiles the whole model, to have it write some of the text."""

    def observers(
        self, target: Target, weights: Collection[WeightInfo], inputs: Inputs | None
    ) -> Sequence[Observer]: ...

    def is_decoder(self, target: Target) -> bool:
        """Whether it continues a text, with no encoder before it."""

    def reads_rows(self, target: Target) -> bool:
        """Whether a dataset's row is one item for it, as for a classifier or a translator."""

    def may_classify(self, target: Target) -> bool: ...

    def chat_inputs(self, target: Target, chats: Data, tokenizer: object, count: int, length: int) -> Inputs | None:
        """So many chats, to be judged on `length` tokens of their answers. None unless it has a template."""

    def reads_text(self, target: Target, tokenizer: object) -> bool:
        """Whether it takes tokens, and has a tokenizer to make them."""

    def judged_outputs(
        self, target: Target, inputs: Inputs, after_step: Callable[[float], object], tries_cache: bool
    ) -> list[Judged]:
        """In as little memory as calibration takes. `after_step` is told each step's share of the work."""

    def gives_logits(self, target: Target, inputs: Inputs) -> bool: ...

    def divergence(self, original: Target, result: Target, inputs: Inputs) -> Mean: ...


def in_blocks(groups: Sequence[SharedInput], budget: int, full: bool) -> Iterator[list[SharedInput]]:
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
