"""What factors cost the model's output, on inputs that they were not fitted to."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..algorithms.distance import Classes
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
        sums, items, same = np.zeros((len(self._expected[0]), 2)), 0, list[bool]()
        classes = self._network.classes(self._inputs[0], self._expected[0][0])
        for actual, expected in zip(self._network.outputs(chosen, self._inputs[:count]), self._expected, strict=False):
            for total, after, before in zip(sums, actual, expected, strict=True):
                if not np.isfinite(before).all():
                    raise WcompressError("The model gives NaN or infinite outputs on this data.")
                # A detector may find more boxes or fewer, and that output is then simply wrong.
                missed = after - before if after.shape == before.shape and np.isfinite(after).all() else before
                total += np.square(missed, dtype=float).sum(), np.square(before, dtype=float).sum()
            items += len(np.atleast_2d(expected[0]))
            if classes and actual[0].shape == expected[0].shape and expected[0].shape[-1:] > (1,):
                same += np.ravel(actual[0].argmax(-1) == expected[0].argmax(-1)).tolist()
        return Measurement(
            self._source,
            top1_agreement=float(np.mean(same)) if same else None,
            relative_error=float(np.sqrt(sums[:, 0] / np.where(sums[:, 1], sums[:, 1], 1)).max()),
            items=len(same) or items,
            is_classifier=bool(same) and classes == Classes.YES and len(sums) == 1 and not self._is_made_up,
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
