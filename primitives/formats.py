"""Number formats, and schemes: a format with a group size."""

from dataclasses import dataclass
from enum import StrEnum

from .errors import WcompressError, plain_name

SCALE_BYTES = 2  # models store scales as f16


class CompressWeightsMode(StrEnum):
    """NNCF's modes. Those with no record in `FORMATS` raise an error when used."""

    INT8_SYM = "int8_sym"
    INT8_ASYM = "int8_asym"
    INT4_SYM = "int4_sym"
    INT4_ASYM = "int4_asym"
    INT3_SYM = "int3_sym"
    INT2_SYM = "int2_sym"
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
INT8_ASYM = CompressWeightsMode.INT8_ASYM
INT4_SYM = CompressWeightsMode.INT4_SYM
INT4_ASYM = CompressWeightsMode.INT4_ASYM


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    symmetric: bool
    storage: str  # OpenVINO's name for the codes' element type

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.symmetric else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @property
    def steps(self) -> int:
        """How many scale steps span a group's range, or its largest magnitude if symmetric."""
        return -self.lowest if self.symmetric else self.highest

    def packed_bytes(self, count: int) -> int:
        return (count * self.bits + 7) // 8


FORMATS = {
    fmt.name: fmt
    for fmt in (
        Format("int8_sym", 8, symmetric=True, storage="i8"),
        Format("int8_asym", 8, symmetric=False, storage="u8"),
        Format("int4_sym", 4, symmetric=True, storage="i4"),
        Format("int4_asym", 4, symmetric=False, storage="u4"),
    )
}


def format_of(mode: object, what: str = "mode") -> Format:
    """The format that a mode names: ours, NNCF's enum, or text in any letter case."""
    name = plain_name(mode)
    if name in FORMATS:
        return FORMATS[name]
    problem = f"{name} is not supported yet" if name in list(CompressWeightsMode) else f"cannot be {mode!r}"
    raise WcompressError(f"{what} {problem}. Valid values: {', '.join(FORMATS)}.")


@dataclass(frozen=True)
class Scheme:
    format: Format
    group_size: int | None = None  # None: one scale for each channel

    def stored_bytes(self, count: int, reduction: int) -> int:
        """Codes, scales and zero points of `count` values, reduced over runs of `reduction`."""
        groups = count // (self.group_size or reduction)
        zero_points = 0 if self.format.symmetric else self.format.packed_bytes(groups)
        return self.format.packed_bytes(count) + groups * SCALE_BYTES + zero_points

    def __str__(self) -> str:
        return f"{self.format.name}, " + (f"groups of {self.group_size}" if self.group_size else "per channel")
