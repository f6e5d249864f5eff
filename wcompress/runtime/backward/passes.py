"""Runs a graph forward and then backward, a segment at a time.

The way forward keeps only what lies between segments, and the way back computes the rest again. A segment that repeats
is derived and compiled once.
"""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ...algorithms.stats import Matrix
from ...data.media import Feeds
from ...ir.nodes import key_of
from ...resources.spill import Activations, Spill
from ..reuse import CompileCache
from ..runner import Function, inputs_of
from ..segments import Live, Segment
from ..sequential import Sequential
from .chain import gradients_of
from .cuts import Cuts, Probe, cuts_of
from .expressions import Tensor

# From a batch's number, the outputs, and the positions on their second axis that they are for, to the gradients there.
Seed = Callable[[int, Sequence[NDArray[Any]], slice], Sequence[Matrix]]

_LOGITS = 1 << 23  # that a head makes at a time


class Found(NamedTuple):
    probe: int
    batch: int
    gradient: Matrix
    beside: NDArray[Any] | None


@dataclass(frozen=True)
class _Giving:
    """A segment with only some of its outputs."""

    outputs: tuple[int, ...]

    def __call__(self, model: ov.Model) -> ov.Model:
        results = model.get_results()
        return ov.Model([results[index] for index in self.outputs], model.get_parameters())


@dataclass(frozen=True)
class _Reversed:
    """It also takes the gradients at `seeded` outputs. It gives those at `inputs` and `outputs`, and then `values`."""

    seeded: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    values: tuple[int, ...]

    def __call__(self, model: ov.Model) -> ov.Model:
        ends, parameters = [result.input_value(0) for result in model.get_results()], model.get_parameters()
        seeds = [opset.parameter(ends[index].get_partial_shape(), ov.Type.f32) for index in self.seeded]
        gradients = gradients_of(
            [(ends[index], Tensor(seed.output(0))) for index, seed in zip(self.seeded, seeds, strict=True)],
            [
                *(parameters[index].output(0) for index in self.inputs),
                *(_source(ends[index]) for index in self.outputs),
            ],
        )
        results = [*(each.output for each in gradients), *(ends[index] for index in self.values)]
        return ov.Model([opset.result(each) for each in results], [*parameters, *seeds])


def _source(end: ov.Output) -> ov.Output:
    """A segment widens a 16-bit output with a node that nothing else reads."""
    is_added = end.get_node().get_type_name() == "Convert" and len(end.get_target_inputs()) == 1
    return end.get_node().input_value(0) if is_added and end.get_node().input(0).get_element_type().is_real() else end


