"""The size of each weight's largest value. It takes a pass over the weight, so it is found once."""

import math

import numpy as np

from ...algorithms.layer import SAFE_PEAK, peak_of
from ...algorithms.trial import trial_rows
from ...core.target import Target
from ...core.weight import Role, WeightInfo, runs_of_experts
from ...primitives.operands import widened
from ...primitives.parallel import for_each, usable_cores
from ..calibration.matrices import Block, blocks_of
from ..strategy import OUTLIER

_RUN_VALUES = 1 << 20  # which stay in the cache for the second of two readings
_REACH_ROOM = 1.1  # a scale with few bits may have been rounded down


class Peaks:
    def __init__(self, target: Target) -> None:
        self._target, self._found = target, dict[WeightInfo, tuple[float, bool]]()
        self.reaches: dict[WeightInfo, float] = {}  # as min/max's check found them, which mostly saves that pass

    def of(self, weight: WeightInfo, blocks: list[Block]) -> float:
        """`blocks` are all of the weight's. Where the peak is of no concern, it may be up to about twice that."""
        if weight not in self._found:
            self._found[weight] = self._peak_of(weight, blocks)
        return self._found[weight][0]

    def has_outlier(self, weight: WeightInfo) -> bool:
        if weight not in self._found:
            found = []
            for run in (
                runs_of_experts(weight.shape) if weight.role == Role.EXPERT and len(weight.shape) == 3 else [None]
            ):
                found.append(self._peak_of(weight, blocks_of(self._target, weight, 1, run)))
                self._target.release(weight, run)
            self._found[weight] = max(found)
        return self._found[weight][1]

    def _peak_of(self, weight: WeightInfo, blocks: list[Block]) -> tuple[float, bool]:
        """And whether it is far beyond the usual values."""
        sizes = np.abs(widened(trial_rows(blocks[0].rows, 8)))
        limit = OUTLIER * float(np.median(sizes[sizes > 0])) if sizes.any() else math.inf
        if (bound := _REACH_ROOM * self.reaches.get(weight, math.inf)) < min(limit, SAFE_PEAK):
            return bound, False
        step, peaks = max(1, _RUN_VALUES // weight.reduction), list[float]()
        runs = [block.rows[at : at + step] for block in blocks for at in range(0, len(block.rows), step)]
        for_each(lambda run: peaks.append(peak_of(run)), runs, usable_cores())
        return max(peaks), max(peaks) > limit
