"""A decoder's logits for many positions, with only a few of its weights, and of those logits, in memory at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..data.media import Feeds
from ..ir.deferred import materialized
from .head import split_at_head
from .runner import port_name
from .stepwise import outputs_for_few_tokens, outputs_in_segments

Rows = NDArray[Any]  # one for each position
Piece = tuple[int, slice]  # which sequence, and which of its positions

_LOGITS = 1 << 24  # that the head makes at a time


class SegmentedDecoder:
    """`states` runs all but the head, and `logits` runs the head on some of those states."""

    def __init__(self, model: ov.Model, device: str = "CPU") -> None:
        split = split_at_head(model)
        self.body, self._head, self._device = split.body, split.head and materialized(split.head), device
        self.width, self.vocabulary = _last_size(self.body), _last_size(model)

    def states(self, batches: Sequence[Feeds], advance: Callable[[float], object] = lambda share: None) -> list[Rows]:
        return [outputs[0] for outputs in outputs_in_segments(self.body, batches, advance, self._device)]

    def logits(self, states: Sequence[Rows], pieces: Sequence[Piece], exact: bool = True) -> list[Rows]:
        chosen = [states[index][rows] for index, rows in pieces]
        if self._head is None:
            return chosen
        batches = [{port_name(self._head.input()): np.ascontiguousarray(rows)[None]} for rows in chosen]
        return [own[0][0] for own in outputs_in_segments(self._head, batches, device=self._device, exact=exact)]

    def in_turns(self, states: Sequence[Rows]) -> Iterator[list[Piece]]:
        """All the positions in order, as many at a time as `logits` should be given."""
        most = max(1, _LOGITS // self.vocabulary)
        turn, room = list[Piece](), most
        for index, rows in enumerate(states):
            start = 0
            while start < len(rows):
                stop = min(len(rows), start + room)
                turn.append((index, slice(start, stop)))
                start, room = stop, room - (stop - start)
                if not room:
                    yield turn
                    turn, room = [], most
        if turn:
            yield turn


def through_head(head: ov.Model | None, groups: Sequence[Sequence[Rows]]) -> list[Iterable[Rows]]:
    """The logits of each group of states, in pieces. Where they are many, they are made anew whenever they are read."""
    if head is None:
        return list(groups)
    head, most = materialized(head), max(1, _LOGITS // _last_size(head))
    joined = [np.concatenate(group) if group else np.empty(0) for group in groups]
    pieces = [[rows[start : start + most] for start in range(0, len(rows), most)] for rows in joined]
    if sum(map(len, joined)) > 2 * most:
        return [_Logits(head, own) for own in pieces]
    every = [piece for own in pieces for piece in own]
    (logits,) = _Logits(head, [np.concatenate(every)])
    rest = iter(np.split(logits, np.cumsum(list(map(len, every)))[:-1]))
    return [list(islice(rest, len(own))) for own in pieces]


@dataclass(frozen=True)
class _Logits:
    head: ov.Model
    states: Sequence[Rows]

    def __iter__(self) -> Iterator[Rows]:
        for rows in self.states:
            yield outputs_for_few_tokens(self.head, [{port_name(self.head.input()): rows[None]}])[0][0][0]


def _last_size(model: ov.Model) -> int:
    """Of its first output; 1 if only running it would tell."""
    shape = model.output(0).partial_shape
    return int(shape[-1].get_length()) if shape.rank.is_static and len(shape) and shape[-1].is_static else 1
