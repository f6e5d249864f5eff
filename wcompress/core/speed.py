"""How much faster one model is than another, and whether that can be quoted."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ..algorithms.intervals import of_the_median

# Two copies of one model differ by up to this, for where each lies in memory. No number of turns evens that out.
_BETWEEN_COPIES = 1.04


@dataclass(frozen=True)
class Speedup:
    ratio: float  # the median over the turns
    low: float  # of its 95% interval
    high: float
    turns: int

    @classmethod
    def of(cls, before: Sequence[float], after: Sequence[float]) -> "Speedup | None":
        """From both models' times in each turn. None if the turns are too few."""
        ratios = [old / max(new, 1e-9) for old, new in zip(before, after, strict=True)]
        if (interval := of_the_median(ratios)) is None:
            return None
        return cls(statistics.median(ratios), interval[0] / _BETWEEN_COPIES, interval[1] * _BETWEEN_COPIES, len(ratios))

    @property
    def is_noise(self) -> bool:
        return self.low <= 1 <= self.high

    @property
    def shown(self) -> float:
        """The ratio, or 1 where the turns show no difference."""
        return 1.0 if self.is_noise else self.ratio

    @property
    def interval(self) -> str:
        return f"{self.low:.2f} to {self.high:.2f}"

    def __str__(self) -> str:
        return f"{'within the noise' if self.is_noise else f'{self.ratio:.2f}x as fast'} ({self.interval})"
