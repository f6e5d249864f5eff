"""The 8-bit grid of a layer's input. Each channel has a step of its own, which the layer's weights make up for.

That is the balancing of SmoothQuant (Xiao et al.), with the shift of Outlier Suppression+ (Wei et al.). Its strength
and the range are those that leave the least error in the output, on other items than the range was taken from.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product, starmap
from typing import NamedTuple

import numpy as np

from .grid import transposed
from .stats import Matrix

_STRENGTHS = (0.25, 0.45, 0.6, 0.75, 0.9)
_FLOORS = (0.0, 0.9, 1.0)
_TAIL = 6  # values at each end of a channel
_FIRST_TOKENS = 0.3  # what they count for beside all the tokens: a model may read its answer from the first alone
_MOST_SKEW = 0.95
_REACHES = (2.0, 1.5, 1.2, 1.0, 0.8)  # times the largest value that was seen
_LEAST_REACH = 0.1  # of the median channel's: one that was silent in calibration need not be silent in use
_WEIGHT_LEVELS = 100  # on either side, which is about what the limit on pairs leaves of 127
_WIDEST = 256.0  # no step is further than this from the typical one, so that the factors stay within f16


@dataclass(frozen=True)
class ActivationGrid:
    """A value is `step * (code + centre)`, with codes from `lowest` to 255 more."""

    step: Matrix
    centre: Matrix  # whole numbers, so that zero lies on the grid
    lowest: int  # 0, or -128

    @property
    def unit(self) -> float:
        """The one step of the tensor that the layer gets."""
        return float(np.exp(np.log(self.step).mean()))

    @property
    def factors(self) -> Matrix:
        """What each channel is divided by, and its weights are multiplied by."""
        return self.step / np.float32(self.unit)

    def codes(self, values: Matrix) -> Matrix:
        """For channels on the last axis."""
        codes = values / self.step
        codes -= self.centre
        return np.asarray(np.clip(np.rint(codes, out=codes), self.lowest, self.lowest + 255, out=codes))


class Seen(NamedTuple):
    """Of an input, on some of the items."""

    lows: Matrix  # `[batches, channels]`
    highs: Matrix
    rows: Matrix  # a sample, as `[positions, channels]`
    firsts: Matrix  # the rows that begin a sequence
    positions: int  # in all


class Readers(NamedTuple):
    """Of the weights that read an input."""

    gain: Matrix  # for each channel, the sum of its weights' squares
    rows: Sequence[Matrix]  # a sample of each weight's magnitudes, as `[rows, channels]`
    row_weights: Sequence[float]  # how many rows each of those stands for, times the taps of its kernel


class Choice(NamedTuple):
    grid: ActivationGrid
    by_channel: Matrix  # the mean squared error of each
    with_weights: float  # the whole error of the output, over that of the grid alone


class _Shape(NamedTuple):
    """How the channels' ranges follow what was seen of them."""

    strength: float
    floor: float  # the quantile of the channels' reaches that none is taken to be below


def fitted_grid(
    halves: Sequence[Seen], readers: Readers, *, shifts: bool, balances: bool, searches: bool, weights_left: float
) -> Choice:
    """A layer that pads its input takes no shift. `weights_left` is the share of their error that GPTQ leaves."""
    lowest = 0 if min(each.lows.min() for each in halves) >= 0 and not shifts else -128
    levels, rows = 255 if lowest == 0 else 127, halves[-1].rows
    variance, moving = rows.var(0), np.count_nonzero(rows, axis=0) / len(rows)
    gain = np.maximum(readers.gain, 1e-4 * readers.gain.mean() + 1e-30)
    skew = _skew(halves) if shifts and balances else None
    # Each half is judged within the range of the other, as new items will be.
    whole, spans = _Span.of(halves, skew), [_Span.of([each], skew) for each in halves]
    tails = list(map(_Tails.of, halves[::-1]))

    def limits(span: _Span, shape: _Shape) -> Matrix:
        reach = np.maximum(span.reach, np.quantile(span.reach, shape.floor))
        even = reach**shape.strength / gain ** ((1 - shape.strength) * balances / 2)
        even = np.clip(even / np.exp(np.log(even).mean()), 1 / _WIDEST, _WIDEST)
        return np.asarray(even * (reach / even).max(), np.float32)

    def candidates(shape: _Shape) -> Iterator[tuple[float, Choice]]:
        ends, tried = limits(whole, shape), [limits(span, shape) for span in spans]
        of_weights = weights_left * _weights_error(readers, ends, variance)
        for times in _REACHES if searches and halves[1:] else (1.0,):
            step = times * ends / np.float32(levels)
            each_half = zip(tails, spans, tried, strict=True)
            clipped = np.mean([own.beyond(span.middle(times * end), times * end) for own, span, end in each_half], 0)
            by_channel = (moving * np.square(step) / 12 + clipped).astype(np.float32)
            of_inputs = max(float(by_channel @ readers.gain), 1e-30)
            grid = ActivationGrid(step, np.rint(whole.middle(times * ends) / step), lowest)
            yield of_inputs + of_weights, Choice(grid, by_channel, 1 + of_weights / of_inputs)

    shapes = starmap(_Shape, product(_STRENGTHS, _FLOORS)) if balances else [_Shape(0, 0)]
    return min((each for shape in shapes for each in candidates(shape)), key=lambda each: each[0])[1]


