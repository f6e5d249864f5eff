"""What a run cost, in plain words."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from textwrap import fill

from ..system.terminal import printable

_WIDTH = 100
_GRADES = ("negligible", "small", "moderate", "large", "severe")
_NEEDS_HELP = _GRADES[3:]
# These are rules of thumb, which docs/verdict.md states: the upper ends of each grade but the last.
KL_LIMITS = (0.01, 0.05, 0.2, 1.0)
ERROR_LIMITS = (0.03, 0.1, 0.3, 0.7)
CHANGED_CLASSES = (0.01, 0.04, 0.1, 0.3)
# With fewer, one item more or less would move a figure by a whole grade or two.
LEAST_TOKENS, LEAST_DECISIONS, LEAST_ITEMS = 32, 16, 4
_REMEDIES = {
    "dataset": "a dataset like the model's real input (--dataset)",
    "effort": "--effort best",
    "size": "a larger size (--target-size)",
    "max_kl": "a lower --max-kl",
    "max_drop": "a lower --max-drop",
    "fit_memory": "a shorter --context",
}
_KL_MEANING = (
    "The KL divergence says how far the model's odds for the next token are from the original's, and 0 means that "
    "they are the same. Up to {:g} the loss is negligible, up to {:g} small, and up to {:g} moderate: answers are "
    "often worded differently, and hard questions may suffer. Beyond that it is large, and beyond {:g} the model is "
    "of little use."
).format(*KL_LIMITS)
_ERROR_MEANING = (
    "The relative error is the size of the change in the model's output over the size of the original's, and 0 "
    "means that they are the same. Up to {:g} the loss is negligible, up to {:g} small, and up to {:g} moderate: close "
    "decisions may go the other way. Beyond that it is large, and beyond {:g} the model is of little use."
).format(*ERROR_LIMITS)


def scale_text(limits: Sequence[float], form: str, falls: bool = False) -> str:
    """For a figure that `falls` from 1, the limits are how far it has fallen."""
    first, second, third, last = (format(1 - limit if falls else limit, form) for limit in limits)
    to = "down to" if falls else "up to"
    return (
        f"{to.capitalize()} {first} the loss is negligible, {to} {second} small, and {to} {third} moderate. Beyond "
        f"that it is large, and beyond {last} the model is of little use."
    )


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


@dataclass(frozen=True)
class Verdict:
    figures: str  # such as "KL 0.13, same next token 82%"
    grade: str | None  # None if it rests on too few items
    meaning: str  # of the figure that was graded, for a newcomer
    remedies: Sequence[str] = ()  # the keys of those that the run has not used
    too_few: str | None = None  # what there is and what a grade takes, as a clause

    @classmethod
    def graded(cls, figures: str, loss: float, limits: Sequence[float], meaning: str) -> "Verdict":
        return cls(figures, _GRADES[bisect_left(limits, loss)], meaning)

    @classmethod
    def of_kl(cls, kl: float, top1_agreement: float | None, tokens: int | None = None) -> "Verdict":
        same = "" if top1_agreement is None else f", same next token {top1_agreement:.0%}"
        return cls.graded(f"KL {kl:.2g}{same}", kl, KL_LIMITS, _KL_MEANING).resting_on(tokens, "token", LEAST_TOKENS)

    @classmethod
    def of_error(cls, relative_error: float, items: int | None = None) -> "Verdict":
        figures = f"relative error of the output {relative_error:.2g}"
        return cls.graded(figures, relative_error, ERROR_LIMITS, _ERROR_MEANING).resting_on(items, "item", LEAST_ITEMS)

    @classmethod
    def of_classes(cls, agreement: float, items: int | None) -> "Verdict":
        meaning = "This is the share of the items that the model puts in the same class as the original does. "
        meaning += scale_text(CHANGED_CLASSES, ".0%", falls=True)
        amount = f" ({round(agreement * items):,} of {items:,})" if items else ""
        changed = round(1 - agreement, 9)  # so that 1 of 100 is not past 1%
        verdict = cls.graded(f"same top class {agreement:.0%}{amount}", changed, CHANGED_CLASSES, meaning)
        return verdict.resting_on(items, "item", LEAST_DECISIONS)

    @classmethod
    def worst_of(cls, verdicts: Iterable["Verdict"], remedies: Sequence[str] = ()) -> "Verdict | None":
        """The first is the main one, which is always shown. If that has no grade, no other gives a good one."""
        if not (found := list(verdicts)):
            return None
        main, graded = found[0], [verdict for verdict in found if verdict.grade]
        worst = max(graded, key=lambda verdict: _GRADES.index(str(verdict.grade)), default=main)
        worst = worst if main.grade or worst.is_large else main
        figures = main.figures if worst is main else f"{main.figures}, but {worst.figures}"
        return replace(worst, figures=figures, remedies=remedies)

    def resting_on(self, count: int | None, noun: str, least: int) -> "Verdict":
        """A record of an earlier version may not say how many items there were."""
        if count is None or count >= least:
            return self
        return replace(self, grade=None, too_few=f"it rests on {counted(count, noun)}, and a grade takes {least}")

    def under(self, condition: str) -> "Verdict":
        return replace(self, figures=f"{condition} {self.figures}")

    @property
    def is_large(self) -> bool:
        return self.grade in _NEEDS_HELP

    @property
    def headline(self) -> str:
        if self.grade is None:
            return f"The loss has no grade, since {self.too_few}: {self.figures}."
        return f"The loss is {self.grade}: {self.figures}."

    @property
    def advice(self) -> str | None:
        """What would help, if the loss is large."""
        known = [_REMEDIES[name] for name in self.remedies if name in _REMEDIES]
        if not self.is_large or not known:
            return None
        return f"To lose less, try {' or '.join(filter(None, (', '.join(known[:-1]), known[-1])))}."

    def __str__(self) -> str:
        return " ".join(filter(None, (self.headline, self.advice)))


def verdicts_on_an_output(
    relative_error: float, top1_agreement: float | None, items: int | None, is_classifier: bool
) -> list[Verdict]:
    """An output that only looks like a classifier's is judged both ways."""
    by_class = [] if top1_agreement is None else [Verdict.of_classes(top1_agreement, items)]
    return by_class if by_class and is_classifier else [Verdict.of_error(relative_error, items), *by_class]


