"""What a checkpoint holds."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ...ir.computed import Computed
from ...primitives.errors import WcompressError
from ...system.pages import Span, cut_out, mapped

FLOATS = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16), np.dtype(np.float32))
WITHOUT_DRAFTS = "Its layers that predict further tokens are left out, since GenAI cannot draft with them here."


@dataclass(frozen=True)
class StoredTensor:
    span: Span
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def values(self) -> NDArray[Any]:
        """Mapped from its file, or copied if it is not aligned there."""
        values = cut_out(mapped(self.span.path), self.span).view(self.dtype).reshape(self.shape)
        return values if values.flags.aligned else values.copy()

    def parts(self, shape: tuple[int, ...]) -> list["StoredTensor"]:
        """The tensors of that shape that lie one after another in this one."""
        size = math.prod(shape) * self.dtype.itemsize
        offsets = range(self.span.offset, self.span.offset + self.span.size, size)
        return [StoredTensor(Span(self.span.path, offset, size), self.dtype, shape) for offset in offsets]


Tensor = StoredTensor | Computed


@dataclass(frozen=True)
class Checkpoint:
    """As transformers would save the float model, with its field names, tensor names and shapes."""

    config: Mapping[str, Any]  # with no quantization_config, once the tensors undo it
    tensors: Mapping[str, Tensor]
    folder: Path  # holds the generation config and the tokenizer's files
    notes: tuple[str, ...] = ()  # whole sentences for the summary


class NotUnderstood(Exception):
    """The checkpoint may be sound, but only optimum can export it. The message is a clause that says why."""


def spans_of(tensor: Tensor) -> tuple[Span, ...]:
    return (tensor.span,) if isinstance(tensor, StoredTensor) else tensor.spans


def rounding_notes(tensors: Mapping[str, Tensor]) -> tuple[str, ...]:
    kinds = Counter(tensor.rounded_as for tensor in tensors.values() if isinstance(tensor, Computed))
    listed = "; ".join(f"{count} in {kind}" for kind, count in kinds.most_common() if kind)
    note = f"The checkpoint holds quantized weights: {listed}. Their size before is counted as float16."
    return (note,) if listed else ()


def damaged(file: Path, cause: str) -> WcompressError:
    return WcompressError(f"{file} is damaged or cut short ({cause}). Copy or download it again.")


def unreadable(file: Path, error: OSError) -> WcompressError:
    return WcompressError(f"Cannot read {file}: {error.strerror}.")
