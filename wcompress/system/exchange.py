"""Exchanges some of a folder's files for others, and touches nothing else in it.

All the old files leave before the first new one comes, so the two never mix. The old ones wait aside, in a workspace
in the folder, and go back if that is wound up before the exchange is complete.
"""

import errno
import json
import os
import shutil
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from .pinned import patiently
from .places import is_direct, is_real_folder, names_in, stamp

_OLD, _JOURNAL = "old", "journal"


def exchange(new: Path, outgoing: Collection[str], aside: Path) -> None:
    """Moves what `new` holds into the folder that `aside` lies in, in place of the `outgoing` files."""
    folder, incoming = aside.parent, names_in(new)
    (aside / _JOURNAL).write_text(json.dumps({name: stamp(new / name) for name in incoming}), encoding="utf-8")
    for name in reversed(_graphs_last(outgoing)):
        if name in incoming and not (folder / name).is_symlink():
            keep_mode(folder / name, new / name)
        _move(folder / name, aside / _OLD / name)
    for name in _graphs_last(incoming):
        _move(new / name, folder / name)
    (aside / _JOURNAL).unlink()
    _remove_emptied(folder, set(outgoing) - set(incoming))


def undo_exchange(aside: Path) -> None:
    """Puts the old files back. Without a journal, the exchange had not begun or was complete."""
    if not (aside / _JOURNAL).is_file():
        return
    folder, old = aside.parent, aside / _OLD
    stamps = {name: value for name, value in _read_journal(aside / _JOURNAL).items() if is_direct(folder, name)}
    came = [name for name in stamps if stamp(folder / name) == stamps[name]]
    for name in reversed(_graphs_last(came)):
        (Path.rmdir if is_real_folder(folder / name) else Path.unlink)(folder / name)
    _remove_emptied(folder, stamps)
    kept = names_in(old) if is_real_folder(old) else []
    there = {name: stamp(folder / name) for name in kept if not is_real_folder(old / name)}
    # Another model may have been put there since, and the old one must not mix with that either.
    if all(found in (None, stamp(old / name)) for name, found in there.items()):
        for name in _graphs_last(name for name, found in there.items() if not found and is_direct(folder, name)):
            _move(old / name, folder / name)
    (aside / _JOURNAL).unlink()


def keep_mode(old: Path, new: Path) -> None:
    """A private file stays private, on a disk that knows of that."""
    with suppress(OSError):
        shutil.copymode(old, new)


def move_new(source: Path, target: Path) -> None:
    """Raises `FileExistsError` where a rename would replace a file, however late that came."""
    if sys.platform != "win32" and not source.is_symlink() and source.is_file():  # Windows's own rename refuses
        try:
            os.link(source, target)
        except OSError:  # it is taken, or the disk has no links
            pass
        else:
            source.unlink()
            return
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, f"{target} is in the way", str(target))
    patiently(lambda: source.rename(target))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if not (is_real_folder(source) and target.is_dir()):
        move_new(source, target)


def _graphs_last(names: Iterable[str]) -> list[str]:
    """Nothing loads without its .xml file, so a model has all its other files whenever it has that."""
    return sorted(names, key=lambda name: (name.lower().endswith(".xml"), "tokenizer" not in name, name))


def _read_journal(file: Path) -> dict[str, str]:
    """One that is cut short names nothing, since nothing moves until it is whole."""
    try:
        return {str(name): str(value) for name, value in dict(json.loads(file.read_bytes())).items()}
    except (ValueError, TypeError):
        return {}


def _remove_emptied(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
