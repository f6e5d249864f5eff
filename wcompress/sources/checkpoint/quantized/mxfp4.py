"""MXFP4 as gpt-oss saves its experts: blocks of 32 codes, each with a power of two for its scale."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..grid import MXFP4, Dequantized, Grid, powers_of_two
from ..tiles import row_tiles
from .layer import Layer

_BLOCK = 32


class Mxfp4:
    marks = ("weight_blocks",)

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """They say only which layers stayed float, as the tensors do."""

    def weight(self, layer: Layer) -> Dequantized:
        blocks = layer.take("weight_blocks", [np.dtype(np.uint8)], (None, None, _BLOCK // 2))
        scales = layer.take("weight_scales", [np.dtype(np.uint8)], blocks.shape[:2])
        shape = blocks.shape[0], blocks.shape[1] * _BLOCK

        def grids() -> Iterator[Grid]:
            pairs, exponents = blocks.values().reshape(shape[0], -1), scales.values()
            for rows in row_tiles(shape):
                codes = np.stack([pairs[rows] & 15, pairs[rows] >> 4], -1).reshape(-1, shape[1])
                yield Grid(codes, 4, powers_of_two(exponents[rows]), _BLOCK, levels=MXFP4)

        return layer.weight(shape, "MXFP4", grids)
