"""What factors cost the model's output, on inputs that they were not fitted to."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..algorithms.comparison import Classes, Comparison, rows_of_output
from ..algorithms.stats import Matrix
from ..core.verdict import CHANGED_CLASSES, ERROR_LIMITS, LEAST_DECISIONS, Measurement
from ..data.media import Feeds
from ..primitives.errors import WcompressError
from .network import Chosen, Network

_MODERATE = 2  # the place of that grade's upper end among the limits


class Judge:
    def __init__(self, network: Network, inputs: Sequence[Feeds], source: str, is_made_up: bool = False) -> None:
        self._network, self._inputs, self._source, self._is_made_up = network, inputs, source, is_made_up

    @cached_property
    def _expected(self) -> list[list[Matrix]]:
        """It is first asked for while the model is still the original."""
        return list(self._network.outputs({}, self._inputs))

    @property
    def has_outputs(self) -> bool:
        return bool(self._expected[0])

    def measure(self, chosen: Chosen, count: int | None = None) -> Measurement:
        """The relative error is that of the output which is off by most, and the classes are the first output's."""
        if not self.has_outputs:
            raise WcompressError("The model has no float output to measure an error on. Leave out the dataset.")
        comparisons = [Comparison() for _ in self._expected[0]]
        items = 0
        for actual, expected in zip(self._network.outputs(chosen, self._inputs[:count]), self._expected, strict=False):
            items += len(np.atleast_2d(expected[0]))
            for comparison, after, before in zip(comparisons, actual, expected, strict=True):
                if not np.isfinite(before).all():
                    raise WcompressError("The model gives NaN or infinite outputs on this data.")
                # A detector may find more boxes or fewer, and that output is then simply wrong.
                is_usable = after.shape == before.shape and np.isfinite(after).all()
                comparison.add(rows_of_output(before), rows_of_output(after if is_usable else np.zeros_like(before)))
        first = self._expected[0][0]
        classes = self._network.classes(self._inputs[0], first) if first.shape[-1:] > (1,) else Classes.NO
        return Measurement(
            self._source,
            top1_agreement=comparisons[0].agreement if classes else None,
            relative_error=max(each.relative_error for each in comparisons),
            items=comparisons[0].rows if classes else items,
            is_classifier=classes == Classes.YES and len(comparisons) == 1 and not self._is_made_up,
        )


def excess(found: Measurement, max_error: float | None) -> float:
    """The loss over the most that is allowed: `max_error`, or else a moderate loss. Above 1 it is too much."""
    assert found.relative_error is not None
    by_error = found.relative_error / (max_error or ERROR_LIMITS[_MODERATE])
    if max_error is not None or found.top1_agreement is None:
        return by_error
    items, changed = found.items or 1, round(1 - found.top1_agreement, 9)
    if items < LEAST_DECISIONS:  # one change among so few says little, and none says little too
        return max(by_error, (changed - 1 / items) / CHANGED_CLASSES[_MODERATE])
    by_class = changed / CHANGED_CLASSES[_MODERATE]
    return by_class if found.is_classifier else max(by_error, by_class)
