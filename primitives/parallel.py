"""Spreading calls that release the GIL over plain threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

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


def for_each(work: Callable[[T], object], items: Sequence[T], threads: int) -> None:
    """Call `work` on every item, on at most `threads` threads. The caller's thread is one of them.

    A call from inside `work` gets the share of the threads that its item has.
    """
    pending, threads = list(reversed(items)), min(threads, getattr(_state, "threads", MAX_THREADS))
    used = max(1, min(threads, len(items)))

    def drain() -> None:
        before, _state.threads = getattr(_state, "threads", MAX_THREADS), threads // used
        try:
            while taken := _take(pending):
                work(taken[0])
        finally:
            _state.threads = before
            pending.clear()  # after an error or Ctrl-C, the other threads stop at their next item

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(used - 1)]
    try:
        drain()
    finally:
        if started := [helper for helper in helpers if not helper.cancel()]:
            wait(started)
    for helper in started:
        helper.result()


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
