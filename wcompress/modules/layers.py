"""Layers that hold a packed weight.

A layer keeps its own class beneath a mixin, so its forward method, hooks and attributes stay as they are. Its `weight`
becomes a property that decompresses.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import nn

from ..algorithms.low_rank import Adapter
from ..algorithms.stats import Matrix
from ..primitives.arithmetic import decode
from ..primitives.backends.torch.arrays import TorchArrays
from ..primitives.formats import Format
from ..primitives.layout import Layout
from ..primitives.packing import pack, unpack
from ..primitives.quantized import Quantized


class PackedWeight(nn.Module):
    """Codes, scales and zero points in the bytes that an OpenVINO model stores. Tied layers share one."""

    codes: torch.Tensor
    scale_bits: torch.Tensor  # f16, held as int16 so that `model.to(dtype)` leaves it alone
    zero_point: torch.Tensor | None
    factor_bits: torch.Tensor | None  # f32 as int32: the balancing factors, which decompressing divides out again
    down_bits: torch.Tensor | None  # the adapter's two matrices, f16 as int16
    up_bits: torch.Tensor | None
    like: torch.Tensor  # empty; it follows `model.to(dtype)`, and gives the type to decompress to

    def __init__(self, fmt: Format, layout: Layout, like: torch.Tensor, balanced: bool, adapter_rank: int) -> None:
        super().__init__()
        self.format, self.layout, self.balanced, self.adapter_rank = fmt, layout, balanced, adapter_rank

        def buffer(name: str, dtype: torch.dtype, *shape: int, present: object = True) -> None:
            self.register_buffer(name, torch.empty(shape, dtype=dtype, device=like.device) if present else None)

        inputs, groups = layout.reduction, math.prod(layout.scale_shape)
        buffer("codes", torch.uint8, fmt.packed_bytes(layout.count))
        buffer("scale_bits", torch.int16, *layout.scale_shape)
        buffer("zero_point", torch.uint8, fmt.packed_bytes(groups), present=not fmt.symmetric)
        buffer("factor_bits", torch.int32, inputs, present=balanced)
        buffer("down_bits", torch.int16, adapter_rank, inputs, present=adapter_rank)
        buffer("up_bits", torch.int16, layout.count // inputs, adapter_rank, present=adapter_rank)
        self.register_buffer("like", like.new_empty(0), persistent=False)

    @classmethod
    def of(
        cls, quantized: Quantized, like: torch.Tensor, factors: Matrix | None, adapter: Adapter | None
    ) -> "PackedWeight":
        fmt, adopt = quantized.format, TorchArrays(like.device).adopt
        weight = cls(fmt, quantized.layout, like, factors is not None, len(adapter.down) if adapter else 0)
        weight.codes, weight.scale_bits = adopt(quantized.codes), adopt(quantized.scale).half().view(torch.int16)
        if quantized.zero_point is not None:
            weight.zero_point = pack(adopt(quantized.zero_point), fmt)
        if factors is not None:
            weight.factor_bits = adopt(factors.copy()).view(torch.int32)
        if adapter is not None:
            weight.down_bits, weight.up_bits = (
                adopt(part).half().view(torch.int16) for part in (adapter.down, adapter.up)
            )
        return weight

    def _scales(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        scale = self.scale_bits.view(torch.float16)
        if self.zero_point is None:
            return scale, None
        return scale, unpack(self.zero_point, self.format, scale.numel()).reshape(scale.shape)

    def forward(self) -> torch.Tensor:
        scale, zero_point = self._scales()
        values: torch.Tensor = Quantized(self.codes, scale.float(), zero_point, self.format, self.layout).decompress()
        by_output = values.T if self.layout.axes == (0,) else values  # a view
        if self.down_bits is not None and self.up_bits is not None:
            by_output += self.up_bits.view(torch.float16).float() @ self.down_bits.view(torch.float16).float()
        if self.factor_bits is not None:
            by_output /= self.factor_bits.view(torch.float32)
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
def _packed_class(original: type) -> type[nn.Module]:
    bases: tuple[type, ...] = (original,)
    if issubclass(original, nn.Embedding):  # placed so that a subclass's call to super().forward reaches it
        bases = (_RowLookup,) if original is nn.Embedding else (original, _RowLookup)
    return type(f"Packed{original.__name__}", (PackedLayer, *bases), {"__module__": __name__})


def give_packed_weight(layer: nn.Module, weight: PackedWeight) -> None:
    del layer.weight
    layer.packed = weight
    kind: type = type(layer)
    layer.__class__ = _packed_class(kind)
