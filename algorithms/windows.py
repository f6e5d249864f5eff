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

    def backward(self, gradient: Matrix, weight: Matrix, shape: tuple[int, ...]) -> Matrix:
        """The gradient of a convolution's input of that shape. `weight` is `[groups, outputs, inputs, *kernel]`."""
        pads = self.pads_for(shape[2:])
        counts = gradient.shape[2:]
        reach = zip(counts, self.strides, self.kernel, self.dilations, shape[2:], pads, strict=True)
        sizes = [max((n - 1) * s + (k - 1) * d + 1, size + pad[0]) for n, s, k, d, size, pad in reach]
        total = np.zeros((*shape[:2], *sizes), np.float32)
        grouped = gradient.reshape(len(gradient), *weight.shape[:2], -1)
        by_tap = np.ascontiguousarray(weight.reshape(*weight.shape[:3], -1).transpose(3, 0, 2, 1))
        for tap, matrices in zip(np.ndindex(*self.kernel), by_tap, strict=True):
            places = zip(tap, self.dilations, self.strides, counts, strict=True)
            covered = (slice(at * d, at * d + (n - 1) * s + 1, s) for at, d, s, n in places)
            total[:, :, *covered] += (matrices @ grouped).reshape(*shape[:2], *counts)
        return total[:, :, *(slice(pad[0], pad[0] + size) for pad, size in zip(pads, shape[2:], strict=True))]
