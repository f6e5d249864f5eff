"""A GGUF file's fields under one prefix, which remembers those that nothing has asked for."""

from typing import Any, TypeVar

import numpy as np

from ..tensors import damaged
from .header import Gguf

T = TypeVar("T", int, float, bool, str)


class Fields:
    def __init__(self, file: Gguf, prefix: str) -> None:
        self.file, self.prefix = file, f"{prefix}."
        self._values = {key[len(self.prefix) :]: file.fields[key] for key in file.fields if key.startswith(self.prefix)}
        self._asked: set[str] = set()

    def raw(self, key: str) -> Any:
        self._asked.add(key)
        return self._values.get(key)

    def optional(self, key: str, kind: type[T]) -> T | None:
        if (value := self.raw(key)) is None:
            return None
        if kind is float and isinstance(value, int | float):
            return kind(shortest(value))
        if not isinstance(value, kind):
            raise self.file.refusal(f"its {self.prefix}{key} is not one {kind.__name__}")
        return value

    def get(self, key: str, default: T) -> T:
        return default if (value := self.optional(key, type(default))) is None else value

    def positive(self, key: str, kind: type[T]) -> T:
        if (value := self.optional(key, kind)) is None or not float(value) > 0:
            raise damaged(self.file.path, f"it gives no {self.prefix}{key}")
        return value

    def of_every_layer(self, key: str, default: int | None = None) -> int:
        """A size, which converters of families with several kinds of layer write once for each."""
        if not isinstance(values := self.raw(key), list):
            return self.positive(key, int) if default is None else self.get(key, default)
        if len(set(values)) != 1 or not isinstance(values[0], int) or values[0] < 1:
            raise self.file.refusal(f"its layers differ in {self.prefix}{key}")
        return values[0]

    def items(self, key: str, kind: type[T], length: int | None = None) -> list[T]:
        values: list[T] = self.raw(key)
        is_list = isinstance(values, list) and all(isinstance(first, kind) for first in values[:1])
        if not is_list or length not in (None, len(values)):
            raise damaged(self.file.path, f"its {self.prefix}{key} is missing or does not fit")
        return values

    def under(self, start: str) -> dict[str, Any]:
        return {key.removeprefix(start): self.raw(key) for key in self._values if key.startswith(start)}

    def unread(self) -> list[str]:
        """Those that are set."""
        return [self.prefix + key for key, value in self._values.items() if value and key not in self._asked]


def shortest(value: float) -> float:
    """The decimal that a float32 was made from: 1e-05, and not 9.99999974e-06."""
    return float(str(np.float32(value)))
