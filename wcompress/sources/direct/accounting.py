"""Checks that a checkpoint holds exactly the tensors that its decoder needs."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...primitives.arrays import FLOAT_TYPES
from ...primitives.errors import WcompressError
from ..checkpoint.tensors import NotUnderstood, Tensor
from .decoder import EMBEDDING, HEAD, Decoder

_BUFFER = ".rotary_emb.inv_freq"  # older checkpoints store it, and no loader reads it
_ROWS_AT_ONCE = 1 << 14


def accounted(decoder: Decoder, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors that the graph takes. A tied head is not among them."""
    tensors = {name: tensor for name, tensor in stored.items() if not name.endswith(_BUFFER)}
    if decoder.tied and (head := tensors.pop(HEAD, None)) and not _are_equal(tensors.setdefault(EMBEDDING, head), head):
        raise NotUnderstood(f"its config ties {HEAD} to the embedding, and the two differ")
    shapes = dict(decoder.shapes())
    if unknown := [name for name in tensors if name not in shapes]:
        raise NotUnderstood(f"it holds {_listed(unknown)}, which a {decoder.family.architecture} has no place for")
    if absent := [name for name in shapes if name not in tensors]:
        raise WcompressError(
            f"The checkpoint lacks {_listed(absent)}. Check that it is whole, and that its config.json is its own."
        )
    for name, tensor in tensors.items():
        if tensor.dtype.name not in FLOAT_TYPES:
            raise NotUnderstood(f"it holds {name} as {tensor.dtype.name}")
        if tensor.shape != shapes[name]:
            raise WcompressError(
                f"{name} has the shape {list(tensor.shape)}, and the config asks for {list(shapes[name])}. "
                "Check that the checkpoint's config.json is its own."
            )
    return tensors


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _are_equal(one: Tensor, other: Tensor) -> bool:
    if one is other:
        return True
    if one.shape != other.shape or len(one.shape) != 2:
        return False
    first, second = one.values(), other.values()
    runs = (slice(row, row + _ROWS_AT_ONCE) for row in range(0, len(first), _ROWS_AT_ONCE))
    return all(np.array_equal(first[run].astype(np.float32), second[run].astype(np.float32)) for run in runs)
