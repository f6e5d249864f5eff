"""Observes an OpenVINO model, a segment at a time. It needs no Torch, and never changes the model."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import openvino as ov

from ...algorithms.sensitivity import GRADIENT_TOKENS, TokenWeights
from ...algorithms.stats import Stats, Upstream
from ...core.solution import ResidualStream, SharedInput
from ...core.weight import WeightInfo
from ...data.media import Feeds
from ...frameworks.openvino.target import GraphTarget
from ...ir.nodes import key_of
from ...primitives.backends.openvino.devices import is_gpu
from ...primitives.device_sums import summing_on
from ...primitives.errors import WcompressError
from ...resources.spill import Activations, Spill
from ...runtime.feeds import takes_any, tokens_in
from ...runtime.reuse import FEW_BATCHES, CompileCache
from ...runtime.runner import Runner
from ...runtime.segments import Segment, Tensors
from ...runtime.sequential import Sequential
from ...runtime.stepwise import outputs_for_few_tokens
from ...system.heap import make_room, release_free_memory
from . import effects
from .copy import Copy
from .experts import ByExpert
from .gradients import Gradients, Moments
from .inputs import inputs_for as inputs_for
from .inputs import traits_of as traits_of
from .matrices import matrix_of
from .observer import (
    FROM_THE_START,
    PAIRED_TOKENS,
    Errors,
    Groups,
    Inputs,
    Observation,
    Observer,
    SegmentCursor,
    Settled,
    Trials,
    Values,
    in_blocks,
)
from .outputs import chat_inputs as chat_inputs
from .outputs import gives_logits as gives_logits
from .outputs import outputs_of as outputs_of
from .probes import PROBE_ROWS, probe_batch

_BLOCK_VALUES = 1 << 25  # of weights and statistics in one segment
_PEAK_TOKENS = 128
_PROBED_SEGMENTS = 32  # a trial runs from the start of its segment, so more of them waste less


class _Stop(NamedTuple):
    """Where a segment ends."""

    outputs: list[ov.Output]
    groups: Groups  # whose inputs those are
    passed: Groups  # whose weights no later segment reads


def observers(target: GraphTarget, weights: Collection[WeightInfo], inputs: Inputs | None) -> list["GraphObserver"]:
    return [GraphObserver(target, part, weights, inputs or Inputs("", {})) for part in target.parts]


def groups(target: GraphTarget, weights: Collection[WeightInfo]) -> list[SharedInput]:
    return [group for part in target.parts for group in target.structure(part, weights).taps]


class GraphObserver(Observer):
    def __init__(self, target: GraphTarget, part: str, weights: Collection[WeightInfo], inputs: Inputs) -> None:
        self._structure = target.structure(part, weights)
        super().__init__(part, inputs.batches.get(part, []), list(self._structure.taps))
        self._target, self._inputs = target, inputs
        self._weights = set(weights)
        self._cache = CompileCache(inputs.device, rough=inputs.rough)
        self._summing = summing_on(inputs.device, inputs.rough)
        self._cuts_alike = is_gpu(inputs.device)  # every block, since each new segment takes seconds to compile
        own = (weight for weight in target.weights if weight.part == part)
        self._passed = [weight for weight in own if weight.is_computed and weight not in self._weights]

    @cached_property
    def _route(self) -> Groups:
        """The groups, among those of the computed weights that are only run. One segment must not hold them all."""
        if not self._passed:
            return self.groups
        taps = self._structure.taps | self._target.structure(self.part, set(self._passed)).taps
        nodes = self._target.parts[self.part].get_ordered_ops()
        position = {node.get_instance_id(): index for index, node in enumerate(nodes)}
        return sorted(taps, key=lambda group: position[taps[group].source.get_node().get_instance_id()])

    def stream(self) -> ResidualStream | None:
        return self._structure.stream()

    def stream_peak(self) -> float:
        model, name = self._target.parts[self.part].clone(), self._structure.stream_end()
        feeds = probe_batch(self._batches[0], _PEAK_TOKENS, PROBE_ROWS, takes_any(model, 0), takes_any(model, 1))
        model.add_outputs(next(node for node in model.get_ops() if node.get_friendly_name() == name).output(0))
        for result in model.get_results()[:-1]:
            model.remove_result(result)
        return float(np.abs(outputs_for_few_tokens(model, [feeds])[0][0]).max())

    def takes_adapter(self, weight: WeightInfo) -> bool:
        return self._structure.takes_adapter(weight)

    def float_stats(
        self, groups: Groups, full: bool, most_tokens: int | None = None, cursor: SegmentCursor = FROM_THE_START
    ) -> Iterator[Observation]:
        batches = [self._batches[at] for at in _spread(self._batches, most_tokens)]
        known = None if full or len(batches) < len(self._batches) else self._inputs.known_stats
        if known is not None and all(group in known for group in groups):
            yield from ((group, known[group]) for group in groups if group not in cursor.done)
            return
        for group, stats in self._float_stats(set(groups), full, batches, cursor):
            if known is not None:
                known[group] = stats
            yield group, stats
            del stats

    def _float_stats(
        self, asked: Collection[SharedInput], full: bool, batches: Sequence[Feeds], cursor: SegmentCursor
    ) -> Iterator[Observation]:
        copy = self._copy()
        live = [Activations(cursor.spill, copy.tensors(feeds)) for feeds in batches]
        by_group = self._cuts_alike or len(batches) <= FEW_BATCHES
        stops = list(self._group_by_group(copy) if by_group else self._block_by_block(copy, asked, full))
        walk = Sequential([stop.outputs for stop in stops], self._cache)
        pending = [[g for g in stop.groups if g in asked and g not in cursor.done] for stop in stops]
        for step in walk.steps(live, cursor.indices(_spanning(pending), live, walk.keys)):
            stats = {group: self._empty_stats(copy, group, full) for group in pending[step.index]}
            for tensors, feeds in zip(step.run_each(live), batches, strict=True):
                for group, own in stats.items():
                    tap = copy.tap(group)
                    values = tensors[key_of(tap.source)]
                    if isinstance(own, ByExpert):
                        own.add(values, tensors[key_of(copy.inputs_of(group)[1])], feeds.get("attention_mask"))
                        continue
                    for each, rows in zip(own, copy.rows(tap, values, feeds), strict=True):
                        lengths = copy.class_token_lengths(tap, values, feeds)
                        each.add(rows, lengths=lengths, summing=self._summing, is_last=feeds is batches[-1])
            self._release(stops[step.index].passed)
            yield from stats.items()

    def _block_by_block(self, copy: Copy, asked: Collection[SharedInput], full: bool) -> Iterator[_Stop]:
        """Few activations lie between them. A block of which nothing is asked is still a segment of its own."""
        for before, block in pairwise([[], *in_blocks(self._route, _BLOCK_VALUES, full)]):
            groups = [group for group in block if group in asked] or block[-1:]
            yield _Stop([output for group in groups for output in copy.inputs_of(group)], groups, before)

    def _group_by_group(self, copy: Copy) -> Iterator[_Stop]:
        """Every block is cut alike, and into pieces so small that their weights can be inputs."""
        for before, group in zip([None, *self._route], self._route, strict=False):
            if before is not None:
                pieces = copy.products_in_pieces(before, self._cache.piece_values)
                yield from (_Stop([product], [], []) for product in pieces)
            yield _Stop(copy.inputs_of(group), [group], [before] if before else [])

    def sequential_stats(
        self, groups: Groups, settled: Settled, cursor: SegmentCursor = FROM_THE_START, gradients: bool = False
    ) -> Iterator[Observation]:
        copy, asked = self._copy(), set(groups)
        moments = Moments(None)
        if gradients:
            with self._noting_failure():
                writers = stream.writers if (stream := self.stream()) else ()  # a rotation mixes all their rows
                moments = self._gradients(GRADIENT_TOKENS, cursor.spill).moments(self._copy(), groups, writers)
        stops = [g for block in self._blocks(_BLOCK_VALUES) for g in block if g in asked or g is block[-1]]
        taps = [copy.tap(group) for group in stops]
        streams = [copy.stream_after(tap) for tap in taps]
        weights = copy.weights_as_inputs({weight for g in self.groups if copy.tap(g).exclusive for weight in g.weights})
        wanted = [[*copy.inputs_of(g), *filter(None, [stream])] for g, stream in zip(stops, streams, strict=True)]
        walk = Sequential(wanted, self._cache)
        # Every batch goes through the rounded layers, and some through the float ones too.
        rounded = [Activations(cursor.spill, copy.tensors(feeds)) for feeds in self._batches]
        exact = {at: Activations(cursor.spill, rounded[at]) for at in _spread(self._batches, PAIRED_TOKENS)}
        live = [*exact.values(), *rounded]
        pending = [group in asked and group not in cursor.done for group in stops]
        for step in walk.steps(live, cursor.indices(_spanning(pending), live, walk.keys)):
            index, group = step.index, stops[step.index]
            step.run(list(exact.values()), weights=self._values(copy, step.segment, weights, {}))
            step.run(rounded, weights=self._values(copy, step.segment, weights, settled))
            self._release(stops[index - 1 : index])
            if pending[index]:
                make_room(4 * group.weights[0].reduction ** 2)  # its Hessian
                stats = self._group_stats(copy, group, streams[index], exact, rounded, moments.tokens.get(group))
                if found := moments.take(group):
                    stats[0].outputs = found
                yield group, stats
                del stats

    def _gradients(self, tokens: int, spill: Spill | None) -> Gradients:
        release_free_memory()
        return Gradients(self._target.parts, self.part, self._inputs, _spread(self._batches, tokens, 0.5), spill)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """The methods that need no gradients then serve."""
        try:
            yield
        except WcompressError as error:
            self.notes.append(f"No gradients are used{self.part and ' for ' + self.part}. {error}")

    def expected_effects(self, errors: Errors, tokens: int, spill: Spill | None) -> dict[WeightInfo, float]:
        with self._noting_failure():
            own = {weight: error for weight, error in errors.items() if weight.part == self.part}
            return self._gradients(tokens, spill).effects(self._copy(routes=False), own)
        return {}

    def effects(self, trials: Trials, rounded: Values, tokens: int, rows: int = PROBE_ROWS) -> list[float | None]:
        copy, parts, encoder = self._copy(), self._target.parts, self._inputs.encoder
        size = sum(weight.count for group in self._route for weight in group.weights) // _PROBED_SEGMENTS
        # Each segment ends at the input of the next one's first weights. The last stop keeps the head apart.
        firsts = [block[0] for block in self._blocks(min(size, _BLOCK_VALUES))]
        stops = [[copy.tap(group).source] for group in dict.fromkeys([*firsts[1:], *self._route[-1:]])]
        probes = {
            part: probe_batch(
                batches[0], tokens, rows, takes_any(parts[part], 0), encoder is None and takes_any(parts[part], 1)
            )
            for part, batches in self._inputs.batches.items()
            if batches
        }
        ending = effects.Ending(parts[self.part], probes[self.part], None, self._inputs.in_kl)
        if self.part == encoder:
            (decoder,) = probes.keys() - {encoder}
            ending = effects.Ending(parts[decoder], probes[decoder], Runner(parts[decoder]))
        feeds = {name: value.copy() for name, value in probes[self.part].items()}
        weights = partial(matrix_of, self._target), rounded
        is_too_rough = self._inputs.rough and len(trials) > 1  # a few weights' effect is tiny
        cache = CompileCache(self._inputs.device) if is_too_rough else self._cache
        return effects.effects(copy, stops, feeds, ending, trials, weights, cache, self._target.release)

    def _blocks(self, most_values: int) -> Iterator[list[SharedInput]]:
        return in_blocks(self._route, 0 if self._cuts_alike else most_values, full=False)

    def _release(self, groups: Groups) -> None:
        """A segment reads the weights that were observed in the one before."""
        for weight in (weight for group in groups for weight in group.weights):
            self._target.release(weight)

    def _values(self, copy: Copy, segment: Segment, weights: dict[Hashable, WeightInfo], replaced: Settled) -> Tensors:
        own = ((key, weights[key]) for key in segment.inputs if key in weights)
        return {
            key: copy.as_input(weight, replaced.get(weight, partial(matrix_of, self._target))) for key, weight in own
        }

    def _empty_stats(self, copy: Copy, group: SharedInput, full: bool) -> Sequence[Stats]:
        width = group.weights[0].reduction
        if copy.choices(group.weights[0]) is not None:
            return ByExpert(group.experts, width, full, self._summing)
        return [Stats.empty(width, full) for _ in range(group.experts)]

    def _group_stats(
        self,
        copy: Copy,
        group: SharedInput,
        stream: ov.Output | None,
        exact: dict[int, Activations],
        rounded: list[Activations],
        weighing: TokenWeights | None,
    ) -> Sequence[Stats]:
        stats = self._empty_stats(copy, group, full=True)
        tap = copy.tap(group)
        if isinstance(stats, ByExpert):
            for feeds, tensors in zip(self._batches, rounded, strict=True):
                rows, chosen = (tensors[key_of(output)] for output in copy.inputs_of(group))
                stats.add(rows, chosen, feeds.get("attention_mask"))
            return stats
        # The correction would harm a weight's other consumers, and needs the same tokens in both runs.
        corrects = tap.exclusive and not copy.is_routed(tap)
        weights = [np.split(matrix_of(self._target, weight), group.experts) for weight in group.weights if corrects]
        for index, (feeds, tensors) in enumerate(zip(self._batches, rounded, strict=True)):
            values = tensors[key_of(tap.source)]
            inputs = copy.rows(tap, values, feeds)
            upstreams: list[Upstream | None] = [None] * group.experts
            floats = copy.rows(tap, exact[index][key_of(tap.source)], feeds) if corrects and index in exact else []
            if floats and floats[0].shape == inputs[0].shape:
                errors = {}
                if stream is not None:
                    (error,) = copy.rows(tap, exact[index][key_of(stream)] - tensors[key_of(stream)], feeds)
                    errors = {0: error} if error.shape == (len(inputs[0]), len(weights[0][0])) else {}
                upstreams = [
                    Upstream(rows, {i: w[at] for i, w in enumerate(weights)}, errors) for at, rows in enumerate(floats)
                ]
            louder = None
            if weighing is not None and (sequences := copy.sequences_in(tap, values, feeds)):
                tokens = values.size // values.shape[-1] // sequences
                (louder,) = copy.rows(tap, weighing.loudness(sequences, tokens), feeds)
            for each, rows, upstream in zip(stats, inputs, upstreams, strict=True):
                lengths = copy.class_token_lengths(tap, values, feeds)
                each.add(rows, upstream, lengths, louder, self._summing, is_last=index == len(rounded) - 1)
        return stats

    def _copy(self, routes: bool = True) -> Copy:
        own = [weight for weight in self._target.weights if weight.part == self.part]
        return Copy(self._target.parts[self.part], own, self._weights, self._passed, routes)


def _spanning(pending: Sequence[object]) -> range:
    places = [index for index, each in enumerate(pending) if each]
    return range(places[0], places[-1] + 1) if places else range(0)


def _spread(batches: Sequence[Feeds], tokens: int | None, offset: float = 0) -> list[int]:
    """Evenly spaced batches that hold about so many tokens. The first is `offset` spaces from the start."""
    share = 1.0 if tokens is None else min(1.0, tokens / sum(map(tokens_in, batches)))
    return sorted(
        {min(len(batches) - 1, int((step + offset) / share)) for step in range(max(1, round(share * len(batches))))}
    )
