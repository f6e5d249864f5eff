"""A checkpoint to 4 bits in one command: time, memory and scratch disk, beside optimum-cli."""

import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from ..archive.safetensors import safetensors_tensors
from ..output.record import read_record
from ..primitives.errors import WcompressError
from ..primitives.formats import Scheme
from ..quantization.request.method import EFFORTS
from ..system.leftovers import temporary_folder
from ..system.terminal import activity
from .processes import measure
from .results import Results, Settings, selected

PEER = "optimum-cli"
_USUAL = ("fast", "balanced", PEER)


def bench_checkpoint(folder: Path, settings: Settings, dataset: str | None) -> Results:
    """Every contender starts with the checkpoint out of the system's cache. Outputs are written beside it."""
    shards = sorted(folder.glob("*.safetensors"))
    if sys.platform != "linux" or not shards:
        raise WcompressError(f"--checkpoint needs Linux, and {folder} must hold a language model's .safetensors files.")
    if (scheme := settings.scheme).format.name not in ("int4_asym", "int4_sym"):
        raise WcompressError("--checkpoint compares int4_asym or int4_sym.")
    count = sum(math.prod(tensor.shape) for shard in shards for tensor in safetensors_tensors(shard))
    rows = []
    for name in selected((*EFFORTS, PEER), settings.only or _USUAL):
        for shard in shards:
            with shard.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with temporary_folder(folder.resolve().parent) as work, activity(name):
            row = _watched(name, _command(name, folder, work / "out", scheme, dataset), work, settings.threads)
            solving = None if name == PEER else read_record(work / "out").report.seconds
        rows.append({"contender": name, **row, "after_export_s": solving, "ns_a_weight": 1e9 * row["seconds"] / count})
    if peer := next((dict(row) for row in rows if row["contender"] == PEER), None):
        for row in rows:
            row["times_as_fast"] = peer["seconds"] / row["seconds"]
            row["share_of_memory"] = row["peak_mb"] / peer["peak_mb"]
    return settings.results(rows, weights=count)


def _command(name: str, source: Path, output: Path, scheme: Scheme, dataset: str | None) -> list[str]:
    flags = ["--weight-format", "int4", "--group-size", str(scheme.group_size or -1)]
    flags += ["--sym"] * scheme.format.symmetric
    if name == PEER:
        peer = [sys.executable, "-P", "-m", "optimum.commands.optimum_cli", "export", "openvino"]
        return [*peer, "-m", str(source), "--task", "text-generation-with-past", *flags, str(output)]
    flags += ["--dataset", dataset] if dataset and name != "fast" else []
    ours = [sys.executable, "-P", "-m", "wcompress", "compress"]
    return [*ours, str(source), "-o", str(output), "--effort", name, *flags]


def _watched(name: str, command: Sequence[str], work: Path, threads: int) -> dict[str, Any]:
    """Peaks over the process and its children, and over all that they write."""
    samples = [(0, 0, 0)]

    def sample(parent: psutil.Process) -> None:
        memory = [each.memory_info() for each in (parent, *parent.children(recursive=True))]
        resident = sum(each.rss for each in memory)
        samples.append((resident, resident - sum(each.shared for each in memory), _bytes_under(work)))

    (work / "tmp").mkdir()
    variables = {"TMPDIR": str(work / "tmp"), "NNCF_CI": "1", "CI": "true"}  # the last two: no telemetry
    seconds = measure(name, command, threads, variables, sample).wall_seconds
    peak, unbacked, disk = map(max, zip(*samples, strict=True))
    output = _bytes_under(work / "out")
    sizes = {"peak_mb": peak, "unbacked_mb": unbacked, "scratch_mb": max(0, disk - output), "output_mb": output}
    return {"seconds": seconds, **{key: size / 1e6 for key, size in sizes.items()}}


def _bytes_under(folder: Path) -> int:
    files = (file.stat() for file in folder.rglob("*"))
    return sum({status.st_ino: 512 * status.st_blocks for status in files}.values())
