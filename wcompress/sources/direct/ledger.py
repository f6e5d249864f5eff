"""Hands a checkpoint's tensors to the graphs, and checks that it holds exactly those."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ...primitives.arrays import FLOAT_TYPES
from ...primitives.errors import WcompressError
from ...primitives.layout import Shape
from ..checkpoint.tensors import NotUnderstood, Tensor
from ..checkpoint.tiles import Tiled

_BUFFERS = (
    r".*(rotary_emb\.inv_freq|embeddings\.position_ids)"  # older checkpoints store them, and no loader reads them
)
_ROWS_AT_ONCE = 1 << 14


class Ledger:
    """Faults wait for `close`, since a tensor that has no place explains one that is absent."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = dict(tensors)
        self._left = dict.fromkeys(tensors)
        self._absent: list[str] = []
        self._misfit: Exception | None = None
        self.notes: list[str] = []
        self.pass_over(_BUFFERS)

    def holds(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._tensors)

    def float_type(self) -> str:
        """That of the embedding, which quantized checkpoints keep too."""
        tables = (tensor for name, tensor in self._tensors.items() if re.search("(embed_tokens|word_embeddings)", name))
        return next((table.dtype.name for table in tables if table.dtype.name in FLOAT_TYPES), "float32")

    def take(self, name: str, shape: Shape) -> Tensor:
        self._left.pop(name, None)
        if (tensor := self._tensors.get(name)) is None:
            self._absent.append(name)
            if len(self._absent) > len(self._tensors):  # a config may ask for millions
                raise self._lack()
        elif tensor.dtype.name not in FLOAT_TYPES:
            self.refuse(NotUnderstood(f"it holds {name} as {tensor.dtype.name}"))
        elif tensor.shape != shape:
            wrong = f"{name} has the shape {list(tensor.shape)}, and the config asks for {list(shape)}"
            self.refuse(WcompressError(f"{wrong}. Check that the checkpoint's config.json is its own."))
        else:
            return tensor
        return Tiled(shape, np.dtype(np.float32), (), "a stand-in", "", list)

    def refuse(self, misfit: Exception) -> None:
        self._misfit = self._misfit or misfit

    def pass_over(self, pattern: str) -> bool:
        """For tensors that the model does not read. Returns whether there were any."""
        names = list(filter(re.compile(pattern).fullmatch, self._left))
        for name in names:
            del self._left[name]
        return bool(names)

    def tie(self, copy: str, original: str) -> None:
        """The checkpoint may hold the tensor under either name, or both."""
        if (tensor := self._tensors.pop(copy, None)) is None:
            return
        self._left.pop(copy, None)
        if not _are_equal(self._tensors.setdefault(original, tensor), tensor):
            raise NotUnderstood(f"its config ties {copy} to {original}, and the two differ")

    def close(self, architecture: str) -> None:
        if self._left:
            raise NotUnderstood(f"it holds {_listed(list(self._left))}, which a {architecture} has no place for")
        if self._absent:
            raise self._lack()
        if self._misfit:
            raise self._misfit

    def _lack(self) -> WcompressError:
        return WcompressError(
            f"The checkpoint lacks {_listed(self._absent)}. Check that it is whole, and that config.json is its own."
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _are_equal(one: Tensor, other: Tensor) -> bool:
    if one is other:
        return True
    if one.shape != other.shape or not one.shape:
        return False
    first, second = one.values(), other.values()
    runs = (slice(row, row + _ROWS_AT_ONCE) for row in range(0, len(first), _ROWS_AT_ONCE))
    return all(np.array_equal(first[run].astype(np.float32), second[run].astype(np.float32)) for run in runs)