@dataclass(frozen=True)
class Measurement:
    """A run's quick comparison of its result with the original."""

    data: str | None = None
    tokens: int | None = None
    kl: float | None = None
    top1_agreement: float | None = None  # of the next token, or else of the class
    relative_error: float | None = None  # of a model that predicts no tokens
    missing: str | None = None  # why nothing was measured
    remedies: tuple[str, ...] = ()
    items: int | None = None  # of a model that is not judged token by token
    is_classifier: bool = False
    cache_precision: str | None = None  # of the KV cache, if it was chosen by measuring
    cache_kl: float | None = None  # what a cache of 8 bits adds; `kl` includes it if that was chosen

    @property
    def verdict(self) -> Verdict | None:
        if self.kl is not None:
            return Verdict.worst_of([Verdict.of_kl(self.kl, self.top1_agreement, self.tokens)], self.remedies)
        if self.relative_error is None:
            return None
        count = self.items or self.tokens
        found = verdicts_on_an_output(self.relative_error, self.top1_agreement, count, self.is_classifier)
        return Verdict.worst_of(found, self.remedies)

    @property
    def basis(self) -> str:
        """Such as "128 tokens of the built-in text"."""
        amount = counted(self.items, "item") if self.items else counted(self.tokens, "token") if self.tokens else None
        return f"{amount} of {self.data}" if amount else str(self.data)

    @property
    def on_the_cache(self) -> str | None:
        if self.cache_kl is None:
            return None
        if self.cache_precision == "f16":
            return f"The KV cache stays in f16, since 8 bits would add KL {self.cache_kl:.2g}."
        return f"The KV cache is kept in 8 bits, which adds KL {self.cache_kl:.2g}."

    def __str__(self) -> str:
        if (verdict := self.verdict) is None:
            lines = [f"The loss was not measured: {self.missing}. --evaluate compares the result with the original."]
        else:
            basis = f"Measured on {self.basis}, which calibration did not see."
            lines = [*filter(None, [self.on_the_cache]), basis, str(verdict)]
        return "\n".join(fill(printable(line), _WIDTH, break_on_hyphens=False) for line in lines)
