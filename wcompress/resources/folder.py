"""The work folder: the workspace that lasts from the start of a run until the output is in place."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.weight import Schemes
from ..primitives.errors import WcompressError
from ..system.claims import Claims
from ..system.leftovers import CLAIMS, SCRATCH, WORK_SUFFIX, clear, has_solved_weights, workspace
from ..system.pinned import remove_if_empty
from ..system.places import real, with_room
from ..system.stamps import SourceChanged
from ..system.terminal import size_text
from .store import DiskWeightStore, store_bytes, store_name


class WorkFolder:
    def __init__(
        self, output: Path, parent: Path | None = None, resumes: bool = True, packs: bool = False, command: str = ""
    ) -> None:
        """It is a folder of its own, since all that it holds is deleted. With `packs`, the output is an archive."""
        self._output, self._resumes, self._packs = real(output), resumes, packs
        if parent is None:
            is_inside = self._output.is_dir() and not os.access(self._output.parent, os.W_OK)
            parent = self._output if is_inside else self._output.parent
        self.path = with_room(real(parent) / f".{self._output.name}{WORK_SUFFIX}")
        self.scratch = self.path / SCRATCH  # what a later run cannot use
        self.claims = Claims(self.path / CLAIMS, command)

    @contextmanager
    def held(self) -> Iterator["WorkFolder"]:
        """After a failure the folder stays, if a later run can go on from it."""
        absent = [folder for folder in self.path.parents if not os.path.exists(folder)]
        try:
            with workspace(self.path), self._kept_if_it_resumes(), self._explaining_a_full_disk():
                self.scratch.mkdir(exist_ok=True)
                yield self
        except BaseException:
            for folder in absent:
                remove_if_empty(folder)
            raise

    @contextmanager
    def _kept_if_it_resumes(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            may_resume = self._resumes and not isinstance(error, SourceChanged)
            if may_resume and has_solved_weights(self.path):
                error.add_note(f"The solved weights stay in {self.path}, and the same command goes on from them.")
            elif not (may_resume and isinstance(error, KeyboardInterrupt)):  # after Ctrl-C, its claims stay
                clear(self.path)
            raise
        clear(self.path)

    @contextmanager
    def _explaining_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise WcompressError(f"Cannot write {self.path}: {error.strerror}.") from None

    def check_room(self, schemes: Schemes, kept_bytes: int, other_bytes: int) -> None:
        """Refuses if a disk has no room for the store, the model's `kept_bytes` and `other_bytes` of scratch."""
        folder, beside = (
            self.path / store_name(schemes),
            next(filter(Path.is_dir, (self._output, *self._output.parents))),
        )
        output = kept_bytes + sum(weight.bytes_as(scheme) for weight, scheme in schemes.items())
        here = store_bytes(schemes) + kept_bytes + other_bytes - sum(map(_taken, folder.glob("*")))
        there = kept_bytes + output * self._packs
        places = {self.path: here, beside: there + output}
        if beside.stat().st_dev == self.path.stat().st_dev:  # the store's files then become the output's
            places = {self.path: here + there}
        for place, needed in places.items():
            if needed > (free := shutil.disk_usage(place).free):
                raise WcompressError(
                    f"This needs about {size_text(needed)} on the disk of {place}, but only {size_text(free)} is free. "
                    "Make room, or choose another disk with `output` or `work_dir`."
                )

    def store(self, schemes: Schemes) -> DiskWeightStore:
        return DiskWeightStore(self.path / store_name(schemes), schemes)


def _taken(file: Path) -> int:
    status = file.stat()
    return 512 * status.st_blocks if hasattr(status, "st_blocks") else status.st_size