def _skew(halves: Sequence[Seen]) -> float:
    """Towards the end that differs more between the halves: 1 if only the upper does, as after a GELU."""
    below = float(np.linalg.norm(halves[0].lows.min(0) - halves[-1].lows.min(0)))
    above = float(np.linalg.norm(halves[0].highs.max(0) - halves[-1].highs.max(0)))
    return _MOST_SKEW * (above - below) / max(above + below, 1e-30)


class _Span(NamedTuple):
    """What was seen of each channel. With no `skew`, its range lies around zero."""

    seen_middle: Matrix
    reach: Matrix  # from there
    skew: float

    @classmethod
    def of(cls, seen: Sequence[Seen], skew: float | None) -> "_Span":
        low, high = np.min([each.lows.min(0) for each in seen], 0), np.max([each.highs.max(0) for each in seen], 0)
        middle = np.zeros_like(low) if skew is None else (low + high) / 2
        reach = np.maximum(high - middle, middle - low)
        typical = np.median(reach[reach > 0]) if reach.any() else max(1.0, float(np.abs(middle).max()))
        return cls(middle, np.maximum(reach, np.float32(_LEAST_REACH * typical)), skew or 0)

    def middle(self, reach: Matrix) -> Matrix:
        """Of a wider or narrower range."""
        return np.asarray(self.seen_middle + np.float32(self.skew) * (reach - self.reach))


class _Tails(NamedTuple):
    """Each channel's furthest values, and what each counts for."""

    values: list[Matrix]
    shares: tuple[float, float, float]

    @classmethod
    def of(cls, seen: Seen) -> "_Tails":
        def ends(rows: Matrix) -> Matrix:
            ordered = np.sort(transposed(rows))
            return rows if len(rows) <= 2 * _TAIL else np.concatenate([ordered[:, :_TAIL].T, ordered[:, -_TAIL:].T])

        values = [ends(each) for each in (seen.rows, np.concatenate([seen.lows, seen.highs]), seen.firsts)]
        return cls(values, (1 / len(seen.rows), 1 / seen.positions, _FIRST_TOKENS / max(len(seen.firsts), 1)))

    def beyond(self, middle: Matrix, reach: Matrix) -> Matrix:
        """The mean squared error of clipping to that range. A sample may miss the few huge values that matter."""
        sampled, extremes, firsts = (
            share * np.square(np.maximum(np.abs(each - middle) - reach, 0)).sum(0)
            for each, share in zip(self.values, self.shares, strict=True)
        )
        return np.asarray(np.maximum(sampled, extremes) + firsts)


def _weights_error(readers: Readers, factors: Matrix, variance: Matrix) -> float:
    """That min/max rounding of the balanced weights leaves in the output. Their error's mean goes into the bias."""
    steps = sum(
        count * float(np.square((rows * factors).max(1) / _WEIGHT_LEVELS, dtype=float).sum())
        for rows, count in zip(readers.rows, readers.row_weights, strict=True)
    )
    return steps / 12 * float((variance / np.square(factors, dtype=float)).sum())
