"""Spreading calls that release the GIL over plain threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

from .cgroups import cpu_quota
from .errors import whole_number

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 256

_AHEAD = 4  # results that each thread may have waiting
_state = threading.local()


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


def thread_count(threads: int | None) -> int:
    """The caller's `threads`, checked, or else one for each core."""
    return min(usable_cores() if threads is None else whole_number(threads, "threads"), MAX_THREADS)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool and not its threads."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="wcompress")


class _Loop(Generic[T]):
    """One call of `for_each`."""

    def __init__(self, work: Callable[[T], object], items: Sequence[T], threads: int) -> None:
        self.work, self.pending = work, list(reversed(items))
        self.vacancies, self.workers = min(threads, len(items)) - 1, 1
        self.errors: list[BaseException] = []
        self.ended = threading.Event()


class _Team:
    """The threads of an outermost `for_each`. One that runs out of items moves to a loop inside another's item."""

    def __init__(self, threads: int) -> None:
        self._lock, self._idle = threading.Lock(), threads - 1
        self._loops: list[_Loop[Any]] = []

    def run(self, loop: _Loop[T]) -> None:
        try:
            with self._lock:
                self._loops.append(loop)
                self._call_helpers()
            self._drain(loop)
        finally:
            self._leave(loop)
            loop.ended.wait()
        if loop.errors:
            raise loop.errors[0]

    def _call_helpers(self) -> None:
        for loop in self._loops:
            for _ in range(min(self._idle, loop.vacancies, len(loop.pending))):
                self._idle -= 1
                loop.vacancies -= 1
                _pool(os.getpid()).submit(self._help, loop)

    def _help(self, loop: _Loop[T]) -> None:
        with self._lock:
            if not loop.pending:  # it woke too late, and nobody waits for it
                self._idle += 1
                self._call_helpers()
                return
            loop.workers += 1
        try:
            self._drain(loop)
        except BaseException as error:
            loop.errors.append(error)
        self._leave(loop)

    def _drain(self, loop: _Loop[T]) -> None:
        before, _state.team = getattr(_state, "team", None), self
        try:
            while taken := _take(loop.pending):
                loop.work(taken[0])
        finally:
            _state.team = before

    def _leave(self, loop: _Loop[T]) -> None:
        """The last to leave gives its place in the team to the loop's caller, which then goes on."""
        with self._lock:
            loop.pending.clear()  # after an error or Ctrl-C, the other threads stop at their next item
            loop.workers -= 1
            if loop in self._loops:
                self._loops.remove(loop)
            if not loop.workers:
                loop.ended.set()
                return
            self._idle += 1
            self._call_helpers()


def for_each(work: Callable[[T], object], items: Sequence[T], threads: int) -> None:
    """Call `work` on every item, on at most `threads` threads. The caller's thread is one of them.

    A call from inside `work` shares those threads: it gets the ones that are idle, and those that become so.
    """
    team = getattr(_state, "team", None) or _Team(min(threads, MAX_THREADS))
    team.run(_Loop(work, items, threads))


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on threads, with only a few results in memory."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[R]] = deque()
    # A pool of its own, since the shared one would run all that is pending at once.
    with ThreadPoolExecutor(threads, thread_name_prefix="wcompress") as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= _AHEAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def in_the_background() -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yields the function that starts a call on another thread, once the one before it has ended."""
    running: list[Future[object]] = []

    def start(call: Callable[[], object]) -> None:
        for last in running:
            last.result()
        running[:] = [_pool(os.getpid()).submit(call)]

    try:
        yield start
    finally:
        wait(running)
    for last in running:
        last.result()


def _take(pending: list[T]) -> tuple[T] | None:
    try:
        return (pending.pop(),)
    except IndexError:
        return None
