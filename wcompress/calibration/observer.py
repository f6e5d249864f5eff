"""What the solver needs from a model that is being run on calibration data."""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from ..algorithms.stats import Matrix, Stats
from ..site import Site
from ..solution import Siblings, Stream

Observation = tuple[Siblings, list[Stats]]  # one `Stats` for each expert


class Observer(Protocol):
    @property
    def groups(self) -> Sequence[Siblings]:
        """In order of execution."""

    @property
    def has_data(self) -> bool: ...

    def stream(self) -> Stream | None: ...

    def takes_adapter(self, site: Site) -> bool: ...

    def survey(self, groups: Sequence[Siblings], full: bool, most_tokens: int | None = None) -> Iterator[Observation]:
        """The float model's statistics: per channel, or with `full` the whole Hessian."""

    def follow(self, groups: Sequence[Siblings], settled: dict[Site, Matrix]) -> Iterator[Observation]:
        """Full statistics, one group at a time, with the weights in `settled` in place of the float ones.

        After each group the caller puts its rounded weights there, as `[outputs, inputs]`.
        """


def in_blocks(groups: Sequence[Siblings], budget: int, full: bool) -> Iterator[Collection[Siblings]]:
    """Runs of groups whose weights and statistics together hold about `budget` values."""
    block: list[Siblings] = []
    size = 0
    for group in groups:
        own = sum(site.count for site in group.sites) + full * group.experts * group.sites[0].reduction ** 2
        if block and size + own > budget:
            yield block
            block, size = [], 0
        block.append(group)
        size += own
    if block:
        yield block
