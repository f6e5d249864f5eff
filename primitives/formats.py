"""Number formats, and schemes: a format with a group size. A new format is one record in `FORMATS`."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np

from .errors import WcompressError, plain_name

# The NumPy type behind each of OpenVINO's names that scales and codebooks are stored as.
STORED_TYPES: dict[str, np.dtype[Any]] = {
    "f16": np.dtype(np.float16),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "i8": np.dtype(np.int8),
}


class CompressWeightsMode(StrEnum):
    """The number formats that a weight can be stored in: NNCF's modes, `INT3_ASYM` and `INT2_ASYM`.

    Wherever a mode is taken, its name as text will do, as in "int4_asym".
    """

    INT8_SYM = "int8_sym"
    INT8_ASYM = "int8_asym"
    INT4_SYM = "int4_sym"
    INT4_ASYM = "int4_asym"
    INT3_SYM = "int3_sym"
    INT3_ASYM = "int3_asym"
    INT2_SYM = "int2_sym"
    INT2_ASYM = "int2_asym"
    NF4 = "nf4"
    CB4 = "cb4"
    MXFP4 = "mxfp4"
    MXFP8_E4M3 = "mxfp8_e4m3"
    FP8_E4M3 = "fp8_e4m3"
    FP4 = "fp4"
    NVFP4 = "nvfp4"
    CODEBOOK = "codebook"
    ADAPTIVE_CODEBOOK = "adaptive_codebook"


INT8_SYM = CompressWeightsMode.INT8_SYM
"""Signed 8-bit integers, with a scale for each channel by default."""
INT8_ASYM = CompressWeightsMode.INT8_ASYM
"""Unsigned 8-bit integers, with a scale and a zero point for each channel by default. This is the default mode."""
INT4_SYM = CompressWeightsMode.INT4_SYM
"""Signed 4-bit integers, with a scale for each group. This is the default mode for an NPU."""
INT4_ASYM = CompressWeightsMode.INT4_ASYM
"""Unsigned 4-bit integers, with a scale and a zero point for each group."""

Table = tuple[float, ...]


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    symmetric: bool  # it has no zero points
    storage: str  # OpenVINO's name for the codes' element type
    # Beside min/max's scale, the search tries so many, at most 15, from the first multiple of it to the second.
    stretches: tuple[float, float, int] = field(default=(1.04, 0.78, 15), repr=False)
    table: Table | None = field(default=None, repr=False)  # what each code stands for, unless that is itself
    table_type: str | None = None  # if the model stores the table, as a codebook
    learned: bool = False  # each weight gets a table of its own
    scale_type: str = "f16"
    group_size: int | None = None  # if a standard fixes it
    backup: str | None = None  # for the weights that do not get this format, if that is not int8
    split_planes: bool = False  # the codes' top bits lie apart from the others, and not in one stream of bits

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.symmetric and self.table is None else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @property
    def steps(self) -> float:
        """How many scale steps span a group's range, or its largest magnitude if symmetric."""
        if self.table is not None:
            return max(max(self.table), -min(self.table))
        return -self.lowest if self.symmetric else self.highest

    @property
    def offset(self) -> int:
        """Added to signed codes for which OpenVINO has only an unsigned type."""
        return -self.lowest if self.storage.startswith("u") else 0

    @property
    def is_int8(self) -> bool:
        return self.bits == 8 and self.table is None

    def packed_bytes(self, count: int) -> int:
        return -(-count // 8) * self.bits if self.split_planes else -(-count * self.bits // 8)


def _every_value(dtype: type, bits: int) -> Table:
    """Codes that stand for NaN are never chosen, since an earlier code stands for zero too."""
    return tuple(np.nan_to_num(np.arange(1 << bits, dtype=np.uint8).view(dtype).astype(np.float32)).tolist())


_E2M1 = _every_value(ml_dtypes.float4_e2m1fn, 4)
_E4M3 = _every_value(ml_dtypes.float8_e4m3fn, 8)
# The quantiles of QLoRA (Dettmers et al.), and the 16 values of NNCF's fixed codebook.
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_CB4 = (-3.5, -2.5, -1.875, -1.375, -1.0, -0.625, -0.3125, 0.0, 0.28125, 0.5625, 0.875, 1.125, 1.5, 2.0, 2.5, 3.5)

# Clipping pays more as the levels get fewer. Floats are densest near zero, so they gain by larger scales too.
_INT8, _INT3, _INT2 = (1.02, 0.9, 15), (1.06, 0.55, 15), (1.04, 0.38, 15)
_CODEBOOK, _FP4, _FP8, _POWERS = (1.14, 0.75, 15), (1.6, 0.8, 15), (1.7, 1.05, 6), (2.0, 0.5, 3)

FORMATS = {
    fmt.name: fmt
    for fmt in (
        Format("int8_sym", 8, True, "i8", _INT8),
        Format("int8_asym", 8, False, "u8", _INT8),
        Format("int4_sym", 4, True, "i4"),
        Format("int4_asym", 4, False, "u4"),
        Format("int3_sym", 3, True, "u3", _INT3, split_planes=True),
        Format("int3_asym", 3, False, "u3", _INT3, split_planes=True),
        Format("int2_sym", 2, True, "u2", _INT2),
        Format("int2_asym", 2, False, "u2", _INT2),
        Format("nf4", 4, True, "nf4", _CODEBOOK, _NF4),
        Format("fp4", 4, True, "f4e2m1", _FP4, _E2M1, backup="fp8_e4m3"),
        Format("mxfp4", 4, True, "f4e2m1", _POWERS, _E2M1, scale_type="f8e8m0", group_size=32, backup="mxfp8_e4m3"),
        Format("nvfp4", 4, True, "f4e2m1", _FP4, _E2M1, scale_type="f8e4m3", group_size=16),
        Format("fp8_e4m3", 8, True, "f8e4m3", _FP8, _E4M3, backup="fp8_e4m3"),
        Format(
            "mxfp8_e4m3", 8, True, "f8e4m3", _POWERS, _E4M3, scale_type="f8e8m0", group_size=32, backup="mxfp8_e4m3"
        ),
        Format("cb4", 4, True, "u4", _CODEBOOK, _CB4, table_type="f8e4m3"),
        Format("codebook", 4, True, "u4", _CODEBOOK, (), table_type="f16"),  # the caller gives the table
        Format("adaptive_codebook", 4, True, "u4", _CODEBOOK, _CB4, table_type="f8e4m3", learned=True),
    )
}


def format_of(mode: object, what: str = "mode") -> Format:
    """The format that a mode names: ours, NNCF's enum, or text in any letter case."""
    if (name := plain_name(mode)) not in FORMATS:
        raise WcompressError(f"{what} cannot be {mode!r}. Valid values: {', '.join(FORMATS)}.")
    return FORMATS[name]


@dataclass(frozen=True)
class Scheme:
    format: Format
    group_size: int | None = None  # None: one scale for each channel

    def stored_bytes(self, count: int, reduction: int) -> int:
        """Codes, scales, zero points and any codebook, for `count` values that are reduced over runs of `reduction`."""
        fmt, groups = self.format, count // (self.group_size or reduction)
        scales = groups * STORED_TYPES[fmt.scale_type].itemsize + 4 * (fmt.scale_type == "f8e4m3")  # and their unit
        zero_points = 0 if fmt.symmetric else fmt.packed_bytes(groups)
        table = len(fmt.table or ()) * STORED_TYPES[fmt.table_type].itemsize if fmt.table_type else 0
        return fmt.packed_bytes(count) + scales + zero_points + table

    def __str__(self) -> str:
        return f"{self.format.name}, " + (f"groups of {self.group_size}" if self.group_size else "per channel")
