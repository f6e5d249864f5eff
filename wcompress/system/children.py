"""Runs a module in a child process that never outlives its parent, however that ends."""

import io
import os
import runpy
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_LAST_WORDS_SECONDS = 2.0
_WINDOWS_FAULTS = 0xC0000000  # a status from here up is the system's own


@contextmanager
def child_process(module: str, *arguments: str, listens: bool = False) -> Iterator["subprocess.Popen[str]"]:
    """As `python -m module arguments`, with all that it prints in `stdout`. One that `listens` has a `stdin`.

    Leaving the block stops the child, so read `stdout` to its end and call `wait` inside.
    """
    with ExitStack() as stack:
        inherited: tuple[int, ...] = ()
        if sys.platform == "win32":  # where a thread that waits on a pipe can hang the loading of a library
            lifeline = os.getpid()
        else:
            lifeline, held = os.pipe()
            stack.callback(os.close, lifeline)
            stack.callback(os.close, held)
            inherited = (lifeline,)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(lifeline), module, *arguments],
            stdin=subprocess.PIPE if listens else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=inherited,
            encoding="utf-8",
            errors="replace",
        )
        stack.enter_context(process)
        stack.callback(_stop, process)
        yield process


def sudden_end(status: int) -> str | None:
    """What a sentence about the child goes on with, if the system ended it."""
    if status < 0:
        return f"was killed by signal {-status}, perhaps for lack of memory"
    if status >= _WINDOWS_FAULTS:
        return f"was ended by Windows with the status {status:#x}, perhaps for lack of memory"
    return None


def _stop(process: "subprocess.Popen[str]") -> None:
    if process.poll() is None:
        process.kill()
        # On Windows that may be a launcher. The interpreter behind it holds its files until its output ends.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_LAST_WORDS_SECONDS)


def _end_with_the_parent(lifeline: int) -> None:
    if sys.platform == "win32":
        import psutil

        with suppress(psutil.NoSuchProcess):
            psutil.Process(lifeline).wait()
    else:
        os.read(lifeline, 1)
    os._exit(1)


def _run_as_child(lifeline: str, module: str, *arguments: str) -> None:
    threading.Thread(target=_end_with_the_parent, args=[int(lifeline)], daemon=True).start()
    # Ctrl-C reaches both. On Windows the parent notices it only once its read returns, so the child must not linger.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run_as_child(*sys.argv[1:])
