"""Changes the graph around the weights, so that rotated, balanced weights compute what the originals did."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ...algorithms.low_rank import Adapter
from ...algorithms.stats import Matrix
from ...core.solution import Solution
from ...ir.editor import Editor, named_constant
from ...ir.nodes import constant_behind, readers_of, type_name
from ...primitives.quantized import Quantized
from .folding import Fold
from .streams import Block
from .taps import Tap
from .transforms import ROTATION, ROTATION_BACK, Transform

_F16_NORMAL = 2.0**-14, 65504.0


def values_at(port: ov.Input) -> Matrix:
    values = constant_behind(port.get_source_output())
    assert values is not None
    return values.astype(np.float32)


def _layers(tap: Tap) -> tuple[str, ...]:
    return tuple(use.consumer.get_friendly_name() for use in tap.uses.values())


def rotate(editor: Editor, blocks: Sequence[Block], rotation: Matrix) -> list[Transform]:
    """The gains have gone into the readers' weights, and `rotation` into the readers' and the writers'."""
    transforms = []
    for block in blocks:
        gain = values_at(block.norm.gain)
        editor.set_constant(block.norm.gain, np.ones_like(gain))
        for bias in block.junction.biases:
            values = values_at(bias)
            editor.set_constant(bias, np.broadcast_to(values, (*values.shape[:-1], len(rotation))) @ rotation)
        transforms += [
            Transform.scaling(_layers(block.reader), "input", gain),
            Transform(_layers(block.reader), "input", rotation=ROTATION),
            Transform(_layers(block.writer), "output", rotation=ROTATION),
        ]
    ends = blocks[0].junction.stream, blocks[-1].junction.add.output(0)
    # NPUW cannot hand one constant to two of its subgraphs. The file holds equal ones once.
    for stream, name, constant in zip(ends, ("rotate", "rotate_back"), (ROTATION, ROTATION_BACK), strict=True):
        matrix = named_constant(rotation.astype(np.float16), type_name(stream), constant)
        ports = readers_of(stream)
        editor.move_all(ports, opset.matmul(stream, matrix, False, True, name=name))
    return transforms


def can_fold(fold: Fold | None, factors: Matrix, solution: Solution) -> bool:
    """Not if a constant or a scale would leave the range of f16, in which GPUs and NPUs compute."""
    if fold is None or (fold.rows and not _rows_divided(solution.weights[fold.rows], factors)):
        return False
    return all(np.abs(values_at(port) / factors).max() <= _F16_NORMAL[1] for port in fold.constants)


def balance(editor: Editor, tap: Tap, fold: Fold | None, factors: Matrix, solution: Solution) -> list[Transform]:
    """Divides the tap and its lookups by `factors`. A fold into an earlier weight's rows changes it in `solution`."""
    transforms = [Transform.scaling(_layers(tap), "input", factors)]
    name = f"{next(iter(tap.uses)).name}/balance"
    for index, lookup in enumerate(tap.lookups):
        if readers := readers_of(lookup.output(0)):  # only its shape may be read
            _divide(editor, readers, factors, f"{name}/lookup_{index}")
    if fold is None:
        _divide(editor, tap.ports, factors.reshape(-1, *[1] * (-1 - tap.axis)), name)
        return transforms
    for port in fold.constants:
        editor.set_constant(port, values_at(port) / factors)
    if fold.rows and (divided := _rows_divided(solution.weights[fold.rows], factors)):
        solution.weights[fold.rows] = divided
        if adapter := solution.adapters.get(fold.rows):
            solution.adapters[fold.rows] = replace(adapter, up=adapter.up / factors[:, None])
        layers = [layer.name for layer in fold.rows.operations[1:]]
        transforms.append(Transform.scaling(layers, "output", np.reciprocal(factors)))
    return transforms


def _divide(editor: Editor, ports: Sequence[ov.Input], factors: Matrix, name: str) -> None:
    source = ports[0].get_source_output()
    inverse = named_constant(1 / factors, type_name(source), f"{name}/factors")
    editor.move_all(ports, opset.multiply(source, inverse, name=name))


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
        # GenAI adds a run-time adapter to every MatMul whose name holds the layer's.
        low = opset.matmul(low, matrix, False, True, name=f"{name.replace('.', '/')}/adapter_{part}/matmul")
    editor.move_all(ports, opset.add(output, low, name=f"{name}/adapted"))