class Backward:
    def __init__(
        self,
        model: ov.Model,
        outputs: Sequence[ov.Output],
        probes: Sequence[Probe],
        device: str = "CPU",
        rough: bool = False,
    ) -> None:
        """It takes the model apart, so give it a stateless clone. It raises `NoRuleError` for what it cannot derive."""
        self._names = {name: key_of(port) for name, port in inputs_of(model).items()}
        self._cache = CompileCache(device, rough=rough)
        self._cuts: Cuts = cuts_of(model, outputs, probes, self._cache.piece_values)
        self._walk = Sequential(self._cuts.wanted, self._cache, keeps_all=True, releases_weights=True)
        self._passed = {key for segment in self._walk.segments for key in segment.inputs} | set(self._cuts.outputs)

    def __call__(
        self,
        batches: Sequence[Feeds],
        seed: Seed,
        spill: Spill | None = None,
        advance: Callable[[float], object] = lambda share: None,
    ) -> Iterator[Found]:
        """The last layers' come first, each for all the batches. Those in a head come a few positions at a time."""
        body, head = self._walk.segments[: self._cuts.head], self._walk.segments[self._cuts.head :]
        live = [Activations(spill, {key: feeds[name] for name, key in self._names.items()}) for feeds in batches]
        gradients = [Activations(spill, {}) for _ in batches]
        for step in self._walk.steps(live, range(len(body))):
            step.run(live, function=self._forward(step.segment, len(batches)))
            advance(1 / 3 / len(body))
        # All of a head's pieces are ready at once, so their weights are inputs, of which the runtime keeps no copy.
        forwards, backwards = list(map(self._forward, head)), list(map(self._backward, reversed(head)))
        for batch, (tensors, own) in enumerate(zip(live, gradients, strict=True)):
            if head:
                yield from self._through_head(batch, tensors, own, seed, (forwards, backwards))
            else:
                self._seed(batch, tensors, own, seed, slice(None))
        del forwards, backwards
        for segment in reversed(body):
            backward = self._backward(segment, len(batches))
            for batch, (tensors, own) in enumerate(zip(live, gradients, strict=True)):
                yield from backward(batch, tensors, own)
            del backward
            self._walk.release_weights(segment)
            advance(2 / 3 / len(body))
        for index, (key, _) in enumerate(self._cuts.probes):
            if key in self._names.values():
                yield from (Found(index, batch, own[key], None) for batch, own in enumerate(gradients) if key in own)

    def _seed(self, batch: int, tensors: Live, gradients: Live, seed: Seed, positions: slice) -> None:
        found = seed(batch, [tensors[key] for key in self._cuts.outputs], positions)
        for key, gradient in zip(self._cuts.outputs, found, strict=True):
            _add(gradients, key, gradient)

    def _through_head(
        self,
        batch: int,
        tensors: Live,
        gradients: Live,
        seed: Seed,
        runs: tuple[Sequence[Callable[[Live], None]], Sequence[Callable[[int, Live, Live], Iterator[Found]]]],
    ) -> Iterator[Found]:
        key, found = self._cuts.states, []
        states = tensors[key]
        step = max(1, _LOGITS // (len(states) * self._cuts.vocabulary))
        for positions in (slice(start, start + step) for start in range(0, states.shape[1], step)):
            some: Live = {key: np.ascontiguousarray(states[:, positions])}
            own: Live = {}
            for forward in runs[0]:
                forward(some)
            self._seed(batch, some, own, seed, positions)
            for backward in runs[1]:
                yield from backward(batch, some, own)
            found += [own[key]] if key in own else []
        if found:
            gradients[key] = np.concatenate(found, 1)

    def _function(self, segment: Segment, derive: _Giving | _Reversed, calls: int) -> Function:
        assert segment.model is not None
        return self._cache.function_of(segment.model, derive, calls)

    def _forward(self, segment: Segment, calls: int = 1) -> Callable[[Live], None]:
        keys = [key for key in segment.outputs if key in self._passed]
        function = (
            self._function(segment, _Giving(_places(keys, segment.outputs)), calls) if keys else lambda inputs: ()
        )
        return lambda tensors: tensors.update(
            zip(keys, function([tensors[key] for key in segment.inputs]), strict=True)
        )

    def _backward(self, segment: Segment, calls: int = 1) -> Callable[[int, Live, Live], Iterator[Found]]:
        reached = self._cuts.reached
        seeded = [key for key in segment.outputs if key in self._passed and key in reached]
        inputs = [key for key in segment.inputs if key in reached]
        probes: Mapping[int, tuple[Hashable, Hashable]] = {
            index: keys
            for index, keys in enumerate(self._cuts.probes)
            if keys[0] in reached.intersection(segment.outputs)
        }
        probed = list(dict.fromkeys(key for key, _ in probes.values()))
        values = list(dict.fromkeys(key for _, key in probes.values() if key in segment.outputs))
        places = _places(seeded, segment.outputs), _places(inputs, segment.inputs), _places(probed, segment.outputs)
        function = (
            self._function(segment, _Reversed(*places, _places(values, segment.outputs)), calls) if seeded else None
        )

        def backward(batch: int, tensors: Live, gradients: Live) -> Iterator[Found]:
            if function is not None:
                given = {key: tensors[key] for key in segment.inputs}
                results = iter(function([*given.values(), *map(gradients.pop, seeded)]))
                for key in inputs:
                    _add(gradients, key, next(results))
                found = {key: next(results) for key in probed}
                known = ChainMap(dict(zip(values, results, strict=True)), given, tensors)
                yield from (
                    Found(index, batch, found[key], known.get(beside)) for index, (key, beside) in probes.items()
                )
            for key in filter(tensors.__contains__, segment.outputs):
                del tensors[key]

        return backward


def _places(keys: Sequence[Hashable], among: Sequence[Hashable]) -> tuple[int, ...]:
    return tuple(map(among.index, keys))


def _add(gradients: Live, key: Hashable, gradient: Matrix) -> None:
    gradients[key] = gradients[key] + gradient if key in gradients else gradient
