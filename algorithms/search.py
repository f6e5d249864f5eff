"""Searches each group's scale and zero point, weighting every input by its importance.

Weights here are `[groups, group size, outputs]`, so that every sum runs down a column in one order on all backends.
"""

from dataclasses import dataclass

import numpy as np

from ..primitives.arithmetic import EPSILON, fit
from ..primitives.backends.numpy import NumpyOps
from ..primitives.engine import Engine
from ..primitives.formats import Format
from .stats import Matrix

# Multiples of the min/max scale. Clipping pays less as the levels get finer.
_SHRINKS = {4: np.linspace(1.06, 0.73, 12, dtype=np.float32), 8: np.linspace(1.02, 0.9, 7, dtype=np.float32)}
_F16_MOST = 65504.0
_F16_LEAST = 2.0**-24


@dataclass(frozen=True)
class Grid:
    """The levels of each group, as `[groups, 1, outputs]`. Every scale is an f16 value."""

    format: Format
    scale: Matrix
    zero_point: Matrix | None


def as_stored(scale: Matrix) -> Matrix:
    size = np.clip(np.abs(scale), _F16_LEAST, _F16_MOST).astype(np.float16).astype(np.float32)
    return np.copysign(size, scale)


def min_max(groups: Matrix, fmt: Format) -> Grid:
    scale, zero_point = fit(NumpyOps(), groups, fmt)
    return Grid(fmt, as_stored(scale), zero_point)


def search(engine: Engine, groups: Matrix, importance: Matrix, fmt: Format) -> Grid:
    """`importance` is `[groups, group size]`. No group ends with a larger weighted error than min/max gives it."""
    plain = min_max(groups, fmt)
    scales, zero_points = _candidates(groups, plain)
    matched, energy = engine.rounding_sums(groups, importance, fmt, scales, zero_points)
    # For fixed codes the best scale is a least-squares fit, and it takes matched^2 / energy off the error.
    stretch = np.divide(matched, energy, out=np.ones_like(energy), where=energy > 0)
    best = (matched * stretch).argmax(0)[None]
    refitted = as_stored(np.take_along_axis(scales * stretch, best, 0))
    refitted_zero = None if zero_points is None else np.take_along_axis(zero_points, best, 0)

    new_matched, new_energy = engine.rounding_sums(groups, importance, fmt, refitted, refitted_zero)
    better = (2 * new_matched - new_energy > 2 * matched[0] - energy[0])[0]
    zero_point = None
    if refitted_zero is not None and plain.zero_point is not None:
        zero_point = np.where(better, refitted_zero[0], plain.zero_point)
    return Grid(fmt, np.where(better, refitted[0], plain.scale), zero_point)


def _candidates(groups: Matrix, plain: Grid) -> tuple[Matrix, Matrix | None]:
    """Min/max first. Then each shrunken scale, with both signs or with the two zero points nearest the centre."""
    fmt = plain.format
    shrunk = plain.scale * _SHRINKS[fmt.bits].reshape(-1, 1, 1, 1)
    if plain.zero_point is None:
        # With the other sign, the largest value lies at the end that has one level fewer.
        return np.concatenate([plain.scale[None], shrunk, shrunk * np.float32(fmt.lowest / fmt.highest)]), None
    middle = (np.minimum(groups.min(1, keepdims=True), 0) + np.maximum(groups.max(1, keepdims=True), 0)) / 2
    below = np.clip(np.floor(fmt.highest / 2 - middle / np.maximum(shrunk, EPSILON)), 0, fmt.highest - 1)
    return np.concatenate([plain.scale[None], shrunk, shrunk]), np.concatenate(
        [plain.zero_point[None], below, below + 1]
    )
