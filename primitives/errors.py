"""The errors and warnings that wcompress raises on purpose."""

import difflib
import importlib
import warnings
from collections.abc import Iterable
from enum import Enum
from types import ModuleType
from typing import TypeVar

E = TypeVar("E", bound=Enum)


class WcompressError(ValueError):
    """Bad input. The message names the thing, the cause and the way out."""


class NonFiniteError(WcompressError):
    """A weight holds NaN or infinity."""

    def __init__(self, finding: str) -> None:
        super().__init__(f"The weight holds {finding}.")
        self.finding = finding


class RangeError(WcompressError):
    """A group's range is too wide for a float32 scale."""


class DeviceError(WcompressError):
    """A device computes wrongly, which says nothing about the model."""


class WcompressWarning(UserWarning):
    """The work was done, but perhaps not as the caller expects."""


def warn(message: str) -> None:
    warnings.warn(message, WcompressWarning, stacklevel=3)


def plain_name(value: object) -> str:
    """One spelling for an option's value, whether it came as anyone's enum or as typed text."""
    return str(value.value if isinstance(value, Enum) else value).strip().lower().replace("-", "_")


def one_of(value: object, valid: Iterable[str], what: str) -> str:
    """The valid name that `value` spells, in any letter case and with either separator."""
    names = {plain_name(name): name for name in valid}
    if plain_name(value) not in names:
        raise WcompressError(f"{what} cannot be {value!r}. Valid values: {', '.join(names.values())}.")
    return names[plain_name(value)]


def member_of(value: object, enum: type[E], what: str) -> E:
    return enum(one_of(value, (member.value for member in enum), what))


def whole_number(value: object, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise WcompressError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value.__index__())


def switch(value: object, what: str) -> bool | None:
    """Text such as "no" would count as true, so it is refused."""
    if value is not None and (isinstance(value, str) or value not in (False, True)):
        raise WcompressError(f"{what} must be True, False or None, not {value!r}.")
    return None if value is None else bool(value)


def nearest(name: str, names: Iterable[str]) -> str:
    """The three names most like `name`, for an error message."""
    names = sorted(set(names))
    containing = [other for other in names if name.lower() in other.lower()]
    return ", ".join(containing[:3] or difflib.get_close_matches(name, names, 3, cutoff=0)) or "none"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise WcompressError(
            f"{purpose} needs {error.name}. Install wcompress with its '{extra}' extra: wcompress[{extra}]."
        ) from error
