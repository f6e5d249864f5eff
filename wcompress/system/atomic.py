"""Results appear whole under their name, or not at all."""

import errno
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

from ..primitives.errors import WcompressError
from .exchange import exchange, keep_mode, move_new
from .leftovers import EXCHANGE, remove_leftovers, temporary_folder, workspace
from .pinned import is_pinned, patiently
from .places import real, with_room


@contextmanager
def staged(path: Path, check: Callable[[], object] | None = None) -> Iterator[Path]:
    """Yields a path to write a file or a new folder to, which then moves to `path`.

    If something is there by then, `check` may refuse to replace it, by raising `WcompressError`.
    """
    path = with_room(real(path))
    with _draft(path, path.parent) as draft:
        yield draft
        try:
            move_new(draft, path)
        except FileExistsError:
            with _kept_if_refused(draft, path):
                if check is not None:
                    check()
            keep_mode(path, draft)
            patiently(lambda: draft.replace(path))


@contextmanager
def staged_folder(path: Path, outgoing: Callable[[Path], Collection[str]]) -> Iterator[Path]:
    """Yields an empty folder whose files then move to `path`. A folder that is there stays, with its permissions.

    `outgoing` is then given the draft, and names the files that make way for it, or raises `WcompressError`.
    """
    path = with_room(real(path))
    is_inside = path.is_dir() and not _is_reached_from_beside(path)
    with _draft(path, path if is_inside else path.parent) as draft:
        draft.mkdir()
        yield draft
        with _kept_if_refused(draft, path):
            try:
                move_new(draft, path)
            except OSError:
                if not os.path.lexists(path):
                    raise
                if not path.is_dir():
                    raise WcompressError(f"{path} is a file. The output is a folder.") from None
                with workspace(path / EXCHANGE) as aside:
                    exchange(draft, outgoing(draft), aside)


def write_text(path: Path, text: str, check: Callable[[], object] | None = None) -> None:
    with staged(path, check) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def check_writable(path: Path) -> None:
    """By trying, since permissions do not tell of read-only disks or of names that are too long."""
    path = with_room(real(path))
    with _explained(path):
        home = path if path.is_dir() else next(filter(os.path.lexists, path.parents))
        with temporary_folder(home, prefix=f".{path.name}."):
            pass


def check_file_output(path: Path, is_of_kind: Callable[[Path], bool], kind: str, force: bool) -> None:
    """A file is replaced only with `force`, and only by another of its `kind`, such as "a plan"."""
    place = real(path)
    if not os.path.lexists(place):
        return
    if not (place.is_file() and is_of_kind(place)):
        raise WcompressError(f"{path} exists, and is not {kind}. Choose another name.")
    if not force:
        raise WcompressError(f"{path} exists. Pass `force` to replace it.")
    check_replaceable(place)


def check_replaceable(file: Path) -> None:
    if is_pinned(file):
        raise WcompressError(f"{file} is in use or locked, so it cannot be replaced. Close the program that has it.")


def _is_reached_from_beside(folder: Path) -> bool:
    """Whether a draft can be made beside the folder and renamed into it, which keeps the folder clean meanwhile."""
    if not os.access(folder.parent, os.W_OK) or folder.stat().st_dev != folder.parent.stat().st_dev:
        return False
    absent = uuid4().hex
    try:  # a bind mount has its parent's device, and shows only in how a rename fails
        os.rename(folder.parent / absent, folder / absent)
    except OSError as error:
        return error.errno == errno.ENOENT
    return True


@contextmanager
def _draft(path: Path, home: Path) -> Iterator[Path]:
    with _explained(path):
        remove_leftovers(home, prefix=f".{path.name}.")
        with temporary_folder(home, prefix=f".{path.name}.") as folder:
            yield folder / path.name


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WcompressError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def _kept_if_refused(draft: Path, path: Path) -> Iterator[None]:
    """Finished work whose place was taken meanwhile gets a name of its own: beside that place, or else in it."""
    try:
        yield
    except WcompressError as error:
        stem, suffix = (path.name, "") if draft.is_dir() else (path.stem, path.suffix)
        for home in (path.parent, path):
            names = (home / f"{stem}-new{'' if number == 1 else number}{suffix}" for number in count(1))
            with suppress(OSError):
                move_new(draft, free := next(name for name in names if not os.path.lexists(name)))
                raise WcompressError(f"{error} This run's result is kept as {free}.") from None
        raise
