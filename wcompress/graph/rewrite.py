"""Changes the graph around the weights, so that rotated, balanced weights compute what the originals did."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ..algorithms.low_rank import Adapter
from ..algorithms.stats import Matrix
from ..primitives.quantized import Quantized
from ..solution import Solution
from .folding import Fold
from .nodes import FLOAT_NAMES, constant_behind, readers_of, type_name
from .streams import Block
from .taps import Tap

_F16_NORMAL = 2.0**-14, 65504.0
_TYPES = {name: getattr(ov.Type, short) for short, name in FLOAT_NAMES.items()}


class Editor:
    """Moves inputs to new sources, and remembers the old ones."""

    def __init__(self) -> None:
        self.moves: list[tuple[ov.Input, ov.Output]] = []

    def move(self, port: ov.Input, source: ov.Output) -> None:
        self.moves.append((port, port.get_source_output()))
        port.replace_source_output(source)

    def move_all(self, ports: Iterable[ov.Input], node: ov.Node) -> None:
        for port in ports:
            self.move(port, node.output(0))

    def set_constant(self, port: ov.Input, values: Matrix) -> None:
        """For this input alone: equal gains are often one shared constant."""
        self.move_all(
            [port], named_constant(values, type_name(port), f"{port.get_node().get_friendly_name()}/constant")
        )


@contextmanager
def editing(keep: bool = True) -> Iterator[Editor]:
    """Every move is undone if the block fails, on Ctrl-C, and without `keep`."""
    editor, kept = Editor(), False
    try:
        yield editor
        kept = keep
    finally:
        for port, source in () if kept else reversed(editor.moves):
            port.replace_source_output(source)


def named_constant(values: np.ndarray, wanted: str, name: str) -> ov.Node:
    """A node without a name is numbered by how many the process has made, and the file would differ between runs."""
    values = np.ascontiguousarray(values)
    tensor = ov.Tensor(_TYPES[values.dtype.name], ov.Shape(values.shape))
    np.copyto(tensor.data.view(values.dtype), values)
    node = ov.op.Constant(tensor, shared_memory=True)
    node.set_friendly_name(name)
    if type_name(node) == wanted:
        return node
    converted = opset.convert(node, wanted, name=f"{name}/convert")
    converted.get_rt_info()["decompression_0"] = ""  # the runtime then keeps an f16 matrix as f16
    return converted


def values_at(port: ov.Input) -> Matrix:
    values = constant_behind(port.get_source_output())
    assert values is not None
    return values.astype(np.float32)


def rotate(editor: Editor, blocks: Sequence[Block], turn: Matrix) -> None:
    """The gains have gone into the readers' weights, and `turn` into the readers' and the writers'."""
    for block in blocks:
        editor.set_constant(block.norm.gain, np.ones_like(values_at(block.norm.gain)))
        for bias in block.junction.biases:
            values = values_at(bias)
            editor.set_constant(bias, np.broadcast_to(values, (*values.shape[:-1], len(turn))) @ turn)
    ends = blocks[0].junction.stream, blocks[-1].junction.add.output(0)
    matrix = named_constant(turn.astype(np.float16), type_name(ends[0]), "rotation")
    for stream, name in zip(ends, ("rotate", "rotate_back"), strict=True):
        ports = readers_of(stream)
        editor.move_all(ports, opset.matmul(stream, matrix, False, True, name=name))


def balance(editor: Editor, tap: Tap, fold: Fold | None, factors: Matrix, solution: Solution) -> None:
    """Divides the tap by `factors`. A fold into an earlier weight's rows changes that weight in `solution`."""
    divided = fold and fold.rows and _rows_divided(solution.weights[fold.rows], factors)
    if fold is None or (fold.rows and not divided):
        source = tap.ports[0].get_source_output()
        name = f"{next(iter(tap.uses)).name}/balance"
        inverse = named_constant(
            (1 / factors).reshape(-1, *[1] * (-1 - tap.axis)), type_name(source), f"{name}/factors"
        )
        editor.move_all(tap.ports, opset.multiply(source, inverse, name=name))
        return
    for port in fold.constants:
        editor.set_constant(port, values_at(port) / factors)
    if fold.rows and divided:
        solution.weights[fold.rows] = divided
        if adapter := solution.adapters.get(fold.rows):
            solution.adapters[fold.rows] = replace(adapter, up=adapter.up / factors[:, None])


def _rows_divided(quantized: Quantized, factors: Matrix) -> Quantized | None:
    """Only the scales change. None if their type would then hold them too coarsely, or not at all."""
    if quantized.format.scale_type != "f16":
        return None
    rows_first = quantized.layout.axes[0] == len(quantized.layout.shape) - 1
    trailing = 2 if quantized.layout.group_size else 1
    scale = quantized.scale / factors.reshape(-1, *[1] * trailing * rows_first)
    size, least = np.abs(scale), np.minimum(np.abs(quantized.scale), _F16_NORMAL[0]) / 8
    fits = size.max() * quantized.format.steps < _F16_NORMAL[1] and (size >= least).all()
    return replace(quantized, scale=scale) if fits else None


def add_adapter(editor: Editor, matmul: ov.Node, adapter: Adapter, name: str) -> None:
    output, kind = matmul.output(0), type_name(matmul)
    ports, low = list(output.get_target_inputs()), matmul.input_value(0)
    for part, values in (("down", adapter.down), ("up", adapter.up)):
        matrix = named_constant(values.astype(np.float16), kind, f"{name}/adapter_{part}")
        low = opset.matmul(low, matrix, False, True, name=f"{name}/adapter_{part}/matmul")
    editor.move_all(ports, opset.add(output, low, name=f"{name}/adapted"))
