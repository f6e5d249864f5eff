"""Measured times of layers, kept on disk for each device and runtime. docs/speed.md specifies the file."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import openvino as ov

from ..primitives.backends.openvino.devices import hardware_of
from ..primitives.errors import WcompressError, warn
from ..primitives.parallel import usable_cores
from ..primitives.toggles import cache_folder
from ..system.atomic import write_text
from ..system.text import parse_json, read_text
from ..system.timing import in_turns

FORMAT = "wcompress latency table"
VERSION = 1
MAX_BYTES = 64_000_000  # some ten thousand shapes of layer
_LONGEST_MS = 1e7

Rival = Callable[[], Callable[[], object]]  # compiles one form of a layer, and gives what runs it


def setup_of(device: str) -> dict[str, object]:
    """All that a layer's time depends on, beside the layer."""
    return {"device": device, "hardware": hardware_of(device), "threads": usable_cores(), "runtime": ov.get_version()}


class LatencyTable:
    """What is damaged, or was measured on something else, reads as absent."""

    def __init__(self, setup: Mapping[str, object]) -> None:
        self._head = {"format": FORMAT, "version": VERSION, **setup}
        name = hashlib.sha256(json.dumps(self._head).encode()).hexdigest()[:16]
        self.path = cache_folder() / f"latency-{name}.json"
        self._layers = self._read()
        self._measured: dict[str, dict[str, float]] = {}

    def _read(self) -> dict[str, dict[str, float]]:
        try:
            document = parse_json(read_text(self.path, MAX_BYTES), str(self.path))
        except WcompressError:
            return {}
        if not isinstance(document, dict) or any(document.get(key) != value for key, value in self._head.items()):
            return {}
        return {
            layer: {form: ms for form, ms in _items(times) if _is_time(ms)}
            for layer, times in _items(document.get("layers"))
        }

    def times(self, layer: str, rivals: Mapping[str, Rival], together: int, rounds: int, seconds: float) -> list[float]:
        """Each form's milliseconds. Those that are missing are timed in turns with the first, so many `together`."""
        first, *others = rivals
        known = self._layers.get(layer, {})
        known = dict(known) if first in known else {}  # the others are in proportion to it
        if (missing := [form for form in others if form not in known]) or not known:
            yardstick = rivals[first]()
            for batch in (missing[start : start + together] for start in range(0, len(missing) or 1, together)):
                own, *found = in_turns([yardstick, *(rivals[form]() for form in batch)], rounds, seconds)
                scale = known.setdefault(first, round(own, 6)) / own
                known |= {form: round(ms * scale, 6) for form, ms in zip(batch, found, strict=True)}
            self._layers[layer] = self._measured[layer] = known
        return [known[form] for form in rivals]

    def save(self) -> None:
        if not self._measured:
            return
        layers = self._read() | self._measured  # another process may have added to it
        try:
            write_text(self.path, json.dumps({**self._head, "layers": layers}, indent=1) + "\n")
        except WcompressError as error:
            message = f"{error} The layers will be timed again next time. Set WCOMPRESS_CACHE to another folder."
            warn(message)


def _items(value: Any) -> Any:
    return value.items() if isinstance(value, dict) else ()


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < _LONGEST_MS
