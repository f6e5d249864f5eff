"""The work folder. It lasts from the start of a run until the output is in place, and only one run holds it."""

import errno
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..files.atomic import remove_drafts
from ..primitives.errors import WcompressError
from ..primitives.formats import Scheme
from ..site import Site
from ..terminal import size_text
from .shelf import Shelf, shelf_bytes, shelf_name

ENTRY_SUFFIX = ".entry"


class WorkFolder:
    def __init__(self, output: Path, parent: Path | None = None, resumes: bool = True, packs: bool = False) -> None:
        """It is a folder of its own, since all that it holds is deleted. With `packs`, the output is an archive."""
        self._output, self._resumes, self._packs = output.resolve(), resumes, packs
        self.path = (parent or self._output.parent).resolve() / f".{self._output.name}.wcompress"
        self.scratch = self.path / "scratch"  # what a later run cannot use
        self._mark = self.path / "output"
        if self.path.is_relative_to(self._output):
            raise WcompressError("The output folder is replaced as a whole. Choose a --work-dir outside it.")

    @contextmanager
    def held(self) -> Iterator["WorkFolder"]:
        """After a failure the folder stays, if it has solved weights."""
        made = [folder for folder in self.path.parents if not folder.exists()]
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                _lock(stack.enter_context((self.path / "lock").open("wb")).fileno())
                shutil.rmtree(self.scratch, ignore_errors=True)
                self.scratch.mkdir(exist_ok=True)
            except BlockingIOError:
                raise WcompressError(f"Another run is writing {self._output}. Wait for it, or stop it.") from None
            except OSError as error:
                raise WcompressError(f"Cannot write {self.path}: {error.strerror or error}.") from None
            remove_drafts(self._output)
            try:
                with self._explaining_a_full_disk():
                    yield self
            except BaseException as error:
                resumes = self._resumes and any(self.path.glob(f"*/*{ENTRY_SUFFIX}"))
                shutil.rmtree(self.scratch if resumes else self.path, ignore_errors=True)
                with suppress(OSError):
                    for folder in made:
                        folder.rmdir()
                if resumes:
                    error.add_note(f"The solved weights stay in {self.path}, and the same command goes on from them.")
                raise
            shutil.rmtree(self.path, ignore_errors=True)

    @contextmanager
    def _explaining_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise WcompressError(f"Cannot write {self.path}: {error.strerror}.") from None

    def check_room(self, schemes: Mapping[Site, Scheme], kept_bytes: int, other_bytes: int) -> None:
        """Refuses if a disk has no room for the shelf, the model's `kept_bytes` and `other_bytes` of scratch."""
        folder, beside = self.path / shelf_name(schemes), next(filter(Path.exists, self._output.parents))
        output = kept_bytes + sum(site.bytes_as(scheme) for site, scheme in schemes.items())
        here = shelf_bytes(schemes) + kept_bytes + other_bytes - sum(map(_taken, folder.glob("*")))
        there = kept_bytes + output * self._packs
        places = {self.path: here, beside: there + output}
        if beside.stat().st_dev == self.path.stat().st_dev:  # the shelf's files then become the output's
            places = {self.path: here + there}
        for place, needed in places.items():
            if needed > (free := shutil.disk_usage(place).free):
                raise WcompressError(
                    f"This needs about {size_text(needed)} on the disk of {place}, but only {size_text(free)} is free. "
                    "Make room, or choose another disk with -o or --work-dir."
                )

    def shelf(self, schemes: Mapping[Site, Scheme]) -> Shelf:
        return Shelf(self.path / shelf_name(schemes), schemes)

    def claim(self, draft: Path) -> None:
        """Notes what is about to become the output, so that a run that is stopped after that may replace it."""
        self._mark.write_text(_identity(draft), encoding="utf-8")

    @property
    def owns_output(self) -> bool:
        return (
            self._mark.is_file()
            and self._output.exists()
            and self._mark.read_bytes() == _identity(self._output).encode()
        )


def _identity(path: Path) -> str:
    """It stays the same when the path is renamed."""
    status = path.stat()
    return f"{status.st_ino} {status.st_mtime_ns}"


def _taken(file: Path) -> int:
    status = file.stat()
    return 512 * status.st_blocks if hasattr(status, "st_blocks") else status.st_size


def _lock(descriptor: int) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
