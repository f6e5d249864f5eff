"""Layers that hold a packed weight.

A layer keeps its own class beneath a mixin, so its forward method, hooks and attributes stay as they are. Its `weight`
becomes a property that decompresses.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import nn

from ..primitives.arithmetic import decode
from ..primitives.formats import Format
from ..primitives.layout import Layout
from ..primitives.packing import pack, unpack
from ..primitives.quantized import Quantized


class PackedWeight(nn.Module):
    """Codes, scales and zero points in the bytes that an OpenVINO model stores. Tied layers share one."""

    codes: torch.Tensor
    scale_bits: torch.Tensor  # f16, held as int16 so that `model.to(dtype)` leaves it alone
    zero_point: torch.Tensor | None
    like: torch.Tensor  # empty; it follows `model.to(dtype)`, and gives the type to decompress to

    def __init__(self, fmt: Format, layout: Layout, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self.format, self.layout = fmt, layout

        def packed(count: int) -> torch.Tensor:
            return torch.empty(fmt.packed_bytes(count), dtype=torch.uint8, device=device)

        self.register_buffer("codes", packed(layout.count))
        self.register_buffer("scale_bits", torch.empty(layout.scale_shape, dtype=torch.int16, device=device))
        self.register_buffer("zero_point", None if fmt.symmetric else packed(math.prod(layout.scale_shape)))
        self.register_buffer("like", torch.empty(0, dtype=dtype, device=device), persistent=False)

    @classmethod
    def of(cls, quantized: Quantized, dtype: torch.dtype) -> "PackedWeight":
        weight = cls(quantized.format, quantized.layout, dtype, quantized.codes.device)
        weight.codes, weight.scale_bits = quantized.codes, quantized.scale.half().view(torch.int16)
        if quantized.zero_point is not None:
            weight.zero_point = pack(quantized.zero_point, quantized.format)
        return weight

    def _scales(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        scale = self.scale_bits.view(torch.float16)
        if self.zero_point is None:
            return scale, None
        return scale, unpack(self.zero_point, self.format, scale.numel()).reshape(scale.shape)

    def forward(self) -> torch.Tensor:
        scale, zero_point = self._scales()
        values: torch.Tensor = Quantized(self.codes, scale.float(), zero_point, self.format, self.layout).decompress()
        return values.to(self.like.dtype)

    def rows(self, indices: torch.Tensor) -> torch.Tensor:
        """Decompresses only the rows that are asked for."""
        count, width = self.layout.shape
        if width * self.format.bits % 8:
            return nn.functional.embedding(indices, self())
        picked = indices.reshape(-1)
        scale, zero_point = (None if part is None else part.index_select(0, picked) for part in self._scales())
        assert scale is not None
        codes = unpack(self.codes.view(count, -1).index_select(0, picked).view(-1), self.format, len(picked) * width)
        codes = codes.float().view(len(picked), *self.layout.grouped_shape[1:])
        values: torch.Tensor = decode(codes, scale.float(), zero_point)
        return values.reshape(*indices.shape, width).to(self.like.dtype)

    def extra_repr(self) -> str:
        return f"{self.format.name}, shape={list(self.layout.shape)}, group_size={self.layout.group_size}"


class PackedLayer(nn.Module):
    packed: PackedWeight

    @property
    def weight(self) -> torch.Tensor:
        values: torch.Tensor = self.packed()
        return values


class _RowLookup(nn.Embedding):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        packed: Any = self.packed
        rows: torch.Tensor = packed.rows(input)
        return rows


@cache
def _packed_class(original: type[nn.Module]) -> type[nn.Module]:
    bases: tuple[type, ...] = (original,)
    if issubclass(original, nn.Embedding):  # placed so that a subclass's call to super().forward reaches it
        bases = (_RowLookup,) if original is nn.Embedding else (original, _RowLookup)
    return type(f"Packed{original.__name__}", (PackedLayer, *bases), {"__module__": __name__})


def give_packed_weight(layer: nn.Module, weight: PackedWeight) -> None:
    del layer.weight
    layer.packed = weight
    layer.__class__ = _packed_class(type(layer))
