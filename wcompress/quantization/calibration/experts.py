"""What is known of each expert's input: the tokens that were routed to it."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ...algorithms.stats import Stats
from ...primitives.matmul import Summing

_ENOUGH = 64  # tokens


class ByExpert(Sequence[Stats]):
    """Each is computed when it is asked for, since all together would take as much memory as the experts."""

    def __init__(self, experts: int, width: int, full: bool, summing: Summing) -> None:
        self._experts, self._width, self._full, self._summing = experts, width, full, summing
        self._batches: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def add(self, rows: NDArray[Any], chosen: NDArray[Any], mask: NDArray[Any] | None) -> None:
        """There is a row for each token, or for each of its choices."""
        if mask is not None and mask.size == len(chosen):
            chosen = np.where(mask.reshape(-1, 1), chosen, -1)
        self._batches.append((rows[0], chosen))

    def __len__(self) -> int:
        return self._experts

    @overload
    def __getitem__(self, place: int) -> Stats: ...
    @overload
    def __getitem__(self, place: slice) -> list[Stats]: ...
    def __getitem__(self, place: int | slice) -> Stats | list[Stats]:
        chosen = range(self._experts)[place]
        return self._stats(chosen) if isinstance(chosen, int) else list(map(self._stats, chosen))

    def _stats(self, expert: int) -> Stats:
        """One that is seldom chosen leans on the other tokens, or else on white noise if only its own reach it."""
        own = []
        for rows, chosen in self._batches:
            own.append(rows[np.flatnonzero(chosen == expert) // (chosen.size // len(rows))])
        lack, (rows, chosen) = _ENOUGH - sum(map(len, own)), self._batches[0]
        shares_its_input = len(rows) < chosen.size
        if lack > 0 and shares_its_input:
            others = np.flatnonzero(chosen[:, 0] >= 0)
            own.append(rows[others[:: max(1, len(others) // lack)][:lack]])
        stats = Stats.empty(self._width, self._full)
        if len(inputs := np.concatenate(own)):
            stats.add(inputs, summing=self._summing)
        return stats.with_noise(lack / _ENOUGH) if lack > 0 and not shares_its_input else stats
