"""Loading GenAI's pipelines, and waiting for them."""

import importlib
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event
from types import ModuleType
from typing import Any

from ..ir.files import last_line
from ..primitives.errors import WcompressError
from ..system.terminal import activity

_UNKNOWN_TYPE = re.compile(r"Unsupported '(.*)' VLM model type")
_LOOKS_EVERY_SECONDS = 0.1  # on Windows, Ctrl-C does not end a wait


def genai() -> ModuleType:
    return importlib.import_module("openvino_genai")


class Loader:
    def __init__(self, folder: Path, label: str, device: str) -> None:
        self.folder, self.label, self.device, self.seconds = folder, label, device, 0.0

    def __call__(self, pipeline: str, *settings: Any) -> Any:
        kind, started = getattr(genai(), pipeline), time.perf_counter()
        with activity("Loading the model"), self.explaining("load"):
            loaded = kind(self.folder, self.device, *settings)
        self.seconds = time.perf_counter() - started
        return loaded

    @contextmanager
    def explaining(self, step: str = "run") -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if unknown := _UNKNOWN_TYPE.search(str(error)):
                other = "OVModelForVisualCausalLM, of optimum-intel"
                raise self.refusal(f"it does not know the architecture {unknown[1]}", other) from None
            cause = last_line(error)
            raise WcompressError(f"OpenVINO GenAI cannot {step} {self.label} on {self.device}: {cause}.") from None

    def refusal(self, cause: str, other: str) -> WcompressError:
        return WcompressError(
            f"OpenVINO GenAI cannot run {self.label}, since {cause}. Load it with {other}. "
            "The README.md that `wcompress compress` writes beside a model shows how."
        )


def streamed(generate: Callable[..., Any], show: Callable[[str], object]) -> Any:
    """Calls `generate` with a streamer. It runs in another thread, so that Ctrl-C or a closed pipe can stop it."""
    pieces, stopped, status = SimpleQueue[str | None](), Event(), genai().StreamingStatus

    def receive(piece: str) -> Any:
        pieces.put(piece)
        return status.CANCEL if stopped.is_set() else status.RUNNING

    with ThreadPoolExecutor(1) as pool:
        try:
            result = pool.submit(generate, streamer=receive)
            result.add_done_callback(lambda _: pieces.put(None))
            for piece in _until_none(pieces):
                show(piece)
        finally:
            stopped.set()
    show("\n")
    return result.result()


def _until_none(pieces: SimpleQueue[str | None]) -> Iterator[str]:
    """Without the space that the first word comes with."""
    has_begun = False
    while True:
        try:
            piece = pieces.get(timeout=_LOOKS_EVERY_SECONDS)
        except Empty:
            continue
        if piece is None:
            return
        if piece := piece if has_begun else piece.lstrip():
            has_begun = True
            yield piece
