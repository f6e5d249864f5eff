"""The rule for a Loop that takes one slice of its inputs at a time: backpropagation through time.

Only every √T-th state is kept, and those between are computed again (Chen et al., 2016).
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ...ir.nodes import constant_behind, key_of, producers, readers_of, type_name
from ..hosted import Hosted
from ..loops import Port, ports_of
from ..runner import Function, compiled_function
from .expressions import Tensor
from .step import Step

Differentiate = Callable[[Sequence[tuple[ov.Output, Tensor]], Sequence[ov.Output]], list[Tensor]]
_FORWARD = (0, 1, 1, -1)  # one slice at a time, from the first to the last


class _ThroughTime:
    """The work of a hosted node: from a Loop's inputs and the gradients at its outputs, to those at its inputs."""

    def __init__(self, step: Step, differentiate: Differentiate) -> None:
        self._body, self._differentiate = step.node.get_function().clone(), differentiate
        ports, self._count = ports_of(step.node), step.node.get_input_size()
        self._ends = [result.input_value(0) for result in self._body.get_results()]
        if any(port.slicing and port.slicing[:4] != _FORWARD for port in (*ports.inputs, *ports.outputs)):
            raise step.unknown("slices that do not follow each other")
        if not np.all(constant_behind(self._ends[ports.goes_on])) or any(
            port.source not in (None, -1) for port in ports.outputs
        ):
            raise step.unknown("a condition")
        # Its outputs for each slice, with their axes. A state may do nothing but gather those.
        gathering = {port.source: port for port in ports.inputs if self._gathers(port, ports.time)}
        self._scans = {port.outer: (self._ends[port.inner], port.slicing[4]) for port in ports.outputs if port.slicing}
        for port in (port for port in ports.outputs if port.inner in gathering):
            _, _, written, axis = self._ends[port.inner].get_node().input_values()
            self._scans[port.outer] = written, int(np.ravel(constant_behind(axis))[0])  # type: ignore[arg-type]
        self.inputs = [port for port in ports.inputs if port not in gathering.values()]
        self._states = [port for port in self.inputs if port.source is not None]
        self._finals = {port.inner: port.outer for port in ports.outputs if port.outer not in self._scans}
        self._parameters = [self._body.get_parameters()[port.inner] for port in self.inputs]
        if any(type_name(each) != "f32" for each in self._parameters) or self._finals.keys() - {
            p.source for p in self._states
        }:
            raise step.unknown("values that are neither slices nor states of floats")
        self._time = self._body.get_parameters()[ports.time] if ports.time >= 0 else opset.parameter([], ov.Type.i32)
        self._reversed = self._derived()

    def _gathers(self, port: Port, time: int) -> bool:
        if (
            port.source is None
            or time < 0
            or (scatter := self._ends[port.source].get_node()).get_type_name() != "ScatterUpdate"
        ):
            return False
        state, counter = (self._body.get_parameters()[index] for index in (port.inner, time))
        place = producers(scatter)[1]
        is_at_the_time = place.get_type_name() == "Unsqueeze" and key_of(place.input_value(0)) == key_of(
            counter.output(0)
        )
        is_its_own = key_of(scatter.input_value(0)) == key_of(state.output(0)) and len(readers_of(state.output(0))) == 1
        return is_at_the_time and is_its_own

    def _derived(self) -> ov.Model:
        ends = [*(self._ends[port.source or 0] for port in self._states), *(end for end, _ in self._scans.values())]
        seeds = [opset.parameter(end.get_partial_shape(), ov.Type.f32) for end in ends]
        seeded = [(end, Tensor(seed.output(0))) for end, seed in zip(ends, seeds, strict=True)]
        gradients = self._differentiate(seeded, [each.output(0) for each in self._parameters])
        return ov.Model([opset.result(each.output) for each in gradients], [self._time, *self._parameters, *seeds])

    @cached_property
    def _functions(self) -> tuple[Function, Function]:
        states = [opset.result(self._ends[port.source or 0]) for port in self._states]
        return compiled_function(ov.Model(states, [self._time, *self._parameters])), compiled_function(self._reversed)

    def __call__(self, *values: NDArray[Any]) -> list[NDArray[Any]]:
        (forward, backward), seeds = self._functions, values[self._count :]
        sliced = [values[port.outer].shape[port.slicing[4]] for port in self.inputs if port.slicing]
        length = min(sliced) if sliced else int(values[0].item())
        span = max(1, math.isqrt(length))

        def inputs_at(time: int, states: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
            held = dict(zip(self._states, states, strict=True))
            own = [
                held.get(p, _slice(values[p.outer], time, p.slicing[4]) if p.slicing else values[p.outer])
                for p in self.inputs
            ]
            return [np.full(self._time.shape, time, self._time.get_element_type().to_dtype()), *own]

        def states_from(
            start: int, states: Sequence[NDArray[Any]], stop: int, every: int
        ) -> list[Sequence[NDArray[Any]]]:
            kept = [states]
            for time in range(start, stop - 1 - (stop - 1 - start) % every):
                states = forward(inputs_at(time, states))
                kept += [states] * ((time + 1 - start) % every == 0)
            return kept

        first = [values[port.outer] for port in self._states]
        found = {port: np.zeros_like(values[port.outer], np.float32) for port in self.inputs}
        found |= {port: seeds[self._finals[port.source]] for port in self._states if port.source in self._finals}
        for start, kept in reversed(
            list(zip(range(0, length, span), states_from(0, first, length, span), strict=True))
        ):
            for time, states in reversed(
                list(enumerate(states_from(start, kept, min(start + span, length), 1), start))
            ):
                of_scans = [_slice(seeds[outer], time, axis) for outer, (_, axis) in self._scans.items()]
                gradients = backward([*inputs_at(time, states), *(found[port] for port in self._states), *of_scans])
                for port, gradient in zip(self.inputs, gradients, strict=True):
                    if port.slicing:
                        np.moveaxis(found[port], port.slicing[4], 0)[time] = gradient.squeeze(port.slicing[4])
                    else:
                        found[port] = gradient if port in self._states else found[port] + gradient
        return list(found.values())


def _slice(values: NDArray[Any], time: int, axis: int) -> NDArray[Any]:
    return np.ascontiguousarray(values.take([time], axis))


class LoopRule:
    def __init__(self, differentiate: Differentiate) -> None:
        self._differentiate = differentiate

    def __call__(self, step: Step, port: int) -> Tensor:
        if (gradient := step.once(self._gradients).get(port)) is None:
            raise step.unknown("a computed start for what it gathers")
        return gradient

    def _gradients(self, step: Step) -> dict[int, Tensor]:
        work, node = _ThroughTime(step, self._differentiate), step.node
        pairs = zip(step.gradients, node.outputs(), strict=True)
        seeds = [(gradient or Tensor(output).filled(0.0)).output for gradient, output in pairs]
        shapes = [node.get_input_partial_shape(port.outer) for port in work.inputs]
        hosted = Hosted([*node.input_values(), *seeds], work, shapes)
        return {port.outer: Tensor(output) for port, output in zip(work.inputs, hosted.outputs(), strict=True)}
