"""What the caller can afford: a size, an average width, a loss, or the memory to run in."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from ..primitives.errors import WcompressError, whole_number

Kind = Literal["target_size", "bits", "max_kl", "max_drop", "fit_memory"]

_SIZE = re.compile(r"(?P<number>\d{1,20}(\.\d{0,20})?|\.\d{1,20})\s*((?P<prefix>[kmgt])(?P<binary>i)?)?(b|bytes)?")


@dataclass(frozen=True)
class Budget:
    kind: Kind
    limit: float  # bytes, bits a value, nats a token, or a share of the score
    context: int | None = None  # the tokens that must fit in the memory too

    @classmethod
    def of(
        cls, target_size: object, bits: object, max_kl: object, max_drop: object, fit_memory: object, context: object
    ) -> "Budget | None":
        wishes: dict[Kind, object] = {
            "target_size": target_size,
            "bits": bits,
            "max_kl": max_kl,
            "max_drop": max_drop,
            "fit_memory": fit_memory,
        }
        given = [(kind, value) for kind, value in wishes.items() if value is not None]
        if len(given) > 1:
            raise WcompressError(f"`{given[0][0]}` and `{given[1][0]}` cannot go together. Give one.")
        if context is not None and fit_memory is None:
            raise WcompressError("`context` is for `fit_memory`. Pass that too.")
        if not given:
            return None
        kind, value = given[0]
        if kind == "max_drop":
            value = _share_of(value)
        if kind in ("target_size", "fit_memory") and isinstance(value, str):
            value = size_of(value, f"`{kind}`")
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise WcompressError(f"`{kind}` must be a number above zero, not {value!r}.")
        return cls(kind, float(value), None if context is None else whole_number(context, "`context`"))


def size_of(text: str, what: str) -> float:
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        hint = " Write decimals with a point, and thousands with no separator." if "," in text else ""
        raise WcompressError(f"{what} {text!r} must be a size such as 75MB, 1.5GB or 4GiB.{hint}")
    power = "kmgt".index(match["prefix"]) + 1 if match["prefix"] else 0
    return float(match["number"]) * float((1024 if match["binary"] else 1000) ** power)


def _share_of(drop: object) -> float:
    """A bare 0.5 could be half of the score or half a point, so the percent sign is needed."""
    match = re.fullmatch(r"\s*(\d{1,2}(\.\d{0,9})?|\.\d{1,9})\s*%\s*", drop) if isinstance(drop, str) else None
    if not match or not float(match[1]):
        raise WcompressError(f'`max_drop` must be a percentage above zero, such as "2%" or "0.5%", not {drop!r:.40}.')
    return float(match[1]) / 100
