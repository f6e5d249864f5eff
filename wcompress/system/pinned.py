"""Windows pins a file that is open or mapped: it cannot be deleted or moved, nor can a folder that holds it.

A model's mappings last as long as any object that shares them, so deleting such a file waits until the call that
made it has returned.
"""

import atexit
import gc
import os
import shutil
import stat
import sys
import time
import traceback
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from .places import is_link, is_real_folder, stamp

P = ParamSpec("P")
R = TypeVar("R")

PINS_FILES = sys.platform == "win32"
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)  # a virus scanner or an indexer opens each new file for a moment

_waiting: dict[Path, str | None] = {}  # with each file's stamp, since a later run may have made it its own
_kept_for_good: dict[Hashable, object] = {}
_kept_for_the_call: ContextVar[dict[Hashable, object]] = ContextVar("kept")


def patiently(move: Callable[[], R]) -> R:
    for pause in _PAUSES if PINS_FILES else ():
        with suppress(PermissionError):
            return move()
        gc.collect()
        time.sleep(pause)
    return move()


def is_pinned(file: Path) -> bool:
    """By this process or another."""
    try:
        if PINS_FILES:
            patiently(lambda: os.rename(file, file))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def remove(path: Path) -> None:
    """A file, or a folder with all that it holds, as far as that can be done. What is pinned is deleted later."""
    with suppress(OSError):
        if is_real_folder(path):
            shutil.rmtree(path, ignore_errors=True)
            if PINS_FILES:
                for left in list(path.iterdir()):
                    remove(left)
                _waiting[path] = None
        else:
            _remove_file(path)


def _remove_file(file: Path) -> None:
    if PINS_FILES and os.path.lexists(file):
        _waiting[file] = stamp(file)
        if not is_link(file) and not os.access(file, os.W_OK):
            file.chmod(stat.S_IWRITE)
    file.unlink()
    _waiting.pop(file, None)


def remove_if_empty(folder: Path) -> None:
    """Now, or once what waits in it to be deleted is gone."""
    if any(path.parent == folder for path in list(_waiting)):
        _waiting[folder] = None
    with suppress(OSError):
        folder.rmdir()


@atexit.register
def finish_removals() -> None:
    """Deletes what was pinned, and is not any more."""
    if _waiting:
        gc.collect()
    for path in sorted(_waiting, reverse=True):  # a folder comes after all that it holds
        stamped = _waiting.pop(path, None)
        if stamped is None:
            remove_if_empty(path)
        elif stamped == stamp(path):
            remove(path)


def kept(key: Hashable, make: Callable[[], R]) -> R:
    """Makes a mapping once, and keeps it for whatever shares its memory without holding it.

    It lasts as long as the process, or where files are pinned, as long as the call that is `leaving_nothing_pinned`.
    """
    held = _kept_for_the_call.get(_kept_for_good)
    return cast(R, held[key] if key in held else held.setdefault(key, make()))


def leaving_nothing_pinned(function: Callable[P, R]) -> Callable[P, R]:
    """For the functions that users call with a model's files, and that return no model."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        if not PINS_FILES:
            return function(*arguments, **keywords)
        outer = _kept_for_the_call.set({})
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            _let_go_of_locals(error)
            raise
        finally:
            _kept_for_the_call.reset(outer)
            gc.collect()
            finish_removals()

    return call


def _let_go_of_locals(error: BaseException | None) -> None:
    """A traceback holds every model that its functions held."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
