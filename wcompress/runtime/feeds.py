"""Fills a graph's inputs from token ids, from what the user gave, or with made-up values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..core.weight import Role
from ..data.inputs import DEEPSTACK, SEEN, token_axis
from ..data.media import Feeds
from ..data.tokens import Ids
from ..frameworks.openvino.discover import discover
from ..ir.nodes import constant_behind, consumers
from ..primitives.arrays import NUMPY
from ..primitives.errors import WcompressError
from .runner import inputs_of


def token_input(model: ov.Model) -> str | None:
    inputs = inputs_of(model)
    if "input_ids" in inputs:
        return "input_ids"
    if len(inputs) != 1:
        return None
    name, port = next(iter(inputs.items()))
    is_ids = port.element_type in (ov.Type.i32, ov.Type.i64) and port.partial_shape.rank.compatible(ov.Dimension(2))
    return name if is_ids else None


def vocabulary_size(model: ov.Model) -> int | None:
    """The rows of its largest embedding."""
    return max((weight.shape[0] for weight, _ in discover(model) if weight.role == Role.EMBEDDING), default=None)


def dtype_of(port: ov.Output) -> np.dtype[Any]:
    return np.dtype(np.float32 if port.element_type.is_real() else port.element_type.to_dtype())


def shape_of(port: ov.Output, batch: int, free: int) -> list[int]:
    """The port's shape, with `batch` for a dynamic first axis and `free` for any other."""
    if port.partial_shape.rank.is_dynamic:
        raise WcompressError(
            f"The input {port.get_node().get_friendly_name()} has no fixed rank. Give a dataset of inputs."
        )
    return [
        size.get_length() if size.is_static else free if axis else batch for axis, size in enumerate(port.partial_shape)
    ]


def completed(model: ov.Model, known: Feeds, batch: int, length: int, past: int = 0) -> Feeds:
    """`known`, and the masks, positions and empty caches that follow from `length` tokens after `past` others."""
    positions = np.arange(past, past + length)
    feeds = {}
    for name, port in inputs_of(model).items():
        value: NDArray[Any]
        if name in known:
            value = known[name]
        elif name in ("attention_mask", "decoder_attention_mask"):
            value = np.ones((batch, past + length))
        elif name == "position_ids":  # some vision-language models have several for each token
            value = np.broadcast_to(positions, (*shape_of(port, 3, 1)[:-2], batch, length))
        elif name == "cache_position":
            value = positions
        elif name in ("token_type_ids", SEEN):
            value = np.zeros((batch, length))
        elif name == DEEPSTACK:  # one row for each block that reads it, which no token takes
            picked = (constant_behind(node.input_value(1)) for node in consumers(port.get_node()) if node.inputs()[1:])
            value = np.zeros(shape_of(port, 1 + max(int(index.max()) for index in picked if index is not None), 1))
        elif name == "beam_idx":
            value = np.arange(batch)
        elif name.startswith("past_key_values"):
            value = np.zeros(shape_of(port, batch, 0))
        else:
            raise WcompressError(
                f"The model has an input {name!r} that the data does not fill. Give a dataset of inputs."
            )
        feeds[name] = np.asarray(value, dtype_of(port), order="C")
    return feeds


def token_feeds(model: ov.Model, ids: Ids) -> Feeds:
    return completed(model, {token_input(model) or "input_ids": ids}, *ids.shape)


def takes_any(model: ov.Model, axis: int) -> bool:
    """Whether its inputs may have any size along the axis: 0 for the batch, 1 for the tokens."""

    def is_free(name: str, shape: ov.PartialShape) -> bool:
        if shape.rank.is_dynamic or not len(shape):
            return False
        own = axis + max(token_axis(name, len(shape)) - 1, 0)
        return bool(len(shape) <= own or shape[own].is_dynamic)

    inputs = inputs_of(model).items()
    return all(is_free(name, port.partial_shape) for name, port in inputs if not name.startswith("past_key_values"))


def tokens_in(feeds: Feeds) -> int:
    """Sequences times their length; for other inputs, only a rough measure."""
    values = [feeds["inputs_embeds"]] if "inputs_embeds" in feeds else feeds.values()
    return max(math.prod(value.shape[:2]) for value in values)


def given_feeds(model: ov.Model, item: Any) -> Feeds:
    """From a dict by name or index, a list in order, or one array."""
    ports = inputs_of(model)
    names = list(ports)
    if not isinstance(item, Mapping):
        item = dict(enumerate(item if isinstance(item, list | tuple) else [item]))
    aliases: dict[Any, str] = {alias: name for name, port in ports.items() for alias in (name, port, *port.get_names())}
    aliases |= dict(enumerate(names))
    known = {
        aliases[key]: NUMPY.adopt(getattr(v, "data", v) if isinstance(v, ov.Tensor) else v)
        for key, v in item.items()
        if key in aliases
    }
    if not known:
        raise WcompressError(f"A dataset item has {', '.join(map(str, item))}, and the model takes {', '.join(names)}.")
    for name, value in known.items():
        if value.ndim == 0 and ports[name].partial_shape.rank.compatible(ov.Dimension(1)):  # as the runtime allows
            known[name] = value = value.reshape(1)
        if not ports[name].partial_shape.compatible(ov.PartialShape(list(value.shape))):
            raise WcompressError(
                f"The dataset gives {name} the shape {list(value.shape)}, not {ports[name].partial_shape}."
            )
        if ports[name].element_type.is_real() and not np.isfinite(value).all():
            raise WcompressError(f"The dataset's {name} holds NaN or infinite values.")
    lead = known.get("input_ids", next(iter(known.values())))
    batch, length = (*lead.shape, 1, 1)[:2]
    return completed(model, known, batch, length)


def made_up_feeds(model: ov.Model, rng: np.random.Generator) -> Feeds:
    """Normal floats, any bytes, and ones for other integers, which are often masks, steps or indices."""
    feeds = {}
    for name, port in inputs_of(model).items():
        shape, dtype = shape_of(port, 1, 224 if takes_images(port) else 16), dtype_of(port)
        if dtype.kind == "f":
            feeds[name] = rng.standard_normal(shape).astype(dtype)
        else:
            feeds[name] = (rng.integers(0, 256, shape) if dtype.itemsize == 1 else np.ones(shape)).astype(dtype)
    return feeds


def takes_images(port: ov.Output) -> bool:
    shape = port.partial_shape
    return bool(shape.rank.is_static and len(shape) == 4 and ov.Dimension(3) in (shape[1], shape[3]))
