"""Reads a config's fields, and remembers which were read, so that none is passed over."""

import json
import math
from collections.abc import Collection, Mapping
from typing import Any

from ...primitives.errors import WcompressError
from ..checkpoint.tensors import NotUnderstood
from .inert import HARMLESS, NEUTRAL
from .nodes import ACTIVATIONS

_MOST = 1 << 24
MOST_LAYERS = 512


class Fields:
    def __init__(self, values: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, within: str = "") -> None:
        self._values = values
        self._defaults = defaults or {}
        self._within = within
        self._read: set[str] = set()

    def has(self, name: str) -> bool:
        """Whether the family has this optional field, which it says by giving a default."""
        return name in self._defaults

    def get(self, name: str) -> Any:
        """A field that is given as null stays None, as it does in transformers."""
        self._read.add(name)
        return self._values.get(name, self._defaults.get(name))

    def size(self, name: str, otherwise: int | None = None, least: int = 1, most: int = _MOST) -> int:
        value = self._or(name, otherwise)
        if type(value) is not int or not least <= value <= most:
            raise self.wrong(name, f"a whole number from {least} to {most:,}")
        return value

    def number(self, name: str, otherwise: float | None = None) -> float:
        value = self._or(name, otherwise)
        if not _is_positive(value):
            raise self.wrong(name, "a positive number")
        return float(value)

    def optional_number(self, name: str) -> float | None:
        return self.number(name) if self.has(name) and self.get(name) is not None else None

    def numbers(self, name: str, count: int) -> tuple[float, ...]:
        values = self.get(name)
        if not isinstance(values, list) or len(values) != count or not all(map(_is_positive, values)):
            raise self.wrong(name, f"a list of {count} positive numbers")
        return tuple(map(float, values))

    def flag(self, name: str, otherwise: bool = False) -> bool:
        value = self._or(name, otherwise)
        if value not in (True, False):
            raise self.wrong(name, "true or false")
        return bool(value)

    def optional_flag(self, name: str, *, otherwise: bool = False) -> bool:
        return self.flag(name) if self.has(name) else otherwise

    def items(self, name: str, count: int | None = None) -> list[Any] | None:
        values = self.get(name)
        if values is not None and (not isinstance(values, list) or len(values) < (count or 0)):
            raise self.wrong(name, f"a list with an entry for each of the {count} layers" if count else "a list")
        return None if values is None else values[:count]

    def object(self, name: str) -> dict[str, Any]:
        value = self._or(name, {})
        if not isinstance(value, dict):
            raise self.wrong(name, "an object")
        return value

    def part(self, name: str, defaults: Mapping[str, Any]) -> "Fields":
        """Those of a config within this one."""
        return Fields(self.object(name), defaults, f"{self._within}{name}.")

    def activation(self, name: str) -> str:
        if (value := self.get(name)) not in ACTIVATIONS:
            raise self.unknown(name)
        return str(value)

    def heads(self, name: str, width: int) -> int:
        if width % (count := self.size(name)):
            raise self.wrong(name, f"a divisor of the width, {width}")
        return count

    def classes(self) -> int:
        return self.size("num_labels", len(self.object("id2label")) or 2)

    def architecture(self, by_task: Mapping[str, str], task: str | None) -> tuple[str, str]:
        """The task to build for, and the class that was saved. `by_task` names the class of each, the usual first."""
        tasks = {name: each for each, name in by_task.items()}
        saved = self.get("architectures") or [next(iter(by_task.values()))]
        if saved not in ([name] for name in tasks):
            raise self.unknown("architectures")
        if task is not None and task not in by_task:
            raise NotUnderstood(f"the task is {task}")
        return task or tasks[saved[0]], saved[0]

    def check_config_read(self, harmless: Collection[str] = (), neutral: Mapping[str, Any] | None = None) -> None:
        """Of a whole config, or of that of one of its towers."""
        self.check_all_read({*HARMLESS, *harmless}, {**NEUTRAL, **(neutral or {})})

    def check_all_read(self, harmless: Collection[str] = (), neutral: Mapping[str, Any] | None = None) -> None:
        """A `neutral` field changes nothing while it has the value that is given for it there."""
        for name, value in self._values.items():
            if not (value is None or name in self._read or name in harmless or (neutral or {}).get(name) == value):
                raise self.unknown(name)

    def unknown(self, name: str) -> NotUnderstood:
        return NotUnderstood(f"its config sets {self._within}{name} to {self._shown(name)}")

    def wrong(self, name: str, expected: str) -> WcompressError:
        return WcompressError(f"In config.json, {self._within}{name} must be {expected}, not {self._shown(name)}.")

    def _or(self, name: str, otherwise: Any) -> Any:
        return otherwise if (value := self.get(name)) is None else value

    def _shown(self, name: str) -> str:
        text = json.dumps(self._values.get(name, self._defaults.get(name)))
        return text if len(text) <= 40 else f"{text[:37]}..."


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e38 and math.isfinite(value)
