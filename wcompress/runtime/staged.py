"""Runs a graph with its weights' products taken out: the native kernel does those, and the runtime the rest.

The kernel reads each weight where it is stored. The runtime would first widen it and lay it out, and then multiply more
slowly.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..ir.nodes import key_of
from ..primitives.matmul import Packed, product
from .operands import Reader, Value, array_of, reader_of
from .runner import Function
from .segments import Segment, cut, stand_in


@dataclass(frozen=True)
class _Stage:
    """A segment, and then the products that share an input."""

    segment: Segment
    source: Hashable
    products: dict[Hashable, Reader]
    spent: list[Hashable]  # what nothing reads after it


class Staged:
    def __init__(self, model: ov.Model, rough: bool = False) -> None:
        """It takes the model apart, so give it a clone. If it is `rough`, products may have bf16's precision."""
        self._rough = rough
        parameters = model.get_parameters()
        places = {parameter.get_instance_id(): place for place, parameter in enumerate(parameters)}
        self._inputs = [key_of(parameter.output(0)) for parameter in parameters]
        taken = [(node, reader) for node in model.get_ordered_ops() if (reader := reader_of(node, places))]
        stand_ins = [stand_in(node.output(0)) for node, _ in taken]
        sources: dict[Hashable, tuple[ov.Output, dict[Hashable, Reader]]] = {}
        for (node, reader), key in zip(taken, stand_ins, strict=True):
            sources.setdefault(key_of(node.input_value(0)), (node.input_value(0), {}))[1][key] = reader
        results = [result.input_value(0) for result in model.get_results()]
        self._outputs: list[Hashable] = list(map(key_of, results))
        segments = list(cut([*([source] for source, _ in sources.values()), results], set(self._inputs)))
        steps = [*((key, products) for key, (_, products) in sources.items()), (None, {})]
        last = {key: at for at, segment in enumerate(segments) for key in (*segment.inputs, steps[at][0])}
        self._stages = [
            _Stage(segment, *step, [key for key, end in last.items() if end == at and key not in self._outputs])
            for at, (segment, step) in enumerate(zip(segments, steps, strict=True))
        ]
        known = {*self._inputs, *stand_ins, *(key for segment in segments for key in segment.outputs)}
        self.is_whole = known.issuperset([*sources, *self._outputs])  # none of those is a constant
        read = {key for segment in segments for key in segment.inputs}
        self.left_to_the_runtime = {place for place, key in enumerate(self._inputs) if key in read}

    def function(self, compiled: Callable[[ov.Model], Function]) -> Function:
        functions = [stage.segment.model and compiled(stage.segment.model) for stage in self._stages]

        def run(inputs: Sequence[Value]) -> list[NDArray[Any]]:
            live: dict[Hashable, Value] = dict(zip(self._inputs, inputs, strict=True))
            for stage, function in zip(self._stages, functions, strict=True):
                if function is not None:
                    found = function([live[key] for key in stage.segment.inputs])
                    live.update(zip(stage.segment.outputs, found, strict=True))
                    del found
                if stage.products:
                    live.update(self._products(array_of(live[stage.source]), stage.products, inputs))
                for key in stage.spent:
                    live.pop(key, None)
            return [array_of(live[key]) for key in self._outputs]

        return run

    def _products(
        self, tokens: NDArray[Any], readers: dict[Hashable, Reader], inputs: Sequence[Value]
    ) -> dict[Hashable, Value]:
        packed = Packed(np.reshape(tokens, (-1, tokens.shape[-1])), self._rough)
        found = {key: product(packed, reader(inputs)) for key, reader in readers.items()}
        return {key: rows.reshape(*tokens.shape[:-1], rows.shape[1]) for key, rows in found.items()}
