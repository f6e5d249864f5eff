"""Fits an EAGLE-3 draft (Li et al., 2025) to a compressed model.

GenAI gives the draft the model's embedding table, which balancing may have scaled, and the residual stream behind three
of its blocks, which rotation turns.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ..algorithms.stats import Matrix
from ..core.weight import Role
from ..frameworks.openvino.decompress import decompressed
from ..frameworks.openvino.discover import discover
from ..ir.editor import mark_decompression
from ..ir.nodes import consumers, readers_of
from ..primitives.errors import WcompressError
from ..system.text import read_config
from .layers import Step, steps_in

_CONVERTED = "wcompress_draft_for"
_STREAMS = 3
_BLOCK = re.compile(r"layers\.(\d+)\.")
_WAY_OUT = "Compress the model with --keep-activations, and use the draft as it is."


def is_eagle_draft(folder: Path) -> bool:
    return folder.is_dir() and "eagle3" in str(read_config(folder / "config.json").get("architectures")).lower()


def fit_draft(draft: ov.Model, model: ov.Model, name: str) -> int:
    """Changes the draft. Returns how many of its two layers that read the model's values had to change."""
    if draft.has_rt_info(_CONVERTED):
        raise WcompressError(f"The draft was converted already, for {draft.get_rt_info(_CONVERTED).astype(str)}.")
    if any(node.get_friendly_name().endswith("/adapter_up") for node in model.get_ops()):
        raise WcompressError(f"GenAI cannot find the residual stream behind {name}'s low-rank corrections. {_WAY_OUT}")
    steps = steps_in(model)
    rotation, factors = _rotation_of(model, steps, name), _table_factors(model, steps)
    product, lookups = _readers_in(draft)
    width = product.get_input_partial_shape(1)[1].get_length() // _STREAMS
    if width not in {weight.reduction for weight, _ in discover(model)}:
        raise WcompressError(f"The draft is for another model: it reads a stream of {width} channels.")
    if rotation is not None:
        rows = decompressed(product.input_value(1).get_node()).reshape(-1, width) @ rotation
        matrix = opset.constant(rows.reshape(-1, _STREAMS * width).astype(np.float16))
        mark_decompression(widened := opset.convert(matrix, "f32"))
        product.input(1).replace_source_output(widened.output(0))
    if factors is not None:
        for lookup in lookups:
            ports = readers_of(lookup.output(0))
            restored = opset.multiply(lookup, np.reciprocal(factors, dtype=np.float32))
            for port in ports:
                port.replace_source_output(restored.output(0))
    draft.set_rt_info(name, _CONVERTED)
    return (rotation is not None) + (factors is not None and bool(lookups))


def _rotation_of(model: ov.Model, steps: Mapping[str, list[Step]], name: str) -> Matrix | None:
    turned = {at: each for at, own in steps.items() for side, each in own if side == "output" and each.ndim == 2}
    if not turned:
        return None
    blocks = {found[1] for node in model.get_ops() if (found := _BLOCK.search(node.get_friendly_name()))}
    if len(turned) != 2 * len(blocks):
        raise WcompressError(f"Only some of {name}'s blocks are rotated, and a draft may read any. {_WAY_OUT}")
    return next(iter(turned.values()))


def _table_factors(model: ov.Model, steps: Mapping[str, list[Step]]) -> Matrix | None:
    """A table that is the head too has its columns scaled with the head's."""
    tables = (anchor for weight, anchor in discover(model) if weight.role == Role.EMBEDDING)
    found = [each for table in tables for use in table.uses for _, each in steps[use.consumer.get_friendly_name()]]
    return functools.reduce(np.multiply, found) if found else None


def _readers_in(draft: ov.Model) -> tuple[ov.Node, list[ov.Node]]:
    """The product that joins the three streams, and the lookups in its embedding."""
    streams = (port.get_node() for port in draft.inputs if "hidden_states" in port.get_names())
    products = [node for stream in streams for node in consumers(stream) if node.get_type_name() == "MatMul"]
    if len(products) != 1 or not products[0].get_attributes()["transpose_b"]:
        raise WcompressError("The draft has no one product that reads hidden_states, so it is not an EAGLE-3 draft.")
    uses = (use for _, anchor in discover(draft) for use in anchor.uses)
    return products[0], [use.consumer for use in uses if use.role == Role.EMBEDDING]
