"""Models into archives."""

from collections.abc import Callable
from pathlib import Path

import openvino as ov

from ..primitives.errors import WcompressError, one_of
from ..primitives.parallel import thread_count
from ..system.atomic import check_file_output, check_writable, staged
from ..system.leftovers import tidy
from ..system.places import is_within, real
from .reader import is_archive
from .sources import listed
from .streams import CODERS
from .summary import ArchiveSummary, summary_of
from .writer import write_archive


def pack(
    model: str | Path | ov.Model, output: str | Path, coder: str, threads: int | None, force: bool
) -> ArchiveSummary:
    coder, threads, output = one_of(coder, CODERS, "The coder"), thread_count(threads), Path(output).expanduser()
    source = str(model) if isinstance(model, str | Path) else None
    check_archive_output(output, source, force)
    check_writable(output)
    tidy([source] if source else [], [output])
    return write_packed(model, output, coder, threads, lambda: check_archive_output(output, source, force))


def write_packed(
    model: str | Path | ov.Model,
    output: Path,
    coder: str,
    threads: int,
    check: Callable[[], object],
    finish: Callable[[Path], object] = lambda _: None,
) -> ArchiveSummary:
    """`finish` sees the archive before it takes its place, and `check` may refuse to replace what is there."""
    with listed(model, leave_out=real(output)) as listing, staged(output, check) as draft:
        with draft.open("wb") as archive:
            index = write_archive(archive, listing.sources, listing.empty_folders, coder, threads)
        finish(draft)
    return summary_of(output, index)


def check_archive_output(output: Path, source: str | None, force: bool) -> None:
    """Refuses an output that would destroy something."""
    if source is not None and is_within(source, output):
        raise WcompressError(f"Writing to {output} would replace the input. Choose another name.")
    check_file_output(output, is_archive, "an archive", force)
