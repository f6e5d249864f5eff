"""Observes a Torch module through hooks on its linear layers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import nn

from ...algorithms.comparison import compare, rows_of_output
from ...algorithms.stats import Matrix, Stats, Upstream
from ...core.solution import SharedInput
from ...core.weight import Role, WeightInfo
from ...frameworks.torch.calls import called, inference, main_output, mask_of
from ...frameworks.torch.hooks import SeenEnoughError, watching
from ...frameworks.torch.target import ModuleTarget
from ...system.terminal import progress
from .matrices import in_weight_layout, matrix_of
from .observer import (
    FROM_THE_START,
    PAIRED_TOKENS,
    Groups,
    Observation,
    Observer,
    SegmentCursor,
    Settled,
    Trials,
    Values,
    in_blocks,
)
from .probes import PROBE_ROWS, probe_batch
from .replay import Replay, blocks_of
from .text import BATCH_TOKENS

_BLOCK_VALUES = 1 << 29  # the model runs once for each block, so they are large


class ModuleObserver(Observer):
    def __init__(self, target: ModuleTarget, weights: Collection[WeightInfo], batches: Sequence[Any]) -> None:
        self._target = target
        self._layers = {
            weight: target.layers(weight)[0]
            for weight in weights
            if weight.role in (Role.LINEAR, Role.HEAD, Role.ROUTER) and len(target.layers(weight)) == 1
        }
        # Layers that are given the very same tensor share an input.
        calls: list[tuple[WeightInfo, torch.Tensor]] = []
        for item in batches[:1]:
            self._run(self._layers, item, lambda weight, x: calls.append((weight, x)))
        self._calls, alike = Counter(weight for weight, _ in calls), defaultdict(list)
        inputs = dict(reversed(calls))
        for weight in dict.fromkeys([*self._calls, *self._layers]):
            alike[id(inputs.get(weight, weight))].append(weight)
        super().__init__("", batches, [SharedInput(tuple(group), rescalable=True) for group in alike.values()])

    def takes_adapter(self, weight: WeightInfo) -> bool:
        return weight in self._layers

    def float_stats(
        self, groups: Groups, full: bool, most_tokens: int | None = None, cursor: SegmentCursor = FROM_THE_START
    ) -> Iterator[Observation]:
        """A module is in memory as a whole, so it has no use for a cursor."""
        for block in in_blocks(groups, _BLOCK_VALUES, full) if full else [groups]:
            stats = {group.weights[0]: Stats.empty(group.weights[0].reduction, full) for group in block}
            for item in self._batches[: most_tokens and -(-most_tokens // BATCH_TOKENS)]:
                self._run(stats, item, partial(_add, stats, item))
            yield from ((group, [stats.pop(group.weights[0])]) for group in block)

    def sequential_stats(
        self, groups: Groups, settled: Settled, cursor: SegmentCursor = FROM_THE_START, gradients: bool = False
    ) -> Iterator[Observation]:
        """The module runs again for each group, from the start of that group's block. It finds no gradients."""
        blocks = blocks_of(self._target, self._batches[0])
        place = {layer: index for index, block in enumerate(blocks) for layer in block.modules()}
        experts = {layer: own for block in blocks for own in _lists_in(block) for layer in own.modules()}
        exact, rounded = (Replay(self._target, self._batches, blocks) for _ in range(2))
        passed, given = 0, dict[WeightInfo, torch.Tensor]()
        # The experts of one list do not feed each other, so one run serves them all.
        for _, together in groupby(groups, lambda group: experts.get(self._layers[group.weights[0]], group)):
            turn = list(together)
            given |= {
                weight: self._tensor(weight, rows(weight))
                for weight, rows in settled.items()
                if weight not in given and place.get(self._layers[weight], passed) >= passed
            }
            if (index := place.get(self._layers[turn[0].weights[0]])) is not None and index > passed:
                exact.pass_blocks(passed := index, {})
                rounded.pass_blocks(passed, _by_name(given))
                given = {weight: x for weight, x in given.items() if place.get(self._layers[weight], passed) >= passed}
            if index is not None and index < passed:  # the first batch did not reach it
                yield from self.float_stats(turn, full=True)
                continue
            last = None if index is None else list(blocks)[index]
            runs = partial(exact.run, weights={}, last=last), partial(rounded.run, weights=_by_name(given), last=last)
            yield from self._group_stats(turn, *runs, is_routed=self._layers[turn[0].weights[0]] in experts)

    def _group_stats(
        self, groups: Groups, exact: Callable[[int], object], rounded: Callable[[int], object], is_routed: bool
    ) -> Iterator[Observation]:
        stats = {group.weights[0]: Stats.empty(group.weights[0].reduction, True) for group in groups}
        first = groups[0].weights[0]
        # The correction needs the same tokens in both runs.
        corrects = not is_routed and self._calls[first] == 1
        weights = {index: matrix_of(self._target, weight) for index, weight in enumerate(groups[0].weights) if corrects}

        def seen(run: Callable[[int], object], index: int) -> list[tuple[WeightInfo, Matrix]]:
            found = []

            def see(weight: WeightInfo, x: torch.Tensor) -> None:
                found.append((weight, _rows(x, self._batches[index])))
                if corrects:
                    raise SeenEnoughError

            with watching(before=[(self._layers[weight], partial(see, weight)) for weight in stats]):
                run(index)
            return found

        for index in range(len(self._batches)):
            floats = dict(seen(exact, index)) if corrects and stats[first].drift_tokens < PAIRED_TOKENS else {}
            for weight, rows in seen(rounded, index):
                is_paired = weight in floats and floats[weight].shape == rows.shape
                stats[weight].add(rows, Upstream(floats[weight], weights, {}) if is_paired else None)
        return ((group, [stats.pop(group.weights[0])]) for group in groups)

    def effects(self, trials: Trials, rounded: Values, tokens: int, rows: int = PROBE_ROWS) -> list[float | None]:
        item = self._batches[0]
        item = probe_batch(item, tokens, rows, True, True) if isinstance(item, Mapping) else item
        output, is_logits = main_output(self._target, item)
        expected = rows_of_output(output, mask_of(item)).copy()
        found: list[float | None] = []
        with progress("Measuring effects", len(trials)) as advance:
            for infos in trials:
                weights = {weight.name: self._tensor(weight, rounded(weight)) for weight in infos}
                actual = rows_of_output(main_output(self._target, item, weights)[0], mask_of(item))
                found.append(compare([expected], [actual], by_kl=is_logits).loss)
                advance(1)
        return found

    def _tensor(self, weight: WeightInfo, rows: Matrix) -> torch.Tensor:
        return self._target.read(weight).new_tensor(in_weight_layout(weight, rows).reshape(weight.shape))

    def _run(
        self, weights: Collection[WeightInfo], item: Any, see: Callable[[WeightInfo, torch.Tensor], object]
    ) -> None:
        watchers = [(self._layers[weight], partial(see, weight)) for weight in weights]
        with watching(before=watchers), inference(self._target.model):
            called(self._target, item)


def _lists_in(block: nn.Module) -> Iterator[nn.ModuleList]:
    """Those of modules of one kind, as experts are."""
    lists = (each for each in block.modules() if isinstance(each, nn.ModuleList))
    return (each for each in lists if len(each) > 1 and len(set(map(type, each))) == 1)


def _by_name(tensors: Mapping[WeightInfo, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {weight.name: tensor for weight, tensor in tensors.items()}


def _rows(x: torch.Tensor, item: Any) -> Matrix:
    """One for each token that is not padding."""
    rows, mask = np.array(x.reshape(-1, x.shape[-1]).float().cpu().numpy()), mask_of(item)
    return rows[mask.ravel() != 0] if mask is not None and mask.size == len(rows) else rows


def _add(stats: Mapping[WeightInfo, Stats], item: Any, weight: WeightInfo, x: torch.Tensor) -> None:
    stats[weight].add(_rows(x, item))
