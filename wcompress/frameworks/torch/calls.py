"""Calls a module on one item of a dataset, and leaves the module as it was."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils._pytree import tree_leaves

from ...algorithms.comparison import Classes
from ...primitives.arrays import NUMPY
from ...primitives.errors import WcompressError
from .target import ModuleTarget


def token_names(model: nn.Module) -> list[str]:
    """The arguments that take token ids. There are none unless one is `input_ids`."""
    takes = inspect.signature(model.forward).parameters
    return [name for name in ("input_ids", "decoder_input_ids") if name in takes and "input_ids" in takes]


def can_generate(model: nn.Module) -> bool:
    return bool(getattr(model, "can_generate", bool)())


def mask_of(item: Any) -> NDArray[Any] | None:
    mask = item.get("attention_mask") if isinstance(item, Mapping) else None
    return None if mask is None else NUMPY.adopt(mask)


@contextmanager
def inference(model: nn.Module) -> Iterator[None]:
    training = {layer: layer.training for layer in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    except (RuntimeError, TypeError, IndexError) as error:
        raise WcompressError(f"The module does not run on this data: {error}") from error
    finally:
        for layer, was in training.items():
            layer.training = was


def called(target: ModuleTarget, item: Any, weights: Mapping[str, torch.Tensor] | None = None) -> Any:
    """With these weights in place of its own. It belongs inside `inference`."""

    def on_device(value: Any) -> Any:
        return torch.as_tensor(value, device=target.device) if isinstance(value, np.ndarray | torch.Tensor) else value

    named = {name: on_device(value) for name, value in item.items()} if isinstance(item, Mapping) else {}
    ordered = (
        () if isinstance(item, Mapping) else tuple(map(on_device, item if isinstance(item, list | tuple) else [item]))
    )
    if not weights:
        return target.model(*ordered, **named)
    return torch.func.functional_call(target.model, dict(weights), ordered, named)


def classes_of(item: Any, output: NDArray[Any], is_logits: bool) -> Classes:
    """A plain module's outputs have no names, so one row of numbers for each picture may be its classes."""
    sees = any(getattr(leaf, "ndim", 0) == 4 for leaf in tree_leaves(item))
    return Classes.YES if is_logits else Classes.PERHAPS if sees and output.ndim == 2 else Classes.NO


def main_output(
    target: ModuleTarget, item: Any, weights: Mapping[str, torch.Tensor] | None = None
) -> tuple[NDArray[np.float32], bool]:
    """Its logits or else its first output, and which of the two that is."""
    with inference(target.model):
        output = called(target, item, weights)
    logits = getattr(output, "logits", None)
    first = logits if logits is not None else next(leaf for leaf in tree_leaves(output) if torch.is_tensor(leaf))
    return np.asarray(first.float().cpu()), logits is not None
