"""Times rivals in turns, so that a busy moment slows them all."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

_MOST_ROUNDS = 200


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def in_turns(rivals: Sequence[Callable[[], object]], rounds: int, seconds: float = 0) -> list[float]:
    """The milliseconds that each rival takes, from at least so many rounds and about so many seconds."""
    return typical(turns_of(rivals, rounds, seconds))


def turns_of(rivals: Sequence[Callable[[], object]], rounds: int, seconds: float = 0) -> NDArray[np.float64]:
    """A row of milliseconds for each round."""
    turns, started = list[list[float]](), time.perf_counter()
    while len(turns) <= rounds or (time.perf_counter() - started < seconds and len(turns) <= _MOST_ROUNDS):
        turns.append(list(map(milliseconds, rivals)))
    return np.array(turns[1:])  # the first round only warms up


def typical(turns: NDArray[np.float64]) -> list[float]:
    """The machine's speed drifts, but a ratio to the first rival within one round does not."""
    return list(map(float, np.median(turns / turns[:, :1], axis=0) * np.median(turns[:, 0])))
