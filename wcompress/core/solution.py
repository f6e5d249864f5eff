"""Everything that is to be put into a model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..algorithms.activation_grid import ActivationGrid
from ..algorithms.low_rank import Adapter
from ..algorithms.stats import Matrix
from ..primitives.formats import Format
from ..primitives.quantized import Quantized
from ..system.slots import Slots
from .weight import WeightInfo, runs_of_experts

STATIC = "static"  # among the methods of a weight whose input is in 8 bits too
CODES, SCALE, ZERO_POINT = "codes", "scale", "zero_point"


@dataclass(frozen=True)
class SharedInput:
    """Weights that multiply the same input, and so share its statistics and its balancing factors."""

    weights: tuple[WeightInfo, ...]
    rescalable: bool  # their columns may be scaled, since every reader can make up for it
    foldable: bool = False  # the factors can go into what produces the input, at no cost
    experts: int = 1  # how many equal slices of the rows each have an input of their own

    def runs(self, *, with_hessians: bool) -> Iterator[range]:
        """The experts that are solved at one time."""
        width = self.weights[0].reduction
        height = sum(weight.count for weight in self.weights) // self.experts // width
        return runs_of_experts((self.experts, height + width * with_hessians, width))


@dataclass(frozen=True, eq=False)
class ResidualStream:
    """A run of residual blocks that may be rotated."""

    readers: dict[SharedInput, Matrix]  # each with the gain of the norm before it
    writers: tuple[SharedInput, ...]
    width: int


class WeightStore(Protocol):
    """Keeps solved weights out of memory."""

    @property
    def bins(self) -> Mapping[str, Slots]:
        """For each part, the file that is the start of its .bin."""

    def put(self, weight: WeightInfo, quantized: Quantized) -> Quantized:
        """The same weight, as it is now stored."""

    def get(self, weight: WeightInfo, fmt: Format) -> Quantized: ...

    def stored(self, weight: WeightInfo, name: str, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Puts one of the weight's constants in its place in the .bin."""

    def release(self) -> None:
        """Gives back the memory that reading took."""

    def discard(self) -> None: ...


@dataclass(frozen=True)
class IntegerInput:
    """Weights whose shared input is rounded to 8 bits as the model runs, so that they multiply in integers."""

    grid: ActivationGrid
    biases: dict[WeightInfo, Matrix]  # to add to each weight's output
    outputs: dict[WeightInfo, tuple[Matrix, Matrix]]  # the range of each that is rounded too, before its bias


@dataclass
class Solution:
    weights: dict[WeightInfo, Quantized] = field(default_factory=dict)
    factors: dict[SharedInput, Matrix] = field(default_factory=dict)  # their columns were multiplied by these
    adapters: dict[WeightInfo, Adapter] = field(default_factory=dict)
    rotations: dict[ResidualStream, Matrix] = field(default_factory=dict)
    integer_inputs: list[IntegerInput] = field(default_factory=list)
    methods: dict[WeightInfo, tuple[str, ...]] = field(default_factory=dict)  # the steps beyond min/max that were kept
    errors: dict[WeightInfo, float] = field(default_factory=dict)  # as `WeightRecord.error`
    verbatim: set[WeightInfo] = field(default_factory=set)  # they have the source's codes, which nothing may rescale
    store: WeightStore | None = None  # holds the weights, if they are not in memory
    alike_blocks: bool = False  # every block is to get the same nodes, whether it was balanced or not
    dq_group_size: int | None = None  # for the runtime's dynamic quantization of activations

    @property
    def in_integers(self) -> set[WeightInfo]:
        return {weight for each in self.integer_inputs for weight in each.biases}

    def add(self, weight: WeightInfo, quantized: Quantized, error: float) -> None:
        self.weights[weight] = self.store.put(weight, quantized) if self.store else quantized
        self.errors[weight] = error

    def discard(self) -> None:
        if self.store is not None:
            self.store.discard()
