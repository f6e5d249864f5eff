"""Whole-array operations on the tensors of one device."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...arrays import NUMPY, Array, dtype_name


@dataclass(frozen=True)
class TorchArrays:
    device: torch.device

    def adopt(self, array: Array) -> torch.Tensor:
        if isinstance(array, torch.Tensor):
            return array.detach().to(self.device)
        values = np.asarray(NUMPY.adopt(array), order="C")
        bfloat16 = dtype_name(values) == "bfloat16"
        with warnings.catch_warnings():
            # Weights mapped from a file are read-only, and they are only read.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            tensor = torch.from_numpy(values.view(np.int16) if bfloat16 else values)
        return (tensor.view(torch.bfloat16) if bfloat16 else tensor).to(self.device)

    def empty(self, shape: Sequence[int], dtype: str) -> torch.Tensor:
        return torch.empty(tuple(shape), dtype=getattr(torch, dtype), device=self.device)

    def cast(self, array: torch.Tensor, dtype: str) -> torch.Tensor:
        return array.to(dtype=getattr(torch, dtype))

    def dense(self, array: torch.Tensor, order: Sequence[int] | None = None) -> torch.Tensor:
        return (array if order is None else array.permute(tuple(order))).contiguous()

    def all_finite(self, array: torch.Tensor) -> bool:
        return bool(torch.isfinite(array).all())
