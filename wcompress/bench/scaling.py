"""The share of each effort's work that more cores do not shorten, by Amdahl's law from one thread and from all."""

import json
import statistics
from pathlib import Path
from typing import Any

from ..primitives.errors import WcompressError
from ..quantization.request.method import EFFORTS
from ..system.leftovers import temporary_folder
from ..system.terminal import progress
from .model import effort_options, model_file
from .processes import measure, worker_command
from .results import Results, Settings, selected

_PROJECTED_CORES = (8, 16)


def bench_scaling(folder: Path, settings: Settings) -> Results:
    if settings.threads < 2:
        raise WcompressError("--scaling compares one thread with more, so it needs two cores.")
    source, efforts = model_file(folder), selected(EFFORTS, settings.only)
    seconds: dict[tuple[str, int], list[dict[str, float]]] = {
        (e, count): [] for e in efforts for count in (1, settings.threads)
    }
    with temporary_folder() as work, progress("Timing", settings.repeats * len(seconds)) as advance:
        warming = worker_command("fast", source, work / "model.xml", effort_options(source, settings, "fast"))
        measure("fast", warming, settings.threads)  # the file cache
        for _ in range(settings.repeats):
            for (effort, threads), found in seconds.items():
                command = worker_command(effort, source, work / "model.xml", effort_options(source, settings, effort))
                found.append(json.loads(measure(effort, command, threads).last_line))
                advance(1)
    rows = []
    for effort in efforts:
        alone, together = (seconds[effort, threads] for threads in (1, settings.threads))
        one, many = (statistics.median(each["seconds"] for each in runs) for runs in (alone, together))
        busy = statistics.median(each["busy_seconds"] / each["seconds"] for each in together)
        rows.append(scaling_row(effort, one, many, settings.threads) | {"busy_cores": busy})
    return settings.results(rows, repeats=settings.repeats)


def scaling_row(effort: str, alone: float, together: float, threads: int) -> dict[str, Any]:
    """Waiting for memory counts as serial too."""
    serial = max(0.0, (threads * together / alone - 1) / (threads - 1))
    projected = {f"projected_{cores}_cores_s": alone * (serial + (1 - serial) / cores) for cores in _PROJECTED_CORES}
    return {"contender": effort, "one_thread_s": alone, "all_threads_s": together, "serial_share": serial, **projected}
