"""Reads a stack of experts' matrices from a graph a few at a time, and multiplies each by its own tokens."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..core.weight import runs_of_experts
from ..frameworks.openvino.decompress import decompressed, is_computable
from ..ir.deferred import STORED, is_joined, stored_values
from ..ir.nodes import producers, reachable
from ..ir.rows import cutter_of
from ..primitives.matmul import product
from ..primitives.operands import Codes, Operand, widened
from ..primitives.units import kernels
from ..system.pages import MappedFiles
from .operands import codes_of, stored_integers, unconverted

Stack = Callable[[range], Iterable[Operand]]  # those experts' matrices, each as `[outputs, inputs]`


@dataclass(frozen=True)
class RoutedProduct:
    """The work of a hosted node. A slot is one of a token's choices, and the result has a row for each."""

    stack: Stack
    shape: tuple[int, int, int]  # experts, outputs and inputs
    of_tokens: bool  # it is given a row for each token, and not for each slot
    is_reversed: bool = False  # it takes the gradient at that result, and gives one for each slot

    def __call__(self, rows: NDArray[Any], chosen: NDArray[Any], other: Stack | NDArray[Any]) -> list[NDArray[Any]]:
        """A stack that is given as `other` takes the place of its own."""
        stack, experts = other if callable(other) else self.stack, chosen.ravel()
        result = np.empty((1, len(experts), self.shape[1 + self.is_reversed]), np.float32)
        for run in runs_of_experts(self.shape):
            for expert, matrix in zip(run, stack(run), strict=True):
                slots = np.flatnonzero(experts == expert)
                own = rows[0, slots // chosen.shape[1] if self.of_tokens and not self.is_reversed else slots]
                result[0, slots] = product(own, _turned(matrix) if self.is_reversed else matrix)
        return [result]


def _turned(matrix: Operand) -> NDArray[Any]:
    return (widened(matrix) if isinstance(matrix, Codes) else matrix).T


def stack_of(weight: ov.Output, is_in_rows: bool) -> Stack | None:
    """None if it is computed in a way that cannot be cut by expert. The pages that it reads are given back."""
    node, files = unconverted(weight), MappedFiles()
    inner = unconverted(node.input_value(0)) if node.get_type_name() == "Reshape" else node
    slabs = producers(inner) if is_joined(inner) and inner.get_input_size() == weight.shape[0] else []
    cutter = None if slabs or not (node.get_type_name() == "Constant" or is_computable(node)) else cutter_of(weight)
    if not slabs and cutter is None:
        return None

    def matrices(run: range) -> Iterator[Operand]:
        sources = slabs[run.start : run.stop] if cutter is None else [cutter(run).get_node()]
        for source in sources:
            yield from _matrices(source, len(run) // len(sources), is_in_rows)
        for stored in reachable(sources, producers).values():
            if stored.get_type_name() == "Constant":
                files.release(stored.data)

    return matrices


def _matrices(source: ov.Node, count: int, is_in_rows: bool) -> Iterator[Operand]:
    node = unconverted(source.output(0))
    if is_in_rows and kernels() and (stored := stored_integers(node, count)):
        codes = codes_of([each.get_tensor_view() for each in stored], count * source.shape[1])
        for rows in np.split(np.arange(codes.shape[0]), count):
            yield codes[rows[0] : rows[-1] + 1]
        return
    values = stored_values(node) if node.get_type_name() in STORED else decompressed(node)
    for matrix in values.reshape(count, *values.shape[-2:]):
        yield matrix if is_in_rows else matrix.T
