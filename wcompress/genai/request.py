"""What the caller gives a model to work on."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.dataset import SUFFIXES
from ..primitives.errors import WcompressError
from ..system.text import content_suffix, read_text

MAX_CHARACTERS = 16_000_000
_LIKE_A_FILE = re.compile(r"[^\s:]*|[A-Za-z]:\\.*|[.~]?/.*")  # and not a sentence that ends with a file's name
_NAMES = {"images": "a picture", "audio": "an audio clip", "text": "text"}


@dataclass(frozen=True)
class Given:
    """A prompt or a file."""

    kind: str  # "text", "images" or "audio"
    typed: str
    file: Path | None = None
    is_piped: bool = False

    @classmethod
    def of(cls, typed: str) -> "Given":
        path = os.path.expanduser(typed)
        kind = next((kind for kind, suffixes in SUFFIXES.items() if content_suffix(Path(path)) in suffixes), None)
        if os.path.isfile(path):
            return cls(kind or "text", typed, Path(path))
        if os.path.isdir(path) and os.path.dirname(path):
            raise WcompressError(f"{typed} is a folder. Name the files in it.")
        if kind and _LIKE_A_FILE.fullmatch(typed):
            raise WcompressError(f"There is no file {typed}.")
        return cls.of_text(typed)

    @classmethod
    def of_text(cls, text: str, is_piped: bool = False) -> "Given":
        if re.search("[\ud800-\udfff]", text):  # as Python keeps the bytes that it could not decode
            raise WcompressError("The prompt is not UTF-8 text.")
        return cls("text", text, is_piped=is_piped)

    def text(self) -> str:
        text = read_text(self.file, MAX_CHARACTERS) if self.file else self.typed
        if not text.strip():
            raise WcompressError(f"{self.file or 'The prompt'} is empty.")
        return text.strip() if self.file else text


@dataclass(frozen=True)
class RunRequest:
    given: Sequence[Given]
    show: Callable[[str], object]  # takes the answer piece by piece
    device: str = "CPU"
    max_new_tokens: int | None = None
    language: str | None = None
    turns: Iterable[str] | None = None  # what a user goes on to type, if there is one
    system: str | None = None

    def of_kinds(self, kinds: Sequence[str], takes: str) -> Sequence[Given]:
        """All that was given. `takes` says what the model does with it."""
        for each in self.given:
            if each.kind not in kinds:
                raise WcompressError(f"{each.typed[:200]!r} is {_NAMES[each.kind]}, but this model {takes}.")
        if not self.given:
            raise WcompressError(f"This model {takes}, and was given none.")
        return self.given


def lines_of(given: Iterable[Given]) -> list[str]:
    """A file, or standard input, holds a text on each line."""
    pieces = (each.text().split("\n") if each.file or each.is_piped else [each.text()] for each in given)
    return [text.strip() for texts in pieces for text in texts if text.strip()]
