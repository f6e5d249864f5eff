"""Archives back into files."""

import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from ..ir.destination import Destination
from ..ir.three_bits import is_file_for_another_runtime
from ..primitives.errors import WcompressError, warn
from ..system.atomic import staged_folder
from ..system.leftovers import is_workspace, temporary_folder, tidy
from ..system.places import is_a_files_name, is_direct, is_real_folder, names_in
from ..system.terminal import size_text
from .reader import Reader, open_archive
from .summary import ArchiveSummary, summary_of

_MODEL_FILES = (".xml", ".bin", ".safetensors")


def verify(archive: str | Path, *, threads: int | None = None) -> ArchiveSummary:
    """Decodes every chunk and checks it, writing nothing. Damage raises `WcompressError`, which names the place."""
    with open_archive(archive, threads) as reader:
        deque(reader.contents("Verifying"), maxlen=0)
    return summary_of(Path(archive), reader.index)


def unpack(
    archive: str | Path, output: str | Path, *, threads: int | None = None, force: bool = False
) -> ArchiveSummary:
    """Restores an archive's files in the folder `output`: all of them, or none.

    With `force` they replace the model that is there. Its folder's other files stay as they are.
    """
    output = Path(output).expanduser()
    tidy([archive], [output])
    summary, graphs = _unpack(archive, output, threads, force)
    for xml in filter(is_file_for_another_runtime, graphs):
        message = (
            f"{xml} has 3-bit weights for another version of OpenVINO, which this one cannot run. Compress it again, "
            "which repacks them without loss."
        )
        warn(message)
    return summary


def _unpack(archive: str | Path, output: Path, threads: int | None, force: bool) -> tuple[ArchiveSummary, list[Path]]:
    """It also gives the graphs that have 3-bit weights."""
    with open_archive(archive, threads) as reader:
        destination = Destination(output, force, archive, also_own=partial(_unpacked_before, reader))
        destination.check()
        summary = summary_of(Path(archive), reader.index)
        with staged_folder(output, destination.make_way) as draft:
            if summary.original_bytes > (free := shutil.disk_usage(draft).free):
                sizes = f"{size_text(summary.original_bytes)}, and {size_text(free)} are free"
                raise WcompressError(f"Unpacking {archive} to {output} takes {sizes}.")
            _write_files(reader, draft)
    narrow = (file for file in reader.index.files if any(tensor.type == "u3" for tensor in file.tensors))
    return summary, [(output / file.name).with_suffix(".xml") for file in narrow]


def _unpacked_before(reader: Reader, folder: Path) -> set[str]:
    """The archive's weights and graphs that are in the folder, or all its files if the folder holds just those."""
    there = {name for name in reader.files if is_direct(folder, name) and (folder / name).is_file()}
    if len(there) == len(reader.files):
        names = (name for name in names_in(folder) if not is_real_folder(folder / name))
        if all(name in there or is_workspace(folder / Path(name).parts[0]) for name in names):
            return there
    weights = {Path(file.name).with_suffix("") for file in reader.index.files if file.tensors}
    models = (name for name in there if name.lower().endswith(_MODEL_FILES))
    return {name for name in models if Path(name).with_suffix("") in weights}


def _write_files(reader: Reader, folder: Path) -> None:
    """The folder is new and an archive holds no links, so no name can pass through one."""

    def place(name: str) -> Path:
        if not (is_a_files_name(name) and (folder / name).resolve().is_relative_to(folder)):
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
    with temporary_folder(parent) as work:
        _unpack(archive, work / archive.name, None, False)
        yield work / archive.name
