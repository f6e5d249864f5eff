"""What differs between the systems that the tests run on."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from wcompress.system import pinned, slots
from wcompress.system.leftovers import LOCK

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links, modes or signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


def slowly(*values, marks=()):
    return pytest.param(*values, marks=[pytest.mark.slow, *marks])


def on_windows_too(*values):
    return pytest.param(*values, marks=pytest.mark.windows)


def inodes_in_use():
    found = {int(line.split()[4]) for line in Path("/proc/self/maps").read_text().splitlines()}
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.add(descriptor.stat().st_ino)
    return found


def in_use(path, dir_fd=None):
    """The files at or below `path` that this process has open or mapped, under any of their names."""
    path = Path(path) if dir_fd is None else Path(os.readlink(f"/proc/self/fd/{dir_fd}"), path)
    inodes = inodes_in_use()
    files = (file for file in (path, *path.rglob("*")) if file.is_file() and not file.is_symlink())
    return [file for file in files if file.name != LOCK and file.stat().st_ino in inodes]


def pin_files(monkeypatch):
    """Windows's strictest rule, on Linux: no file in use is deleted, replaced or moved, nor is a folder with one.

    Wine is more lenient, since it moves such a folder.
    """

    def guarded(call):
        def refusing(*paths, **options):
            if any(in_use(path, options.get("dir_fd")) for path in paths):
                raise PermissionError(errno.EACCES, "The file is being used by another process", str(paths[0]))
            return call(*paths, **options)

        return refusing

    for name in ("unlink", "remove", "rename", "replace"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    for module in (pinned, slots):
        monkeypatch.setattr(module, "PINS_FILES", True)
