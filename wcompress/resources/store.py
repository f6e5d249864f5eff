"""Solved weights on disk. Each part's file is the start of its .bin, so the output is written once."""

import math
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.solution import CODES, SCALE, ZERO_POINT
from ..core.weight import Schemes, WeightInfo
from ..primitives.formats import STORED_TYPES, Format, Scheme
from ..primitives.quantized import Quantized
from ..system.digest import digest
from ..system.pinned import finish_removals, remove
from ..system.slots import Slots


def _groups(weight: WeightInfo, scheme: Scheme) -> int:
    return math.prod(weight.layout(scheme).scale_shape)


def _stored_sizes(weight: WeightInfo, scheme: Scheme) -> Iterator[tuple[Hashable, int]]:
    fmt, groups = scheme.format, _groups(weight, scheme)
    yield (weight, CODES), fmt.packed_bytes(weight.count)
    yield (weight, SCALE), groups * STORED_TYPES[fmt.scale_type].itemsize
    if not fmt.symmetric:
        yield (weight, ZERO_POINT), fmt.packed_bytes(groups)


def _exact_sizes(schemes: Schemes) -> dict[Hashable, int]:
    """Scales and zero points as `Quantized` holds them. The scales come first, and so are aligned."""
    scales: dict[Hashable, int] = {(weight, SCALE): 4 * _groups(weight, scheme) for weight, scheme in schemes.items()}
    asymmetric = ((weight, scheme) for weight, scheme in schemes.items() if not scheme.format.symmetric)
    return scales | {(weight, ZERO_POINT): _groups(weight, scheme) for weight, scheme in asymmetric}


def store_bytes(schemes: Schemes) -> int:
    return sum(weight.bytes_as(scheme) for weight, scheme in schemes.items()) + sum(_exact_sizes(schemes).values())


def store_name(schemes: Schemes) -> str:
    return digest(f"{weight.name} {weight.shape} {weight.axes} {scheme}".encode() for weight, scheme in schemes.items())


class DiskWeightStore:
    def __init__(self, folder: Path, schemes: Schemes) -> None:
        finish_removals()  # of the stores that were discarded before
        folder.mkdir(exist_ok=True)
        self.folder, self._schemes = folder, schemes
        sizes: dict[str, dict[Hashable, int]] = {}
        for weight, scheme in schemes.items():
            sizes.setdefault(weight.part, {}).update(_stored_sizes(weight, scheme))
        self.bins = {part: Slots(folder / f"{index}.bin", sizes[part]) for index, part in enumerate(sizes)}
        self._exact = Slots(folder / "scales", _exact_sizes(schemes))

    def put(self, weight: WeightInfo, quantized: Quantized) -> Quantized:
        """The same weight, mapped from disk."""
        self.bins[weight.part].put((weight, CODES), quantized.codes)
        self._exact.put((weight, SCALE), quantized.scale)
        if quantized.zero_point is not None:
            self._exact.put((weight, ZERO_POINT), quantized.zero_point)
        return self.get(weight, quantized.format)

    def get(self, weight: WeightInfo, fmt: Format) -> Quantized:
        layout = weight.layout(self._schemes[weight])
        scale = self._exact[weight, SCALE].view(np.float32).reshape(layout.scale_shape)
        zero_point = None if fmt.symmetric else self._exact[weight, ZERO_POINT].reshape(layout.scale_shape)
        return Quantized(self.bins[weight.part][weight, CODES], scale, zero_point, fmt, layout)

    def stored(self, weight: WeightInfo, name: str, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Puts one of the weight's constants in its place in the .bin."""
        return self.bins[weight.part].put((weight, name), values)

    def release(self) -> None:
        for slots in (*self.bins.values(), self._exact):
            slots.release()

    def discard(self) -> None:
        remove(self.folder)
