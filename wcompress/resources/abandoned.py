"""What is worth keeping of a work folder whose run has ended. Every command asks, so this imports nothing heavy."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..system.leftovers import WORK_SUFFIX, folders_to_clean, is_work_folder
from ..system.locks import clear, holding
from .claims import Claims

ENTRY_SUFFIX = ".entry"
CLAIMS, SCRATCH = "output", "scratch"


def keep_what_resumes(folder: Path, with_claims: bool = True) -> bool:
    """Deletes the rest of a held work folder. Says whether it has solved weights."""
    solved = any(folder.glob(f"*/*{ENTRY_SUFFIX}"))
    keep = {path.name for path in folder.glob("*") if solved and path.name != SCRATCH}
    clear(folder, keep | ({CLAIMS} if with_claims and Claims(folder / CLAIMS) else set()))
    return solved


def remove_abandoned_work(parent: Path, inputs: Sequence[str | Path] = ()) -> None:
    """From the work folders in `parent` that no run holds, and that hold none of the `inputs`."""
    for folder in filter(is_work_folder, folders_to_clean(parent, WORK_SUFFIX, inputs)):
        with suppress(OSError), holding(folder, to_clean=True):
            keep_what_resumes(folder)
