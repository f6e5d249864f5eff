"""How a convolution slides over its input. A MatMul is one with no spatial axes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stats import Matrix


@dataclass(frozen=True)
class Window:
    kernel: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[tuple[int, int], ...] = ()
    auto_pad: str = "explicit"  # or same_upper or same_lower, which follow the input's size
    fill: Any = "constant"  # a mode of numpy.pad

    def pads_for(self, sizes: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
        if self.auto_pad == "explicit":
            return self.pads
        totals = (
            max(0, (size - 1) // stride * stride + (length - 1) * dilation + 1 - size)
            for size, length, stride, dilation in zip(sizes, self.kernel, self.strides, self.dilations, strict=True)
        )
        lower = self.auto_pad == "same_lower"
        return tuple(((total + lower) // 2, total - (total + lower) // 2) for total in totals)

    def positions(self, shape: tuple[int, ...]) -> int:
        """The rows of the output, for an input of that shape."""
        if not self.kernel:
            return math.prod(shape[:-1])
        axes = zip(shape[2:], self.pads_for(shape[2:]), self.kernel, self.strides, self.dilations, strict=True)
        sizes = ((size + sum(pad) - (length - 1) * gap - 1) // stride + 1 for size, pad, length, stride, gap in axes)
        return shape[0] * math.prod(sizes)

    def rows(self, values: NDArray[Any]) -> Matrix:
        """A layer's input or output as `[positions, channels]`."""
        values = np.moveaxis(values, 1, -1) if self.kernel else values
        return values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False)

    def patches(self, values: NDArray[Any], positions: NDArray[np.intp]) -> Matrix:
        """What the kernel covers at these rows of the output, as `[positions, taps, channels]`."""
        if not self.kernel:
            return self.rows(values)[positions, None]
        pads = self.pads_for(values.shape[2:])
        padded = np.pad(np.moveaxis(values, 1, -1), [(0, 0), *pads, (0, 0)], self.fill)
        index = np.arange(math.prod(padded.shape[:-1])).reshape(padded.shape[:-1])
        spans = [(length - 1) * dilation + 1 for length, dilation in zip(self.kernel, self.dilations, strict=True)]
        covered = np.lib.stride_tricks.sliding_window_view(index, (1, *spans))
        covered = covered[tuple(slice(None, None, step) for step in (1, *self.strides, 1, *self.dilations))]
        taps = covered.reshape(-1, math.prod(self.kernel))[positions]
        return np.asarray(padded.reshape(-1, padded.shape[-1])[taps], np.float32)
