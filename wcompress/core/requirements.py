"""What a model must reach, as in "accuracy>=-2%", and how a requirement turned out."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..primitives.errors import WcompressError, nearest
from .budget import size_of
from .scores import FAULTS

MAX_CHARACTERS = 200
SHARES = ("accuracy", "f1", "chrf", "recall", "mrr", "ndcg", "score", *FAULTS, "wer", "top1")
SIZES = ("size", "memory")
OF_BOTH_ALONE = ("kl", "top1", "cosine", "relative_error", "speed", "throughput")  # the original has no such figure
NAMES = tuple(dict.fromkeys((*SHARES, *SIZES, *OF_BOTH_ALONE, "perplexity")))

_SIGNS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"((?P<task>[^<>=]+):)?\s*(?P<name>[\w@., -]+?)\s*(?P<sign>[<>]=?)\s*(?P<limit>[^<>=]+)")
_LIMIT = re.compile(r"(?P<number>[-+]?(\d+\.?\d*|\.\d+)(e-?\d{1,2})?)\s*(?P<unit>%|x|)")
_TYPED = str.maketrans({"\u2265": ">=", "\u2264": "<=", "\u2212": "-", "\u00d7": "x"})


@dataclass(frozen=True)
class Requirement:
    text: str
    task: str | None
    name: str
    sign: str
    limit: float
    is_change: bool  # from the original's figure
    is_percent: bool

    def holds_for(self, value: float) -> bool:
        return bool(_SIGNS[self.sign](round(value, 9), round(self.limit, 9)))


@dataclass(frozen=True)
class Checked:
    requirement: str
    passed: bool
    found: str  # such as "accuracy changes by -5.0 points"

    def __str__(self) -> str:
        return f"{'Passed' if self.passed else 'FAILED'} {self.requirement}: {self.found}."


def metric_key(name: str) -> str:
    """One spelling for "nDCG@10", "ndcg" and "Invalid JSON"."""
    return re.sub(r"[ -]", "_", name.strip().lower().partition("@")[0])


def checked_requirements(given: object, any_name: bool) -> tuple[Requirement, ...]:
    """With `any_name`, a task of another tool may bring metrics of its own."""
    listed = () if given is None else given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(_parsed(each, any_name) for each in listed)


def _parsed(given: object, any_name: bool) -> Requirement:
    text = given.strip().translate(_TYPED) if isinstance(given, str) and len(given) <= MAX_CHARACTERS else ""
    if not (form := _FORM.fullmatch(text)):
        raise WcompressError(
            f'`require` {given!r:.60} must be like "accuracy>=-2%" or "kl<0.1". In a shell, put it in quotes.'
        )
    name, written = metric_key(form["name"]), form["limit"].lower()
    if name not in NAMES and not any_name:
        raise WcompressError(f"`require` {text!r} names no figure. Nearest: {nearest(name, NAMES)}.")
    task, is_change = form["task"] and form["task"].strip(), written.startswith(("+", "-"))
    limit = _LIMIT.fullmatch(written)
    if name in SIZES and not (is_change or (limit and limit["unit"])):
        return Requirement(text, task, name, form["sign"], size_of(written, f"In `require` {text!r},"), False, False)
    if limit is None:
        raise WcompressError(f"`require` {text!r} must end with a number, written with a point, such as -2.5%.")
    number, is_percent = float(limit["number"]), limit["unit"] == "%"
    if is_change and name in OF_BOTH_ALONE:
        raise WcompressError(f"`require` {text!r}: a sign means a change from the original, which has no {name}.")
    if name in SHARES and not is_percent and abs(number) >= (1 if is_change else 1.000001):
        raise WcompressError(f"`require` {text!r}: {name} lies between 0 and 1. For percent, write {limit['number']}%.")
    if name in SIZES and not (is_change and is_percent):
        raise WcompressError(f'`require` {text!r} must give a size or a change, as in "{name}<1GB" or "{name}<-60%".')
    return Requirement(text, task, name, form["sign"], number / 100 if is_percent else number, is_change, is_percent)
