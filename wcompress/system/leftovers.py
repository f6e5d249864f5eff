"""Workspaces: the locked folders in which a run does all its writing, and from which its results are moved.

Whoever takes or leaves a workspace winds it up: a half-done exchange is undone, what a run can go on from stays, and
the rest is deleted. A kill frees the lock, so cleaning up after one is only taking each workspace that is free.
"""

import errno
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..primitives.errors import WcompressError
from .claims import Claims
from .exchange import undo_exchange
from .pinned import remove, remove_if_empty
from .places import is_link, is_within, real, with_room

LOCK, SCRATCH, CLAIMS, ENTRY_SUFFIX = "lock", "scratch", "output", ".entry"
WORK_SUFFIX, EXCHANGE = ".wcompress", ".wcompress-exchange"
_FILES = "wcompress-files"
# A workspace is known by its name and by all that it holds, so that no folder of the user's is taken for one.
_LAYOUT = re.compile(
    r"""
    \.(?P<name>.+)\.\w+\.partial / (lock | wcompress-files | (?P=name) | model)  # the last two: of earlier releases
    | wcompress-\w+\.partial / (lock | wcompress-files)
    | \..*\.wcompress / (lock | scratch | output | [0-9a-f]{16,})
    | \.wcompress-exchange / .+
    """,
    re.VERBOSE | re.DOTALL,
)
_PATIENCE_SECONDS = 0.5  # the holder may be a command that is only tidying
_TRIES = 5
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

_given_as_input: set[Path] = set()  # leftovers that this process reads, and so never removes


@contextmanager
def workspace(folder: Path, *, is_leftover: bool = False) -> Iterator[Path]:
    """Holds the folder, which is made if need be, and removed if it is left empty."""
    if os.path.lexists(folder) and not is_workspace(folder):
        raise WcompressError(f"{folder} is needed as a work folder, but holds other things. Move it away.")
    with _locked(folder, is_leftover=is_leftover):
        try:
            _wind_up(folder)
            yield folder
        finally:
            _wind_up(folder)


@contextmanager
def temporary_folder(parent: Path | None = None, prefix: str = "wcompress-") -> Iterator[Path]:
    """An empty folder in a workspace of its own, by default among the system's temporary files."""
    folder = with_room(Path(parent or tempfile.gettempdir(), f"{prefix}{os.urandom(6).hex()}.partial").absolute())
    # On Windows, what is made in a private folder would stay private once it has moved out.
    folder.mkdir(0o777 if sys.platform == "win32" else 0o700, parents=True)
    with workspace(folder):
        (folder / _FILES).mkdir()
        yield folder / _FILES


def tidy(inputs: Sequence[str | Path], outputs: Sequence[Path], work_dir: Path | None = None) -> None:
    """Winds up what killed runs left in the places that a command is about to use."""
    places = {place for output in map(real, outputs) for place in (output, output.parent)}
    places |= {real(work_dir)} if work_dir else set()
    with suppress(FileNotFoundError):  # there may be nowhere to write at all
        places.add(real(tempfile.gettempdir()))
    for given in inputs:
        remove_leftovers(real(given), prefix=EXCHANGE)
    for place in places:
        remove_leftovers(place, inputs)


def remove_leftovers(parent: Path, inputs: Sequence[str | Path] = (), prefix: str = "") -> None:
    """Winds up the free workspaces in `parent`, except those that hold any of the `inputs`."""
    with suppress(OSError):
        named = [with_room(parent / name) for name in os.listdir(parent) if name.startswith(prefix)]
        for folder in filter(is_workspace, named):
            if any(is_within(given, folder) for given in inputs):
                _given_as_input.add(folder)
            with suppress(OSError, WcompressError):
                if _may_wind_up(folder):
                    with workspace(folder, is_leftover=True):
                        pass


def is_workspace(path: Path) -> bool:
    """Whether its run is alive or not. Such a folder is no part of the folder that it lies in."""
    try:
        is_named = _LAYOUT.fullmatch(f"{path.name}/{LOCK}") is not None and not is_link(path)
        return is_named and all(_LAYOUT.fullmatch(f"{path.name}/{name}") for name in os.listdir(path))
    except OSError as error:
        return isinstance(error, FileNotFoundError)  # its run has just ended


def has_solved_weights(folder: Path) -> bool:
    return folder.name.endswith(WORK_SUFFIX) and any(folder.glob(f"*/*{ENTRY_SUFFIX}"))


def clear(folder: Path, keep: Collection[str] = ()) -> None:
    """Empties a held workspace as far as it can. The lock stays, so that nobody starts on it meanwhile."""
    with suppress(OSError):
        for name in set(os.listdir(folder)) - {LOCK, *keep}:
            remove(folder / name)


def _wind_up(folder: Path) -> None:
    undo_exchange(folder)
    if has_solved_weights(folder):
        remove(folder / SCRATCH)
    else:
        clear(folder, keep=[CLAIMS] if Claims(folder / CLAIMS) else [])


def _may_wind_up(leftover: Path) -> bool:
    """An exchange is undone whoever began it, since the model lacks files until then."""
    is_this_users = sys.platform == "win32" or leftover.lstat().st_uid == os.geteuid()
    return (is_this_users or leftover.name == EXCHANGE) and leftover not in _given_as_input


@contextmanager
def _locked(folder: Path, *, is_leftover: bool) -> Iterator[None]:
    # A soft lock would outlast a kill.
    lock = FileLock(folder / LOCK, thread_local=False, fallback_to_soft=False)
    try:
        if not _acquired(lock, seconds=0 if is_leftover else _PATIENCE_SECONDS):
            raise WcompressError(f"Another run is writing in {folder}. Wait for it, or stop it.")
    except OSError as error:
        if is_leftover or error.errno not in _NO_LOCKS:  # without locks a run goes on, but none can be told to be dead
            raise WcompressError(f"Cannot write {folder}: {error.strerror or error}.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses, and there the release deletes it
            (folder / LOCK).unlink()
        lock.release()
        remove_if_empty(folder)


def _acquired(lock: FileLock, seconds: float) -> bool:
    for _ in range(_TRIES):
        # Its last holder may remove the folder at any moment, and each try makes that again.
        with suppress(FileNotFoundError, FileExistsError, Timeout):
            lock.acquire(timeout=seconds / _TRIES)
            return True
    return False
