"""Measured times of layers, kept on disk for each device and runtime. docs/decomposing.md specifies the file."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ..primitives.errors import WcompressError, warn
from ..primitives.toggles import cache_folder
from ..system.atomic import write_text
from ..system.text import parse_json, read_text

FORMAT = "wcompress latency table"
VERSION = 1
MAX_BYTES = 64_000_000  # some ten thousand shapes of layer
_LONGEST_MS = 1e7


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
            layer: {ranks: ms for ranks, ms in _items(times) if _is_time(ms)}
            for layer, times in _items(document.get("layers"))
        }

    def get(self, layer: str) -> dict[str, float]:
        return dict(self._layers.get(layer, {}))

    def put(self, layer: str, times: dict[str, float]) -> None:
        self._layers[layer] = self._measured[layer] = times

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
