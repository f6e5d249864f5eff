"""Progress and tables. Progress is a bar on a terminal, and elsewhere a line a minute, if the work is long."""

import io
import math
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


Advance = Callable[[float], object]  # is told how much more of the work is done

WIDTH = 100
_QUIET_SECONDS = 10.0  # work that ends sooner prints no line, and a pause this long ends a stretch of work
_PREPARATION_SECONDS = 10.0
_SECONDS_BETWEEN_LINES = 60.0  # of one stage
_LOOKS_EVERY_SECONDS = 1.0
_TELLING_SHARE = 0.03  # before that, setting up weighs too much in the time left
_is_silenced = False


@contextmanager
def silenced(wanted: bool = True) -> Iterator[None]:
    """Meanwhile no progress is shown."""
    global _is_silenced
    before, _is_silenced = _is_silenced, wanted
    try:
        yield
    finally:
        _is_silenced = before


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def shows_bars() -> bool:
    return on_terminal() and not _is_silenced


def _say(line: str) -> None:
    if sys.stderr is not None:
        print(f"wcompress: {printable(line)}", file=sys.stderr, flush=True)


class _Stretch:
    """Stages that follow one another closely. Once they have taken long together, each gets its lines."""

    def __init__(self) -> None:
        self._began = self._seen = -math.inf
        self._said: dict[str, float] = {}

    def goes_on(self, now: float, is_at_work: bool = False) -> None:
        if not is_at_work and now - self._seen > _QUIET_SECONDS:
            self._began, self._said = now, {}
        self._seen = now

    def is_due(self, label: str, now: float) -> bool:
        if now - self._began < _QUIET_SECONDS or now - self._said.get(label, -math.inf) < _SECONDS_BETWEEN_LINES:
            return False
        self._said[label] = now
        return True


_stretch = _Stretch()


class _Stage:
    def __init__(self, label: str, total: float, now: float) -> None:
        self._label, self._total, self._done, self._began = label, total, 0.0, now
        self._first: tuple[float, float] | None = None  # the time and the share, when some was first seen to be done
        _stretch.goes_on(now)

    def advance(self, amount: float) -> None:
        self._done += amount

    def look(self, now: float) -> None:
        spent, share = now - self._began, self._done / self._total if self._total else 0
        seconds = self._seconds_left(now, share) if 0 < share < 1 else None
        is_telling = 0 < share < 1 and (share >= _TELLING_SHARE or spent >= _SECONDS_BETWEEN_LINES)
        _stretch.goes_on(now, is_at_work=True)
        if (is_telling or not self._total or spent >= _QUIET_SECONDS) and _stretch.is_due(self._label, now):
            so_far = f"at work for {duration_text(spent)}" if spent >= _QUIET_SECONDS else "begun"
            left = so_far if seconds is None else f"about {duration_text(seconds)} left"
            _say(f"{self._label}: {share:.0%}, {left}" if is_telling else f"{self._label}: {so_far}")

    def _seconds_left(self, now: float, share: float) -> float | None:
        """A long wait for the first step is taken to be preparation, which does not come again."""
        self._first = self._first or (now, share)
        since, before = self._first if self._first[0] - self._began > _PREPARATION_SECONDS else (self._began, 0.0)
        return (now - since) * (1 - share) / (share - before) if share > before else None


@contextmanager
def _in_lines(label: str, total: float) -> Iterator[Advance]:
    """A thread prints them, since one step of the work may take many minutes."""
    stage, ended = _Stage(label, total, time.monotonic()), threading.Event()

    def watch() -> None:
        while not (_is_silenced or ended.wait(_LOOKS_EVERY_SECONDS)):
            stage.look(time.monotonic())

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield stage.advance
    finally:
        ended.set()
        watcher.join()


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _live(*, bar: bool) -> "Progress":
    # rich is imported late: it takes as long to load as a small model takes to compress.
    from rich import progress as columns
    from rich.console import Console

    console = Console(stderr=True)
    spinner = columns.SpinnerColumn("line" if console.legacy_windows or console.options.ascii_only else "dots")
    label = columns.TextColumn("{task.description}", markup=False)
    parts = (
        [label, columns.BarColumn(), columns.TaskProgressColumn(), columns.TimeRemainingColumn()]
        if bar
        else [spinner, columns.TimeElapsedColumn(), label]
    )
    return columns.Progress(*parts, console=console, transient=True, redirect_stdout=False)


@contextmanager
def progress(label: str, total: float) -> Iterator[Advance]:
    """A bar with the time left. Yields the function that advances it."""
    if not shows_bars():
        with _in_lines(label, total) as advance:
            yield advance
        return
    with _live(bar=True) as live:
        task = live.add_task(printable(label), total=total)
        yield lambda amount: live.advance(task, amount)


@contextmanager
def activity(label: str) -> Iterator[Callable[[str], object]]:
    """A spinner, for work of unknown length. Yields the function that sets a line of detail."""
    if not shows_bars():
        with _in_lines(label, 0):
            yield lambda detail: None
        return
    with _live(bar=False) as live:
        task = live.add_task(printable(label), total=None)
        yield lambda detail: live.update(task, description=printable(f"{label}  {detail}")[: live.console.width - 12])


def printable(text: str) -> str:
    """Names come from model files, and must not reach a terminal as control codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def wrapped(text: str, indent: str = "") -> str:
    """As printable lines of at most `WIDTH`. A longer word stays whole, since it may be a path to copy."""
    return textwrap.fill(
        printable(text), WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[str] = ()) -> str:
    """Plain aligned text. Columns that `right` names are aligned to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for name in header:
        grid.add_column(Text(name), justify="right" if name in right else "left", no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def size_text(count: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count:.0f} B"
