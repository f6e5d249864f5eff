"""Runs a whole graph a segment at a time, so that memory holds only a few of its weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ..data.media import Feeds
from ..ir.deferred import STORED
from ..ir.nodes import key_of, producers, reachable, sizes_of
from ..ir.rows import in_rows
from ..system.terminal import Advance
from .reuse import CompileCache
from .routing import route
from .runner import Runner, inputs_of
from .segments import Segment, Tensors, without_state
from .sequential import Run, SegmentFunction, Sequential

Batches = Sequence[Feeds]
ByBatch = list[list[NDArray[Any]]]  # a model's outputs
_Compiler = Callable[[Segment], SegmentFunction]
_Limit = Callable[[ov.Node], int]  # of the values that the segment of a weighted node may hold
_Weighted = tuple[ov.Node, int]  # a node that applies weights to what varies, and their number

SEGMENT_VALUES = 1 << 25
_MOST_KEPT = 8  # compiled segments, since rounded blocks may all differ in some small constant
_LEAST_WEIGHT = 1 << 12  # values; smaller constants are gains, biases and shapes


def outputs_in_segments(
    model: ov.Model, batches: Batches, advance: Advance = lambda share: None, device: str = "CPU", exact: bool = True
) -> ByBatch:
    """The model's outputs for each batch, with every cache empty. `exact` is as for a `Runner`.

    All are held at once, so give it a few batches at a time. `advance` is told each one's share of the work.
    """
    compiled = partial(Run, device=device, exact=exact, whole=model)
    return _outputs(model, batches, advance, compiled, lambda node: SEGMENT_VALUES, by_input=False)


def outputs_for_few_tokens(
    model: ov.Model, batches: Batches, advance: Advance = lambda share: None, rough: bool = False
) -> ByBatch:
    """The same on the CPU, to f16's precision or a `rough` one. A repeated block is compiled once, which is sooner."""
    cache = CompileCache(most_kept=_MOST_KEPT, rough=rough)
    return _outputs(model, batches, advance, cache.run_of, cache.piece_values, by_input=True)


def _outputs(
    model: ov.Model, batches: Batches, advance: Advance, compiled: _Compiler, most_values: _Limit, *, by_input: bool
) -> ByBatch:
    model = model.clone()  # the caller's keeps the weights alive
    without_state(model)
    route(model, SEGMENT_VALUES)  # smaller stacks are left to the runtime's own kernels
    weighted = [each for node, values in weighted_nodes(model) for each in in_pieces(node, values, most_values(node))]
    results = [result.input_value(0) for result in model.get_results()]
    keys = list(map(key_of, results))
    live: list[Tensors] = [{key_of(port): feeds[name] for name, port in inputs_of(model).items()} for feeds in batches]
    walk = Sequential([*_stops(weighted, most_values, by_input), results], releases_weights=True)
    for step in walk.steps(live):
        step.run(live, function=compiled(step.segment))
        advance(1 / len(walk.segments))
    return [
        [tensors[key] if key in tensors else _fixed(result) for key, result in zip(keys, results, strict=True)]
        for tensors in live
    ]


def _fixed(output: ov.Output) -> NDArray[Any]:
    """The value of an output that depends on no input."""
    return Runner(ov.Model([opset.result(output)], []))({})[0].copy()


def weighted_nodes(model: ov.Model) -> list[_Weighted]:
    """In order of execution."""
    fixed, found = set[int](), []
    for node in model.get_ordered_ops():
        sources = node.input_values()
        weights = [source for source in sources if source.get_node().get_instance_id() in fixed]
        if node.get_type_name() in STORED or (sources and len(weights) == len(sources)):
            fixed.add(node.get_instance_id())
        elif weights and node.get_type_name() != "Gather":  # which reads only a few rows
            shapes = (weight.get_partial_shape() for weight in weights)
            if (values := sum(math.prod(sizes_of(s.to_shape())) for s in shapes if s.is_static)) >= _LEAST_WEIGHT:
                found.append((node, values))
    return found


def in_pieces(node: ov.Node, values: int, most_values: int) -> list[_Weighted]:
    """A product with a large matrix becomes several, each with some of its rows."""
    may_split = values > most_values and node.get_type_name() == "MatMul" and node.get_attributes()["transpose_b"]
    if not may_split or not (pieces := in_rows(node.input_value(1), math.ceil(values / most_values))):
        return [(node, values)]
    products = [opset.matmul(node.input_value(0), rows, node.get_attributes()["transpose_a"], True) for rows in pieces]
    node.output(0).replace(opset.concat(products, -1).output(0))
    return [(product, math.prod(rows.shape)) for product, rows in zip(products, pieces, strict=True)]


def _stops(weighted: Sequence[_Weighted], most_values: _Limit, by_input: bool) -> Iterator[list[ov.Output]]:
    """Each segment ends at the input of the next one's first weights, where the runtime would fuse nothing.

    With `by_input`, it has only weights that share an input, so that every block is cut alike.
    """
    done, pending, size = set[int](), list[ov.Node](), 0

    def new_sources(node: ov.Node) -> list[ov.Node]:
        return [source for source in producers(node) if source.get_instance_id() not in done]

    for node, values in weighted:
        is_new = by_input and pending and key_of(node.input_value(0)) != key_of(pending[-1].input_value(0))
        if is_new or (pending and size + values > most_values(node)):
            done.update(reachable(producers(node)[:1], new_sources))
            beside = [each for each in pending if each.get_instance_id() not in done]
            done.update(reachable(beside, new_sources))
            yield [node.input_value(0), *(output for each in beside for output in each.outputs())]
            pending, size = [], 0
        pending.append(node)
        size += values
