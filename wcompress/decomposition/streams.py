"""Runs the original graph and the decomposed one side by side, a layer at a time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import openvino as ov
from numpy.typing import NDArray

from ..algorithms.tucker import Factors
from ..data.media import Feeds
from ..ir.nodes import constant_behind, key_of, producers, readers_of
from ..runtime.runner import inputs_of
from ..runtime.segments import Tensors, without_state
from ..runtime.sequential import Run, Sequential
from .network import Layer, Seen
from .nodes import layer_model

_HELD_BYTES = 1_200_000_000  # of activations


@dataclass(frozen=True)
class _Sum:
    """What is added to a layer's output, and whether a ReLU then follows."""

    biases: list[NDArray[Any]]
    shortcuts: list[ov.Output]
    rectified: bool


@dataclass
class _Stream:
    tensors: Tensors
    done: int = 0  # segments

    def advance(self, walk: Sequential, runs: Sequence[Run], until: int) -> None:
        for step in walk.steps([self.tensors], range(self.done, until)):
            step.run([self.tensors], function=runs[step.index])
        self.done = until


@dataclass
class _Pair:
    original: _Stream
    decomposed: _Stream | None = None  # None until a layer differs


class GraphStreams:
    """Each layer is two segments: all that leads up to it, and the layer itself."""

    def __init__(self, clone: ov.Model, nodes: Mapping[Layer, ov.Node], inputs: Sequence[Feeds]) -> None:
        without_state(clone)
        self._inputs, self._names = inputs, {name: key_of(port) for name, port in inputs_of(clone).items()}
        self._index = {layer: index for index, layer in enumerate(nodes)}
        latest = _latest_layers(clone, list(nodes.values()))
        self._sums = [_sum_after(node, latest, index) for index, node in enumerate(nodes.values())]
        wanted = []
        for node, after in zip(nodes.values(), self._sums, strict=True):
            wanted += [[node.input_value(0), *after.shortcuts], [node.output(0), *after.shortcuts]]
        self._keys: list[list[Hashable]] = [[key_of(output) for output in outputs] for outputs in wanted]
        self._walk = Sequential(wanted)
        self._original: list[Run] = []
        self._replaced: dict[int, Run] = {}
        self._pairs: list[_Pair] = []

    def observe(self, layer: Layer) -> tuple[int, Iterator[Seen]]:
        """As many inputs as memory holds. Later layers are smaller, and the other inputs catch up then."""
        at = 2 * self._index[layer]
        self._original += map(Run, self._walk.segments[len(self._original) : at + 2])
        self._seen(0, at)
        first = self._pairs[0]
        streams = filter(None, (first.original, first.decomposed))
        room = _HELD_BYTES // max(1, sum(values.nbytes for stream in streams for values in stream.tensors.values()))
        # Filling only a part leaves room for the next layers, so that inputs are seldom dropped and run again.
        count = min(len(self._inputs), max(1, min(room, max(len(self._pairs), room * 2 // 3))))
        del self._pairs[count:]
        return count, (self._seen(index, at) for index in range(count))

    def replace(self, layer: Layer, factors: Factors) -> None:
        at = 2 * self._index[layer] + 1
        segment = self._walk.segments[at]
        assert segment.model is not None
        self._replaced[at] = Run(
            replace(segment, model=layer_model(layer, factors, segment.model.input().partial_shape))
        )

    def _seen(self, index: int, at: int) -> Seen:
        if index == len(self._pairs):
            feeds = self._inputs[index]
            self._pairs.append(_Pair(_Stream({key: feeds[name] for name, key in self._names.items()})))
        pair = self._pairs[index]
        if self._replaced and pair.decomposed is None:
            pair.original.advance(self._walk, self._original, min(self._replaced))
            pair.decomposed = _Stream(dict(pair.original.tensors), min(self._replaced))
        source, *shortcuts = self._keys[at]
        output = self._keys[at + 1][0]
        after = self._sums[at // 2]
        if pair.decomposed is None:
            # The layer's own segment runs on a copy, so that the decomposed stream can still branch off before it.
            pair.original.advance(self._walk, self._original, at + 1)
            original = actual = dict(pair.original.tensors)
            self._original[at + 1](original)
        else:
            pair.original.advance(self._walk, self._original, at + 2)
            runs = [self._replaced.get(step, run) for step, run in enumerate(self._original)]
            pair.decomposed.advance(self._walk, runs, at + 1)
            original, actual = pair.original.tensors, pair.decomposed.tensors
        wanted = total = original[output]
        for values in after.biases:
            total = total + values
        for key in shortcuts:
            if original[key].shape != wanted.shape:
                return Seen(actual[source], wanted)
            wanted, total = wanted + (original[key] - actual[key]), total + original[key]
        return Seen(actual[source], wanted, total if after.rectified and total.shape == wanted.shape else None)


def _latest_layers(model: ov.Model, nodes: Sequence[ov.Node]) -> dict[int, int]:
    """For every node, the last of the layers that it depends on. -1 for none, and -2 for a constant."""
    latest = {node.get_instance_id(): index for index, node in enumerate(nodes)}
    latest |= {parameter.get_instance_id(): -1 for parameter in model.get_parameters()}
    for node in model.get_ordered_ops():
        before = max((latest[source.get_instance_id()] for source in producers(node)), default=-2)
        latest.setdefault(node.get_instance_id(), before)
    return latest


def _sum_after(node: ov.Node, latest: Mapping[int, int], index: int) -> _Sum:
    output, biases, shortcuts = node.output(0), [], []
    while len(ports := readers_of(output)) == 1 and (reader := ports[0].get_node()).get_type_name() == "Add":
        other = reader.input_value(1 - ports[0].get_index())
        if (values := constant_behind(other)) is not None:
            biases.append(values.astype("float32"))
        elif -2 < latest.get(other.get_node().get_instance_id(), index) < index:
            shortcuts.append(other)
        else:  # a later layer makes up for this one
            break
        output = reader.output(0)
    return _Sum(biases, shortcuts, len(ports) == 1 and ports[0].get_node().get_type_name() == "Relu")
