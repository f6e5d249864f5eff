"""Compares every output of one graph, which each model runs in segments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..core.measures import OutputError
from ..data.dataset import Data
from ..data.media import Feeds
from ..ir.kinds import classes_in
from ..runtime.examples import examples, kind_of, window_length
from ..runtime.feeds import takes_any, token_input, tokens_in
from ..runtime.runner import port_name
from ..runtime.stepwise import outputs_in_segments
from ..system.terminal import Advance, progress
from .metrics import Distance
from .pair import Compared, Pair, arrays_in
from .workload import BATCH, Stage

T = TypeVar("T")
Outputs = Sequence[NDArray[Any]]

_ROUND_VALUES = 1 << 21  # of the inputs whose activations are held at once: 14 small pictures, or 9 clips
_ROUND_TOKENS = 4096
_ROUND_OUTPUTS = 1 << 24
_TIMED_TEXTS = 8
_ROWS = 256  # of text, which are short


def in_rounds(items: Iterable[T], share: Callable[[T], float]) -> Iterator[list[T]]:
    """Runs of items, each of which ends once their shares of a round add up to one."""
    run, filled = list[T](), 0.0
    for item in items:
        run.append(item)
        if (filled := filled + share(item)) >= 1:
            yield run
            run, filled = [], 0.0
    if run:
        yield run


def share_of_a_round(model: ov.Model, feeds: Feeds) -> float:
    if token_input(model) is None:
        return sum(value.size for value in feeds.values()) / _ROUND_VALUES
    shapes = (port.partial_shape for port in model.outputs)
    width = sum(s[2].get_length() for s in shapes if s.rank.is_static and len(s) == 3 and s[2].is_static)
    return tokens_in(feeds) * max(1 / _ROUND_TOKENS, width / _ROUND_OUTPUTS)


class OutputComparison:
    def __init__(self, pair: Pair, part: str) -> None:
        self._pair, self._part, self.model = pair, part, pair.original.parts[part]
        self._prefix = f"{part}:" if len(pair.original.parts) > 1 else ""
        self._distances = [
            Distance(self._prefix + port_name(port), classes_in(self.model, port)) for port in self.model.outputs
        ]
        self._timed: list[Feeds] = []

    def run(self, inputs: Iterable[Feeds], count: int) -> Iterator[tuple[Feeds, Outputs, Outputs]]:
        """Each of about `count` inputs, with the original's outputs and the compressed model's."""
        most_timed = _TIMED_TEXTS if token_input(self.model) else 1
        with progress("Evaluating", 2 * count) as advance:
            for batches in in_rounds(inputs, lambda feeds: share_of_a_round(self.model, feeds)):
                self._timed += batches[: most_timed - len(self._timed)]
                for feeds, expected, actual in zip(batches, *self._outputs(batches, advance), strict=True):
                    for distance, *outputs in zip(self._distances, expected, actual, strict=True):
                        distance.add(*outputs)
                    yield feeds, expected, actual

    def _outputs(self, batches: Sequence[Feeds], advance: Advance) -> Iterator[Sequence[Outputs]]:
        for side, loaded in enumerate(self._pair.models):
            model, device = loaded.parts[self._part], self._pair.request.device
            run = partial(outputs_in_segments, model, batches, lambda share: advance(share * len(batches)), device)
            yield self._pair.once(side, f"outputs of {self._part}", arrays_in(batches), run)

    def errors(self) -> tuple[OutputError, ...]:
        return tuple(distance.result() for distance in self._distances)

    def result(self, source: str, **measures: Any) -> Compared:
        calls = [(self._part, feeds) for feeds in self._timed]
        evaluation = replace(self._pair.evaluation(source), outputs=self.errors(), **measures)
        stages = [Stage(f"{self._prefix}one inference of {self._length()}", calls, len(calls))]
        middle = sorted(self._timed, key=lambda feeds: sum(value.size for value in feeds.values()))[len(calls) // 2]
        if not self._prefix and takes_any(self.model, 0) and all(value.shape[:1] == (1,) for value in middle.values()):
            batch = {name: np.repeat(value, BATCH, 0) for name, value in middle.items()}
            stages.append(Stage(f"items a second, {BATCH} at once", [(self._part, batch)], BATCH, is_batched=True))
        return Compared(evaluation, stages)

    def _length(self) -> str:
        if token_input(self.model):
            return f"{round(sum(map(tokens_in, self._timed)) / len(self._timed)):,} tokens"
        return "x".join(map(str, max(self._timed[0].values(), key=np.size, default=np.ones(1)).shape or [1]))


def compare_outputs(pair: Pair, part: str, data: Data | None) -> Compared:
    loaded, request, comparison = pair.original, pair.request, OutputComparison(pair, part)
    reads_text = kind_of(comparison.model) == "text" and loaded.tokenizer is not None
    count = request.samples or (_ROWS if reads_text and (data is None or data.kind == "text") else 32 if data else 8)
    length = window_length(loaded, request.tokens, 128 if data else 48)
    inputs = examples(loaded, comparison.model, data, count, length, "evaluation")
    for _ in comparison.run(inputs.feeds, count):
        pass
    return comparison.result(inputs.source, data_is_made_up=data is None and not reads_text)
