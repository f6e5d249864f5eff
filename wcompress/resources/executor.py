"""Solving weights is a map over tasks. An executor decides where they run."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ..primitives.blas import one_blas_thread
from ..primitives.engine import Engine
from ..primitives.errors import WcompressError
from ..primitives.parallel import for_each

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class ExecutorError(WcompressError):
    """The machines failed, which says nothing about the model."""


class Task(Protocol[R_co]):
    """A dataclass of plain values and arrays. Each piece depends on nothing else, so any executor gives its bytes."""

    @property
    def count(self) -> int:
        """Of the weight's values."""

    @property
    def pieces(self) -> int: ...

    def solve(self, engine: Engine, piece: int) -> R_co: ...


class Executor(Protocol):
    window: int  # how many values it takes to keep it busy

    def submit(self, task: Task[R]) -> Callable[[], list[R]]:
        """Returns the function that waits for the pieces."""


def solve_pieces(engine: Engine, pieces: Sequence[tuple[Task[R], int]], threads: int) -> list[R]:
    solved: dict[int, R] = {}

    def solve(index: int) -> None:
        solved[index] = pieces[index][0].solve(engine, pieces[index][1])

    # A BLAS sums in another order on another number of threads.
    with one_blas_thread():
        for_each(solve, range(len(pieces)), threads)
    return [solved[index] for index in range(len(pieces))]


class Threads:
    """Runs all that has been submitted when the first result is asked for."""

    window = 1 << 24

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._waiting: list[tuple[Task[Any], list[Any]]] = []

    def submit(self, task: Task[R]) -> Callable[[], list[R]]:
        solved: list[R] = []
        self._waiting.append((task, solved))

        def result() -> list[R]:
            if not solved:
                self._run()
            return solved

        return result

    def _run(self) -> None:
        waiting, self._waiting = self._waiting, []
        pieces = [(task, piece) for task, _ in waiting for piece in range(task.pieces)]
        results = iter(solve_pieces(self._engine, pieces, self._engine.threads))
        for task, solved in waiting:
            solved += [next(results) for _ in range(task.pieces)]


@dataclass(frozen=True)
class _Batch:
    count: int
    results: list[Callable[[], list[Any]]]
    finish: Callable[[list[list[Any]]], None]


class InOrder:
    """Keeps an executor busy, and hands over its results in the order in which they were asked for."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._count = executor, 0
        self._batches: deque[_Batch] = deque()

    def add(self, tasks: Sequence[Task[R]], finish: Callable[[list[list[R]]], None]) -> None:
        self._batches.append(_Batch(sum(task.count for task in tasks), list(map(self._executor.submit, tasks)), finish))
        self._count += self._batches[-1].count
        while self._count > self._executor.window:
            self._finish_first()

    def drain(self) -> None:
        while self._batches:
            self._finish_first()

    def _finish_first(self) -> None:
        batch = self._batches.popleft()
        self._count -= batch.count
        batch.finish([result() for result in batch.results])
