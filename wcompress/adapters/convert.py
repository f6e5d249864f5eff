"""Does to an adapter's matrices what compression did to the weights that they are added to."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..primitives.errors import WcompressError
from .files import Lora
from .layers import Layer, Layers

_MATRIX = re.compile(r"(?P<layer>.+)[._]lora[._](?P<part>A|B|down|up)(\.[^.]+)?\.(weight|bias)")
_ALPHA = re.compile(r"(?P<layer>.+)\.alpha")
# An embedding's output enters the residual stream before that is rotated.
_UNAFFECTED = re.compile(r".*\.(alpha|lora_embedding_[AB](\.[^.]+)?)")


def converted_lora(lora: Lora, layers: Layers) -> tuple[Lora, set[Layer]]:
    """The adapter for these layers, and those of them that it adds to."""
    tensors, found = {}, set()
    for name, values in lora.tensors.items():
        # GenAI joins the matrices of several adapters, so all get one type.
        tensors[name] = values if values.dtype.kind in "iub" else values.astype(np.float32)
        if matrix := _MATRIX.fullmatch(name):
            found.add(layer := layers.named(matrix["layer"]))
            tensors[name] = _converted(name, tensors[name], layer, is_down=matrix["part"] in ("A", "down"))
        elif not _UNAFFECTED.fullmatch(name):
            raise WcompressError(
                f"{name} is not a LoRA matrix, and cannot be converted. Merge this adapter before compressing."
            )
    if not found:
        raise WcompressError(f"{lora.file} holds no LoRA matrices of linear layers.")
    if layers.is_guarded:
        tensors = {_past_the_guard(name): values for name, values in tensors.items()}
    return replace(lora, tensors=tensors), found


def _past_the_guard(name: str) -> str:
    """A layer's own node has a slash after the layer's name, and the node that refuses other adapters has none."""
    found = _MATRIX.fullmatch(name) or _ALPHA.fullmatch(name)
    return f"{found['layer']}/{name[found.end('layer') :]}" if found else name


def _converted(name: str, values: NDArray[Any], layer: Layer, is_down: bool) -> NDArray[Any]:
    """The weight gains `up @ down`, so `down` follows its columns and `up` its rows."""
    width = math.prod(values.shape[1:]) if is_down else math.prod(values.shape[:1])
    if width != (expected := layer.inputs if is_down else layer.outputs):
        raise WcompressError(f"The adapter is for another model: {name} spans {width} channels, and not {expected}.")
    rows = values.reshape(len(values), -1) if is_down else values.reshape(width, -1).T
    for side, change in layer.steps:
        if (side == "input") == is_down:
            rows = rows @ change if change.ndim == 2 else rows * change
    return (rows if is_down else rows.T).reshape(values.shape)
