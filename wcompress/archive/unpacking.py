"""Archives back into files."""

import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from ..files.atomic import staged
from ..files.output import check_output
from ..primitives.errors import WcompressError
from ..terminal import size_text
from .reader import Reader, open_archive
from .summary import ArchiveSummary, summary_of


def verify(archive: str | Path, *, threads: int | None = None) -> ArchiveSummary:
    """Decodes every chunk and checks it, writing nothing. Damage raises `WcompressError`, which names the place."""
    with open_archive(archive, threads) as reader:
        deque(reader.contents("Verifying"), maxlen=0)
    return summary_of(Path(archive), reader.index)


def unpack(
    archive: str | Path, output: str | Path, *, threads: int | None = None, force: bool = False
) -> ArchiveSummary:
    """Restores an archive's files in the folder `output`: all of them, or none."""
    output = Path(output).expanduser()
    with open_archive(archive, threads) as reader:
        in_use = any(path.resolve().is_relative_to(output.resolve()) for path in (Path(), Path(archive).expanduser()))
        if in_use or not _holds_only_its_files(output, reader):
            check_output(output, str(archive), force)
        elif not force:
            raise WcompressError(f"{output} exists. Pass --force to replace it.")
        summary = summary_of(Path(archive), reader.index)
        with staged(output) as draft:
            draft.mkdir()
            if summary.original_bytes > (free := shutil.disk_usage(draft).free):
                sizes = f"{size_text(summary.original_bytes)}, and {size_text(free)} are free"
                raise WcompressError(f"Unpacking {archive} to {output} takes {sizes}.")
            _write_files(reader, draft)
    return summary


def _holds_only_its_files(folder: Path, reader: Reader) -> bool:
    """As after an earlier unpacking. Replacing such a folder loses nothing else."""
    if not folder.is_dir() or not any(folder.iterdir()):
        return False
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return all(path.relative_to(folder).as_posix() in reader.files for path in files)


def _write_files(reader: Reader, folder: Path) -> None:
    """The folder is new and an archive holds no links, so no name can pass through one."""

    def place(name: str) -> Path:
        if not (folder / name).resolve().is_relative_to(folder):  # as the names of Windows's devices
            raise WcompressError(f"{reader.label} holds the name {name!r}, which is no file's on this system.")
        return folder / name

    for name in reader.index.empty_folders:
        place(name).mkdir(parents=True)
    with closing(reader.contents("Unpacking")) as contents:
        for file in reader.index.files:
            path = place(file.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as out:  # where letter case does not count, two names may be one
                out.writelines(data.data for data in islice(contents, len(file.chunks)))


@contextmanager
def unpacked(archive: Path, parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder with the archive's files."""
    with tempfile.TemporaryDirectory(prefix="wcompress-", dir=parent) as work:
        unpack(archive, Path(work) / archive.name)
        yield Path(work) / archive.name
