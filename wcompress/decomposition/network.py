"""A layer that can be decomposed, and what every kind of model must offer for that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..algorithms.comparison import Classes
from ..algorithms.stats import Matrix
from ..algorithms.tucker import Factors
from ..algorithms.windows import Window
from ..core.target import Target
from ..core.weight import Role, WeightInfo
from ..data.dataset import Data
from ..data.media import Feeds
from ..primitives.arrays import NUMPY
from ..primitives.errors import WcompressError
from ..primitives.layout import Shape

FACTOR_NAMES = ("down", "core", "up")
GROUPED = "a grouped or depthwise convolution does not mix all of its channels"
SHARED = "several layers share it"


class UnconvertibleError(WcompressError):
    """OpenVINO cannot run the model, so it cannot be timed."""


@dataclass(frozen=True, eq=False)
class Layer:
    weight: WeightInfo
    window: Window

    @property
    def shape(self) -> Shape:
        """Outputs, taps and inputs."""
        taps, reduction = math.prod(self.window.kernel), self.weight.reduction
        return self.weight.count // reduction, taps, reduction // taps

    def weight_in(self, target: Target) -> Matrix:
        values = NUMPY.adopt(target.read(self.weight))
        values = (values.T if self.weight.axes == (0,) else values).reshape(self.shape[0], -1, self.shape[1])
        weight = np.ascontiguousarray(values.swapaxes(1, 2), np.float32)
        if not NUMPY.all_finite(weight):
            raise WcompressError(
                f"{self.weight.name} holds NaN or infinite values. Fix the checkpoint, or skip it with ignored_scope."
            )
        return weight

    def kernels(self, factors: Factors) -> Iterator[tuple[str, NDArray[Any]]]:
        """Each factor in turn, as `[outputs, inputs, *kernel]` in the weight's own precision."""
        for name, values in zip(FACTOR_NAMES, (factors.down, factors.core.swapaxes(1, 2), factors.up), strict=True):
            if values is not None:
                kernel = self.window.kernel if name == "core" else (1,) * len(self.window.kernel)
                stored = NUMPY.cast(np.array(values, order="C"), self.weight.precision)
                if not NUMPY.all_finite(stored):
                    overflow = f"The factors of {self.weight.name} overflow {self.weight.precision}"
                    raise WcompressError(f"{overflow}. Skip it with ignored_scope.")
                yield name, stored.reshape(*values.shape[:2], *kernel)


def obstacle_of(weight: WeightInfo) -> str | None:
    """Why a weight cannot be decomposed, in any kind of model."""
    if weight.is_compressed:
        return "already compressed"
    if weight.role in (Role.EMBEDDING, Role.EXPERT, Role.ROUTER):
        return f"{weight.role}s are not decomposed"
    if weight.role == Role.OTHER:
        return "no convolution or MatMul multiplies by it"
    return weight.obstacle or (None if weight.count else "it is empty")


Chosen = Mapping[Layer, Factors]


class Seen(NamedTuple):
    """A layer on one input. The fields are those of `Rows`, in the layer's own layout."""

    inputs: NDArray[Any]
    wanted: NDArray[Any]
    rectified: NDArray[Any] | None = None


class Streams(Protocol):
    """The original and the model so far, side by side. Layers are visited in order."""

    def observe(self, layer: Layer) -> tuple[int, Iterator[Seen]]:
        """How many of the inputs the layer is seen on, and each of them."""

    def replace(self, layer: Layer, factors: Factors) -> None: ...


class Network(Protocol):
    """Nothing but `apply` changes the model."""

    target: Target
    layers: list[Layer]
    left: dict[WeightInfo, str]  # why each other weight stays

    def read(self, data: Data, count: int) -> list[Feeds]: ...

    def made_up_input(self) -> Feeds | None: ...

    def made_up_inputs(self, count: int) -> tuple[str, list[Feeds]]:
        """What they are, and those to judge on where there is no dataset. A module has none."""

    def shapes(self, feeds: Feeds) -> dict[Layer, tuple[Shape, Shape]]:
        """Of the input and the output of each layer that runs, in order of execution."""

    def outputs(self, chosen: Chosen, inputs: Sequence[Feeds]) -> Iterator[list[NDArray[Any]]]:
        """Those that are floats."""

    def classes(self, feeds: Feeds, output: NDArray[Any]) -> Classes:
        """Whether the first of those holds classes."""

    def importance(self, inputs: Sequence[Feeds]) -> dict[Layer, Matrix]:
        """For each output channel, the mean squared gradient of the model's output."""

    def streams(self, layers: Sequence[Layer], inputs: Sequence[Feeds]) -> Streams: ...

    def graph(self, chosen: Chosen, feeds: Feeds) -> tuple[ov.Model, Feeds]:
        """The model as OpenVINO would run it, and the input as that takes it."""

    def applying(self, chosen: Chosen) -> AbstractContextManager[None]:
        """All of them, or none if the block fails."""
