"""How a weight's values fall into groups that share a scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .errors import WcompressError, whole_number

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    shape: Shape
    axes: Shape  # the reduction axes, sorted and not negative
    group_size: int | None = None

    @classmethod
    def checked(cls, shape: Sequence[int], axes: int | Sequence[int], group_size: int | None) -> "Layout":
        shape, rank = tuple(shape), len(shape)
        named = tuple(axes) if isinstance(axes, Sequence) else (axes,)
        if not named or any(not -rank <= axis < rank for axis in named) or len({a % rank for a in named}) < len(named):
            raise WcompressError(f"axes={axes} does not name distinct axes of a weight of shape {list(shape)}.")
        size = None if group_size in (None, -1) else whole_number(group_size, "group_size")
        layout = cls(shape, tuple(sorted(axis % rank for axis in named)), size)
        if layout.reduction == 0:
            raise WcompressError(f"A weight of shape {list(shape)} has no values along axes {list(layout.axes)}.")
        if size and not layout.adjacent:
            raise WcompressError(f"group_size needs reduction axes that are neighbours, not {list(layout.axes)}.")
        if size and layout.reduction % size:
            raise WcompressError(f"group_size {size} does not divide the reduction length {layout.reduction}.")
        return layout

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def reduction(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def adjacent(self) -> bool:
        return self.axes[-1] - self.axes[0] == len(self.axes) - 1

    @property
    def grouped_shape(self) -> Shape:
        """The shape in which scales broadcast over codes."""
        return self._split(self.group_size) if self.group_size else self.shape

    @property
    def scale_shape(self) -> Shape:
        if self.group_size:
            return self._split(1)
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))

    def _split(self, last: int) -> Shape:
        groups = self.reduction // (self.group_size or self.reduction)
        return (*self.shape[: self.axes[0]], groups, last, *self.shape[self.axes[-1] + 1 :])

    @property
    def group_axes(self) -> Shape:
        """The axes of `grouped_shape` that one scale spans."""
        return (self.axes[0] + 1,) if self.group_size else self.axes

    def as_groups(self) -> tuple[Shape | None, tuple[int, int, int]]:
        """The `[outer, group, inner]` shape that backends work on, and any transposition that must come first.

        Backends need `inner` to be one or even, so that runs of 4-bit codes start on a byte.
        """
        shape, axes = self.grouped_shape, self.group_axes
        size = self.group_size or self.reduction
        inner = math.prod(shape[axes[-1] + 1 :])
        if self.adjacent and (inner == 1 or inner % 2 == 0):
            return None, (math.prod(shape[: axes[0]]), size, inner)
        order = (*(axis for axis in range(len(shape)) if axis not in axes), *axes)
        return order, (self.count // size, size, 1)
