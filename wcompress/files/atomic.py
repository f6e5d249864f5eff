"""Results appear whole under their name, or not at all."""

import ctypes
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..primitives.errors import WcompressError

_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a path beside `path` to write a file or folder to, which then takes its place."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", suffix=".partial", dir=path.parent) as work:
            draft = Path(work) / path.name
            yield draft
            if draft.is_dir() and path.is_dir():
                _swap(draft, path)
            else:
                draft.replace(path)
    except OSError as error:
        raise WcompressError(f"Cannot write {path}: {error.strerror or error}.") from None


def remove_drafts(path: Path) -> None:
    """Those that a killed process left beside `path`."""
    draft = re.compile(rf"\.{re.escape(path.name)}\.\w+\.partial")
    for folder in path.parent.glob(".*.partial"):
        if draft.fullmatch(folder.name):
            shutil.rmtree(folder, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _swap(new: Path, old: Path) -> None:
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if exchange and not exchange(
        _CURRENT_FOLDER, os.fsencode(new), _CURRENT_FOLDER, os.fsencode(old), _RENAME_EXCHANGE
    ):
        return
    # Elsewhere folders cannot change places in one step.
    aside = new.with_name(f"{new.name}.old")
    try:
        old.rename(aside)
        new.rename(old)
    except BaseException:
        if aside.exists() and not old.exists():
            aside.rename(old)
        raise
