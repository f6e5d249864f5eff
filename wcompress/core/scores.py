"""How two models did on the same items of a task, and what can be said of the difference."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..algorithms.intervals import items_to_show
from .verdict import Verdict, counted, scale_text

_LOST_SCORE = (0.005, 0.02, 0.05, 0.2)  # the upper ends of a negligible, a small, a moderate and a large loss
_TELLING = _LOST_SCORE[1]  # an interval must rule out a loss of so much, to say that there is little
FAULTS = {"loops": "loop", "unfinished": "do not stop", "invalid_json": "are not valid JSON"}


@dataclass(frozen=True)
class Score:
    task: str
    metric: str  # such as "accuracy" or "nDCG@10"
    items: int
    original: float
    compressed: float
    low: float  # of the 95% interval for the difference
    high: float
    broke: int | None = None  # items that went from right to wrong, or that got worse
    mended: int | None = None
    is_share: bool = True  # it lies between 0 and 1, and is shown in percent
    is_by_count: bool = True  # each item is right or wrong
    higher_is_better: bool = True

    @property
    def difference(self) -> float:
        return self.compressed - self.original

    @property
    def drop(self) -> float:
        """How much worse the compressed model is."""
        return -self.difference if self.higher_is_better else self.difference

    @property
    def most_drop(self) -> float:
        """That the interval allows."""
        return -self.low if self.higher_is_better else self.high

    @property
    def is_noise(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def is_telling(self) -> bool:
        return not self.is_noise or not self.is_share or self.most_drop <= _TELLING

    def items_to_show(self, margin: float) -> int:
        """About how many would narrow the interval to `margin` on either side."""
        if self.is_by_count:
            changed = (self.broke or 0) + (self.mended or 0) + 2  # few items understate how many would change
            return items_to_show(margin, changed / (self.items + 4))
        return round(self.items * ((self.high - self.low) / 2 / margin) ** 2)

    def text(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else f"{value:.4g}"

    def change(self, value: float) -> str:
        return f"{100 * value + 0:+.1f}" if self.is_share else f"{value:+.3g}"

    @property
    def with_interval(self) -> str:
        return f"{self.change(self.difference)} ({self.change(self.low)} to {self.change(self.high)})"

    @property
    def figures(self) -> str:
        return f"{self.metric} {self.text(self.compressed)} against the original's {self.text(self.original)}"

    @property
    def turnover(self) -> str | None:
        if self.broke is None:
            return None
        if self.is_by_count:
            return f"{self.broke:,} went from right to wrong, and {self.mended:,} back"
        return f"{self.broke:,} got worse, and {self.mended:,} better"

    def finding(self) -> str:
        interval = f"95% interval {self.change(self.low)} to {self.change(self.high)}"
        said = f"{self.change(self.difference)}{' points' * self.is_share} ({interval})"
        said += ", which is within the noise" * self.is_noise
        amount = f"{counted(self.items, 'item')} of {self.task}"
        return f"On {amount}, {self.metric} changes by {said}" + (f"; {self.turnover}" if self.turnover else "")

    def doubt(self) -> str | None:
        if self.is_telling:
            return None
        needed = rounded_up(max(self.items_to_show(_TELLING), self.items + 1))
        return (
            f"{self.task} is too small to tell: {self.metric} may have fallen by up to {100 * self.most_drop:.1f} "
            f"points. It takes about {needed:,} items to see a change of {100 * _TELLING:g}."
        )

    def verdict(self) -> Verdict:
        meaning = "The score is against the right answers, and what counts is by how many points it has fallen. "
        figures = f"{self.figures} on {counted(self.items, 'item')}" + ", within the noise" * self.is_noise
        drop = self.drop if self.is_share else self.drop / max(abs(self.original), 1e-12)
        verdict = Verdict.graded(figures, round(drop, 9), _LOST_SCORE, meaning + scale_text(_LOST_SCORE, ".1%"))
        if self.is_telling:
            return verdict
        return replace(verdict, grade=None, too_few="the data is too small to tell")


def rounded_up(count: int) -> int:
    """To two digits."""
    step = 10 ** max(0, len(str(count)) - 2)
    return int(-(-count // step) * step)


@dataclass(frozen=True)
class Broken:
    """An item that the original got right and the compressed model wrong, or whose reply gained a fault."""

    task: str
    item: int  # its number in the data, from 1
    prompt: str
    expected: str
    original: str
    compressed: str
    group: str | None = None  # the function or the label that is expected


def leading(scores: Sequence[Score]) -> list[Score]:
    """The first of each task, which is its main one."""
    return list({score.task: score for score in reversed(scores)}.values())[::-1]


def on_the_faults(faults: Sequence[Score]) -> Iterator[str]:
    for task in dict.fromkeys(fault.task for fault in faults):
        own = [fault for fault in faults if fault.task == task]
        counts = [
            f"{round(each.compressed * each.items):,} {FAULTS[each.metric]} ({round(each.original * each.items):,})"
            for each in own
        ]
        yield f"Of {counted(own[0].items, 'reply', 'replies')} to {task} (and the original's): {', '.join(counts)}"


def what_broke_most(broken: Sequence[Broken]) -> str | None:
    for group, count in Counter(each.group for each in broken if each.group).most_common(1):
        if count >= 3 and 3 * count > len(broken):
            return f"Of the {len(broken):,} items that broke, {count:,} expect {group}"
    return None
