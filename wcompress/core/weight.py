"""A weight as a model holds it, the choice that is made for it, and its row in a plan or report."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from ..primitives.arrays import FLOAT_TYPES
from ..primitives.formats import Scheme
from ..primitives.layout import Layout, Shape

KEEP = "none"
PER_CHANNEL = -1

_FLOATS = (*FLOAT_TYPES, "float64")
_RUN_VALUES = 1 << 24


class Role(StrEnum):
    LINEAR = "linear"
    EMBEDDING = "embedding"
    HEAD = "head"
    CONVOLUTION = "convolution"
    ROUTER = "router"
    EXPERT = "expert"
    OTHER = "other"


OUTER_ROLES = Role.HEAD, Role.EMBEDDING  # at a model's two ends, and often its largest weights


class Operation(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True, eq=False)
class WeightInfo:
    name: str  # unique in its model
    role: Role
    shape: Shape
    axes: Shape  # those that its consumers sum over
    precision: str
    stored_bytes: int
    operations: tuple[Operation, ...]  # the weight itself, then what reads it
    obstacle: str | None = None  # why it cannot be compressed
    part: str = ""  # which model of a pipeline holds it
    auxiliary: bool = False  # its part serves a language model, and stays at 8 bits
    rounded_as: str = ""  # how it was quantized before, if the float values that it stands for can be read
    is_computed: bool = False  # reading it makes those values, which then take memory

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def reduction(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def is_compressed(self) -> bool:
        return self.precision not in _FLOATS

    @property
    def is_multiplied(self) -> bool:
        return any(operation.type == "MatMul" for operation in self.operations)

    @property
    def bits(self) -> int:
        """Of a value or a code, as it is stored now."""
        width = re.search(r"\d+", self.precision)
        return int(width[0]) if width else 8

    def layout(self, scheme: Scheme | None) -> Layout:
        return Layout.checked(self.shape, self.axes, scheme.group_size if scheme else None)

    def bytes_as(self, scheme: Scheme | None) -> int:
        return self.stored_bytes if scheme is None else scheme.stored_bytes(self.count, self.reduction)


def weight_like(shape: Sequence[int]) -> bool:
    """Whether a tensor that nothing multiplies by is still worth listing: a table, not a bias or a gain."""
    return sum(size > 1 for size in shape) >= 2 and math.prod(shape) >= 64


def with_unique_names(weights: Iterable[WeightInfo]) -> list[WeightInfo]:
    taken: set[str] = set()
    copies: dict[str, int] = {}
    named = []
    for weight in weights:
        name = weight.name
        while name in taken:
            copies[weight.name] = copies.get(weight.name, 1) + 1
            name = f"{weight.name}#{copies[weight.name]}"
        taken.add(name)
        named.append(weight if name == weight.name else replace(weight, name=name))
    return named


Schemes = Mapping[WeightInfo, Scheme]


@dataclass(frozen=True)
class Choice:
    scheme: Scheme | None  # None: the weight stays as it is
    note: str = ""  # why it does not get the mode that was asked for


@dataclass(frozen=True)
class WeightRecord:
    """One weight of a plan or report."""

    name: str
    role: str
    shape: tuple[int, ...]
    precision: str  # as it was found
    mode: str  # "none" if it stays as it is
    group_size: int  # -1 for one scale a channel
    bytes_before: int
    bytes_after: int
    note: str
    methods: tuple[str, ...] = ()  # the steps beyond min/max that were kept
    # The relative error of its output, on held-out tokens or else on white noise. A plan has none.
    error: float | None = None
    ranks: tuple[int | None, ...] = ()  # if it is decomposed: of the outputs and the inputs, None for a whole side

    @classmethod
    def of(cls, weight: WeightInfo, choice: Choice) -> "WeightRecord":
        scheme = choice.scheme
        mode, group_size = (scheme.format.name, scheme.group_size or PER_CHANNEL) if scheme else (KEEP, PER_CHANNEL)
        sizes = weight.stored_bytes, weight.bytes_as(scheme)
        return cls(
            weight.name, weight.role.value, weight.shape, weight.precision, mode, group_size, *sizes, choice.note
        )

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def was_compressed(self) -> bool:
        return self.precision not in _FLOATS

    @property
    def is_changed(self) -> bool:
        return self.mode != KEEP or bool(self.ranks)

    @property
    def outcome(self) -> str:
        steps = [f"{rank} {side}" for rank, side in zip(self.ranks, ("out", "in"), strict=False) if rank]
        steps = [f"rank {' by '.join(steps)}"] if steps else []
        if self.mode != KEEP:
            steps += [self.mode, "per channel" if self.group_size == PER_CHANNEL else f"groups of {self.group_size}"]
        return ", ".join(steps) or f"kept as {self.precision}"


def runs_of_experts(shape: Shape) -> Iterator[range]:
    """Of a stack of that shape, each so few that memory holds them as floats with ease."""
    step = max(1, _RUN_VALUES // math.prod(shape[1:]))
    return (range(start, min(start + step, shape[0])) for start in range(0, shape[0], step))
