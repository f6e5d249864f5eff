"""What each kind of device runs well. docs/devices.md gives the sources."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..primitives.errors import one_of
from ..primitives.formats import Format, Scheme
from .weight import PER_CHANNEL, Role, WeightInfo

_INTEGERS = ("u8", "i8", "u4", "i4")


@dataclass(frozen=True)
class Hardware:
    name: str
    multiplies: tuple[str, ...]  # the code types that its MatMul reads as they are stored
    default_mode: str = "int8_asym"
    symmetric_only: bool = False
    powers_of_two_only: bool = False  # of group sizes
    group_multiple: int = 32
    group_sizes: tuple[int, ...] = (128, 64, 32)  # in order of preference
    candidate_sizes: tuple[int, ...] = (32, 64, 128, 256)  # those that bit allocation chooses from
    has_guide: bool = False  # it names no group sizes but those
    ungrouped: tuple[str, ...] = ()  # formats that it takes per channel only
    most_grouped_values: float = math.inf  # a larger model is to be per channel
    repeats_blocks: bool = False  # it compiles blocks that are alike only once
    quantizes_routers: bool = True  # the NPU's compiler fails on one in integers
    several: tuple["Hardware", ...] = ()  # if the model is to suit them all

    @property
    def devices(self) -> tuple["Hardware", ...]:
        return self.several or (self,)

    def for_model_of(self, values: int) -> "Hardware":
        if self.several:
            return _suiting_all([each.for_model_of(values) for each in self.several])
        return (
            replace(self, group_sizes=(PER_CHANNEL,), candidate_sizes=()) if values > self.most_grouped_values else self
        )

    def sizes_for(self, fmt: Format) -> tuple[int, ...]:
        """The group sizes to try, in order."""
        return (
            (fmt.group_size,) if fmt.group_size else (PER_CHANNEL,) if fmt.name in self.ungrouped else self.group_sizes
        )

    def keeps(self, fmt: Format, role: Role) -> bool:
        """Whether such a weight stays compressed in memory. The runtimes whose u3 has split planes expand it."""
        types = _INTEGERS if role == Role.EMBEDDING else self.multiplies
        return not (fmt.table_type or fmt.split_planes) and fmt.storage in types

    def miscomputes(self, scheme: Scheme, weight: WeightInfo) -> bool:
        """Which of these sizes go wrong depends on the processor, so no check on one machine can allow any."""
        size = scheme.group_size
        is_grouped = size is not None and size < weight.reduction and size % self.group_multiple == 0
        return self.powers_of_two_only and is_grouped and (size or 1).bit_count() > 1

    def objection(self, scheme: Scheme, role: Role) -> str | None:
        if self.several:
            return " ".join(filter(None, (each.objection(scheme, role) for each in self.several))) or None
        device, fmt, size = f"The {self.name.upper()}", scheme.format, scheme.group_size
        if self.symmetric_only and not fmt.symmetric:
            return f"{device} cannot run {fmt.name}. Use a symmetric mode."
        if not self.keeps(fmt, role):
            what = "embeddings" if self.keeps(fmt, Role.LINEAR) else "weights"
            return f"{device} expands {fmt.name} {what} to float as it loads them, so they save disk and not memory."
        if size is None:
            return None
        if fmt.name in self.ungrouped:
            return f"{device} runs {fmt.name} only per channel. Use a group size of -1."
        if size % self.group_multiple:
            return (
                f"{device} has no fast kernel for groups of {size}, and may refuse them "
                f"or expand them to float. Use a multiple of {self.group_multiple}."
            )
        if self.has_guide and size not in self.candidate_sizes:
            advised = " or ".join(map(str, (*self.candidate_sizes, PER_CHANNEL)))
            return f"{device} guide asks for a group size of {advised} for this model, not {size}. It may run slower."
        return None


def dq_group_size_for(schemes: Iterable[Scheme], wanted: int | None) -> int | None:
    """A CPU that computes in bf16 has no kernel for u2 with zero points on dynamically quantized activations."""
    return 0 if any(scheme.format.bits == 2 and not scheme.format.symmetric for scheme in schemes) else wanted


CPU = Hardware(
    "cpu",
    (*_INTEGERS, "u2", "u3", "nf4", "f4e2m1"),
    group_multiple=16,
    group_sizes=(128, 64, 32, 16),
    powers_of_two_only=True,
)
GPU = Hardware("gpu", _INTEGERS)  # only those with matrix units may keep fp8
NPU = Hardware(
    "npu",
    (*_INTEGERS, "nf4"),
    "int4_sym",
    symmetric_only=True,
    candidate_sizes=(128,),
    has_guide=True,
    ungrouped=("nf4",),
    most_grouped_values=5e9,
    repeats_blocks=True,
    quantizes_routers=False,
)
HARDWARE = {hardware.name: hardware for hardware in (CPU, GPU, NPU)}


def hardware_for(devices: str | Iterable[str] | None) -> Hardware:
    """For one name, or for several in a list or with commas between them."""
    if devices is None:
        return CPU
    text = ",".join(map(str, devices)) if isinstance(devices, list | tuple | set) else str(devices)
    names = {one_of(name, HARDWARE, "`for_device`") for name in re.findall(r"[^\s,;]+", text) or [text]}
    chosen = [each for name, each in HARDWARE.items() if name in names]
    return _suiting_all(chosen) if chosen[1:] else chosen[0]


def _suiting_all(devices: Sequence[Hardware]) -> Hardware:
    """The last is the strictest, so it gives the defaults."""
    return replace(
        devices[-1],
        name=",".join(each.name for each in devices),
        multiplies=tuple(kind for kind in devices[0].multiplies if all(kind in each.multiplies for each in devices)),
        powers_of_two_only=any(each.powers_of_two_only for each in devices),
        several=tuple(devices),
    )
