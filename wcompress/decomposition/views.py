"""More images from few. The original model gives their targets, so no label can go wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.media import Feeds

_MIRRORED_BELOW = 512
_ZOOMED_UP_TO = 896  # in all: as many as the usual samples make with their mirror images
_LEAST_SIDE = 0.55  # of an image, that a zoom keeps


def further_views(inputs: Sequence[Feeds]) -> list[Feeds]:
    """Each image from left to right, and then a part of each of those, enlarged."""
    batches = [item for feeds in inputs for item in feeds.items() if len(feeds) == 1 and item[1].ndim == 4]
    batches = [(name, values) for name, values in batches if 3 in (values.shape[1], values.shape[3])]
    count = sum(len(values) for _, values in batches)
    if not 0 < count < _MIRRORED_BELOW:
        return []
    mirrored = [(name, np.flip(values, _sides(values)[1]).copy()) for name, values in batches]
    room, rng = max(0, _ZOOMED_UP_TO - 2 * count) * len(batches) // count, np.random.default_rng(0)
    zoomed = [(name, _zoomed(values, rng)) for name, values in (batches + mirrored)[:room]]
    return [{name: values} for name, values in mirrored + zoomed]


def _sides(images: NDArray[Any]) -> tuple[int, int]:
    return (2, 3) if images.shape[1] == 3 else (1, 2)


def _zoomed(images: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    share, zoomed = rng.uniform(_LEAST_SIDE, 1), images
    for axis in _sides(images):
        last = images.shape[axis] - 1
        places = last * (rng.uniform(0, 1 - share) + np.linspace(0, share, last + 1))
        before, after = (zoomed.take(edge(places).astype(int), axis, mode="clip") for edge in (np.floor, np.ceil))
        beyond = (places % 1).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        zoomed = before * (1 - beyond) + after * beyond
    return np.ascontiguousarray(zoomed, images.dtype)
