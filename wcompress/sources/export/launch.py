"""Has optimum export a Hugging Face model, in a process of its own.

That process's memory, with Torch and the float model in it, is free again before compression starts, and the
exporter's many warnings stay off the user's screen.
"""

import json
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ...primitives.errors import WcompressError, warn
from ...system.children import child_process
from ..jobs import Outcome, outcome_of
from ..request import SourceRequest
from .environment import environment_with, optional_imports

NEEDS = "it needs the version "  # goes on with a requirement, and then the version that is installed
EXPORTER = ("optimum-intel>=2.2,<3", "pillow", "timm")


def has_optimum() -> bool:
    return bool(find_spec("optimum") and find_spec("optimum.intel"))


def has_diffusers() -> bool:
    return find_spec("diffusers") is not None


def export_model(source: str, label: str, output: Path, request: SourceRequest, links: bool) -> None:
    """`source` is a folder or an id. With `links`, the weights stay in the checkpoint's files."""
    arguments = source, str(output), request.task or "auto", request.trust_remote_code, links, request.variant
    packages = [] if has_optimum() else [environment_with(EXPORTER)]
    outcome = _run(label, packages, *arguments)
    if request.isolated_export and (need := _need_in(outcome)):
        shutil.rmtree(output)
        output.mkdir()
        outcome = _run(label, [environment_with([need[0], *optional_imports()]), *packages], *arguments)
    elif need := _need_in(outcome):
        raise WcompressError(
            f"Cannot export {label}: optimum-intel exports this architecture only with {need[0]}, and {need[1]} is "
            f'installed. Add `isolated_export`, which leaves your packages as they are, or run: pip install "{need[0]}"'
        )
    if outcome.failure:
        raise WcompressError(f"Cannot export {label}: {outcome.failure}")
    for note in outcome.notes:
        warn(note)


def _need_in(outcome: Outcome) -> list[str]:
    failure = outcome.failure or ""
    return failure.removeprefix(NEEDS).split(", not ") if failure.startswith(NEEDS) else []


def _run(label: str, packages: Sequence[Path], *arguments: object) -> Outcome:
    with child_process("wcompress.sources.export.process", json.dumps(arguments), *map(str, packages)) as process:
        return outcome_of(process, f"Exporting {label}")
