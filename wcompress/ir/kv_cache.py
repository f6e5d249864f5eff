"""The precision in which a runtime keeps a model's keys and values, and what 8 bits would do to them."""

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from .editor import Editor
from .nodes import producers, type_name

# With no entry, a CPU takes 8 bits and a GPU may take 4.
PRECISION = ["runtime_options", "KV_CACHE_PRECISION"]
FLOAT, BYTES = "f16", "u8"
_STEPS = 255


def precision_of(model: ov.Model) -> str | None:
    return str(model.get_rt_info(PRECISION).value) if model.has_rt_info(PRECISION) else None


def appended_to_the_cache(model: ov.Model) -> list[ov.Input]:
    """Where each step's new keys and values are joined to the earlier ones."""
    stored = (source for sink in model.get_sinks() for source in producers(sink))
    joins = (node for node in stored if node.get_type_name() == "Concat" and node.get_input_size() == 2)
    return [node.input(1) for node in joins if node.get_output_partial_shape(0).rank == ov.Dimension(4)]


def can_quantize_its_cache(model: ov.Model) -> bool:
    """Runtimes do so only within their fused attention."""
    is_fused = any(node.get_type_name() == "ScaledDotProductAttention" for node in model.get_ops())
    return is_fused and bool(appended_to_the_cache(model))


def has_a_choice(model: ov.Model) -> bool:
    """Exporters mark every float model for f16. Any other mark is somebody's choice, and stays."""
    return precision_of(model) in (None, FLOAT) and can_quantize_its_cache(model)


def set_precision(editor: Editor, model: ov.Model, precision: str) -> None:
    editor.set_info(model, PRECISION, precision)


def with_the_cache_in_bytes(model: ov.Model) -> ov.Model:
    """A clone that rounds the keys and values of its batch's last sequence, so that one run gives both outputs.

    It rounds each token's, head by head, which is the coarsest way that a runtime takes.
    """
    model = model.clone()
    for port in appended_to_the_cache(model):
        source = port.get_source_output()
        others, last = (opset.slice(source, [start], [stop], [1], [0]) for start, stop in ((0, -1), (-1, 2**62)))
        rounded = opset.convert(_rounded(opset.convert(last, "f32")), type_name(source))
        port.replace_source_output(opset.concat([others, rounded], 0).output(0))
    return model


def _rounded(values: ov.Node) -> ov.Node:
    low, high = opset.reduce_min(values, [-1], True), opset.reduce_max(values, [-1], True)
    step = opset.maximum(opset.divide(opset.subtract(high, low), np.float32(_STEPS)), np.float32(1e-12))
    codes = opset.round(opset.divide(opset.subtract(values, low), step), "half_to_even")
    return opset.add(opset.multiply(codes, step), low)
