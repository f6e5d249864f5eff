"""How one model did on each item of a task, and what two such sheets show together."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...algorithms.intervals import by_resampling, of_paired_shares
from ...core.scores import Broken, Score
from ...primitives.errors import WcompressError

_MOST_BROKEN, _MOST_CHARACTERS = 200, 4000  # that are kept to be shown
_LEAST_CHANGE = 1e-9


@dataclass(frozen=True)
class Metric:
    name: str
    values: NDArray[Any]  # a row for each item
    total: Callable[[NDArray[Any]], float] | None = None  # of some of those rows; by default, their mean
    is_share: bool = True
    higher_is_better: bool = True
    resamples: int = 2000
    each: NDArray[Any] | None = None  # the items' own scores, where there is a `total`

    def of(self, rows: NDArray[np.intp] | slice = slice(None)) -> float:
        return float(self.total(self.values[rows]) if self.total else self.values[rows].mean())

    @property
    def by_item(self) -> NDArray[Any] | None:
        """Higher is better in these."""
        own = self.each if self.total else self.values
        return None if own is None else own.astype(float) * (1 if self.higher_is_better else -1)


class Question(NamedTuple):
    number: int
    prompt: str
    expected: str
    group: str | None = None


class Habits(NamedTuple):
    """Of one written reply."""

    loops: bool
    is_unfinished: bool
    holds_json: bool
    wants_json: bool


@dataclass(frozen=True)
class Sheet:
    task: str
    questions: Sequence[Question]
    replies: Sequence[str]
    metrics: Sequence[Metric]  # the main one first
    habits: Sequence[Habits] = ()


def scores_of(before: Sheet, after: Sheet) -> list[Score]:
    return [_score(before.task, *both) for both in zip(before.metrics, after.metrics, strict=True)]


def _score(task: str, before: Metric, after: Metric) -> Score:
    count, old, new = len(before.values), before.by_item, after.by_item
    is_by_count = before.total is None and bool(np.isin([before.values, after.values], (0, 1)).all())
    broke = mended = None
    if old is not None and new is not None:
        broke, mended = int((new < old - _LEAST_CHANGE).sum()), int((new > old + _LEAST_CHANGE).sum())
    if is_by_count:
        low, high = of_paired_shares(
            int((after.values > before.values).sum()), int((after.values < before.values).sum()), count
        )
    else:
        low, high = by_resampling(lambda rows: after.of(rows) - before.of(rows), count, before.resamples)
        if before.is_share:  # resampling knows nothing of a kind of item that so few did not happen to show
            change, unseen = after.of() - before.of(), of_paired_shares(0, 0, count)[1]
            low, high = max(-1, min(low, change - unseen)), min(1, max(high, change + unseen))
    figures = before.of(), after.of(), low, high
    if not all(map(math.isfinite, figures)):
        raise WcompressError(f"The {before.name} on {task} is not finite: a model gives NaN or infinite outputs.")
    return Score(
        task, before.name, count, *figures, broke, mended, before.is_share, is_by_count, before.higher_is_better
    )


def _faults(before: Sheet, after: Sheet) -> Iterator[tuple[Metric, Metric]]:
    """JSON is wanted where the data says so, and where the original writes it."""
    if not before.habits:
        return
    wanted = np.array([each.wants_json or each.holds_json for each in before.habits])
    found = {
        "loops": [[each.loops for each in sheet.habits] for sheet in (before, after)],
        "unfinished": [[each.is_unfinished for each in sheet.habits] for sheet in (before, after)],
    }
    if wanted.any():
        found["invalid_json"] = [
            list(wanted & ~np.array([each.holds_json for each in sheet.habits])) for sheet in (before, after)
        ]
    for name, both in found.items():
        old, new = (Metric(name, np.array(values, float), higher_is_better=False) for values in both)
        yield old, new


def faults_of(before: Sheet, after: Sheet) -> list[Score]:
    return [_score(before.task, *both) for both in _faults(before, after)]


def broken_in(before: Sheet, after: Sheet) -> list[Broken]:
    """By the main metric, the worst first. With no answers, those whose reply gained a fault."""
    judged = [(before.metrics[0], after.metrics[0])] if before.metrics else _faults(before, after)
    lost = np.zeros(len(before.questions))
    for old, new in judged:
        if old.by_item is not None and new.by_item is not None:
            lost = np.maximum(lost, old.by_item - new.by_item)
    broken = []
    for index in np.argsort(-lost, kind="stable")[: min(_MOST_BROKEN, (lost > _LEAST_CHANGE).sum())]:
        number, prompt, expected, group = before.questions[index]
        old_reply, new_reply = _shortened(before.replies[index]), _shortened(after.replies[index])
        broken.append(
            Broken(before.task, number, _shortened(prompt), _shortened(expected), old_reply, new_reply, group)
        )
    return broken


def _shortened(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def label_metrics(expected: Sequence[Any], given: Sequence[Any]) -> list[Metric]:
    """F1 is the mean over the classes that the data has."""
    classes = {label: index for index, label in enumerate(dict.fromkeys(expected))}
    pairs = np.array(
        [[classes[right], classes.get(said, len(classes))] for right, said in zip(expected, given, strict=True)]
    )

    def f1(rows: NDArray[Any]) -> float:
        right, said, both = (
            np.bincount(each, minlength=len(classes) + 1) for each in (*rows.T, rows[rows[:, 0] == rows[:, 1], 0])
        )
        return float((2 * both[right > 0] / (right + said)[right > 0]).mean())

    return [Metric("accuracy", (pairs[:, 0] == pairs[:, 1]).astype(float)), Metric("F1", pairs, f1)]
