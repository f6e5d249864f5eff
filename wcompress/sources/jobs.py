"""How a child process tells its parent what went wrong, and what the user should know."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NoReturn

from ..system.children import sudden_end
from ..system.terminal import activity

_FAILURE = "wcompress job failed: "
_NOTE = "wcompress job notes: "


@dataclass(frozen=True)
class Outcome:
    failure: str | None
    notes: list[str]


def outcome_of(process: "subprocess.Popen[str]", label: str) -> Outcome:
    """Waits for the child. All else that it prints stays off the user's screen."""
    with activity(label) as show:
        return outcome_in(process.stdout or (), process, show)


def outcome_in(
    lines: Iterable[str], process: "subprocess.Popen[str]", show: Callable[[str], object] = lambda line: None
) -> Outcome:
    """From all that the child has still to say."""
    last, failure, notes = "no message", None, []
    for line in filter(None, map(str.strip, lines)):
        last = line
        if _FAILURE in line:
            failure = line.partition(_FAILURE)[2]
        elif _NOTE in line:
            notes.append(line.partition(_NOTE)[2])
        elif "%|" in line:  # a download's own bar, with its time left
            show(line)
    status = process.wait()
    if end := sudden_end(status):
        failure = f"its process {end}"
    return Outcome((failure or last) if status else None, notes)


def serve(job: Callable[[], Iterable[str]], explained: Callable[[Exception], str]) -> NoReturn:
    """In the child. The job returns its notes."""
    try:
        status, lines = 0, [f"{_NOTE}{note}" for note in job()]
    except Exception as error:
        status, lines = 1, [f"{_FAILURE}{explained(error)}"]
    sys.stderr.flush()
    print("", *lines, sep="\n", flush=True)
    os._exit(status)  # taking the libraries and the model apart would take seconds
