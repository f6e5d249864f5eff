"""Runs a contender in a fresh process, and measures it from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from ..primitives.errors import WcompressError

Variables = Mapping[str, str] | None
Sampler = Callable[[psutil.Process], object]

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Measured:
    wall_seconds: float
    peak_mb: float | None
    last_line: str


def _pinned(threads: int) -> Callable[[], None] | None:
    """NNCF takes no thread count, so every contender is held to the same cores."""
    if not hasattr(os, "sched_setaffinity"):
        return None
    return partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:threads])


def measure(
    name: str, command: Sequence[str], threads: int, variables: Variables = None, sample: Sampler | None = None
) -> Measured:
    """With `sample`, that is called several times a second, and no peak is given."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start, environment = time.perf_counter(), {**os.environ, **(variables or {})}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, preexec_fn=_pinned(threads))
        peak_mb = None
        while sample and process.poll() is None:
            with suppress(psutil.Error, OSError, subprocess.TimeoutExpired):  # processes and files come and go
                sample(psutil.Process(process.pid))
                process.wait(_POLL_SECONDS)
        if not sample and hasattr(os, "wait4"):
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        process.wait()
        seconds = time.perf_counter() - start
        log.seek(0)
        last_line = (log.read().strip().splitlines() or ["killed"])[-1]
    if process.returncode:
        raise WcompressError(f"{name} failed: {last_line}")
    return Measured(seconds, peak_mb, last_line)


def worker_command(contender: str, source: Path, output: Path, options: dict[str, Any]) -> list[str]:
    arguments = json.dumps([contender, str(source), str(output), options])
    return [sys.executable, "-P", "-m", "wcompress.bench.worker", arguments]
