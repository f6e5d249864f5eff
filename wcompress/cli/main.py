"""Runs a command: its result goes to standard output, and a failure is one line on standard error."""

import gc
import importlib
import io
import json
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from ..system.pinned import leaving_nothing_pinned
from ..system.terminal import printable, silenced
from .interrupts import interrupts_deferred
from .printing import show

_NOT_MET = 3  # the exit status where the work was done, and a requirement failed


class Result(Protocol):
    """Printed as it is, or as JSON."""

    def to_dict(self) -> dict[str, Any]: ...


@leaving_nothing_pinned
def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(argv)
    except KeyboardInterrupt as error:
        _say("error", _with_notes("Interrupted.", error))
        return 130


def _run(argv: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name, or the help, may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with interrupts_deferred(), warnings.catch_warnings(action="ignore"), _importing(is_own_process=argv is None):
        from ..system.quiet import block_telemetry, claim_process, import_openvino_runtime
        from .parser import parse
        from .paths import paths_read, paths_written

        arguments = parse(argv)
        block_telemetry()
        if arguments.command != "bench":
            import_openvino_runtime()
            if argv is None:
                claim_process()
        from ..primitives.errors import WcompressError, WcompressWarning
        from ..system.leftovers import tidy

        command = importlib.import_module(f"{__package__}.{arguments.command}")

    try:
        with warnings.catch_warnings(), silenced(arguments.quiet):
            warnings.simplefilter("ignore")
            warnings.simplefilter("default", WcompressWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", _with_flags(str(message), arguments.flags))
            if arguments.command not in ("compress", "decompose"):  # theirs is part of checking the outputs
                tidy(paths_read(arguments), paths_written(arguments))
            result: Result | None = command.run(arguments)
        if result is not None:
            text = json.dumps(result.to_dict(), indent=2) if arguments.json else str(result)
            show("".join(f"{printable(line)}\n" for line in text.split("\n")))
    except BrokenPipeError:  # as in `wcompress inspect MODEL | head`
        sys.stdout = None
        return 141
    except (WcompressError, OSError) as error:
        _say("error", _with_flags(_with_notes(str(error), error), arguments.flags))
        return 1
    except MemoryError as error:
        _say("error", _with_notes("Out of memory.", error))
        return 1
    return 0 if getattr(result, "passed", True) else _NOT_MET


@contextmanager
def _importing(is_own_process: bool) -> Iterator[None]:
    """Imports make next to no garbage, so the collector need not look at what they make, now or later."""
    if is_own_process:
        gc.disable()
    try:
        yield
    finally:
        if is_own_process:
            gc.freeze()
            gc.enable()


def _with_flags(message: str, flags: Mapping[str, str]) -> str:
    """A message names an argument in backticks, as Python spells it."""
    return re.sub(r"`(\w+)`", lambda name: flags.get(name[1], name[0]), message)


def _with_notes(message: str, error: BaseException) -> str:
    return " ".join([message, *getattr(error, "__notes__", ())])


def _say(kind: str, message: object) -> None:
    print(f"wcompress: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
