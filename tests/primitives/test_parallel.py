"""Loops on threads. Barriers show that items run at once, so nothing here is timed."""

import random
import threading
import time

import pytest

from wcompress.primitives.parallel import for_each

PATIENCE = 30


def test_a_thread_that_runs_out_of_items_joins_the_loop_inside_another():
    inner_began, together = threading.Event(), threading.Barrier(2, timeout=PATIENCE)

    def inner(_):
        inner_began.set()
        together.wait()

    def outer(is_long):
        if is_long:
            for_each(inner, range(2), 2)
        else:
            assert inner_began.wait(PATIENCE)

    for order in ([True, False], [False, True]):
        inner_began.clear()
        for_each(outer, order, 2)
    assert not together.broken


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_nested_loops_do_each_item_once_on_no_more_threads_than_the_outermost_has(threads):
    lock, running, most, done = threading.Lock(), set(), [], []

    def visit(path):
        choose = random.Random(str(path))
        if len(path) < 3:
            for_each(visit, [(*path, index) for index in range(choose.randint(1, 6))], 8)
            return
        with lock:
            running.add(path)
            most.append(len(running))
        time.sleep(choose.random() / 1000)
        with lock:
            running.remove(path)
            done.append(path)

    for_each(visit, [(index,) for index in range(7)], 1)
    expected = sorted(done)
    done.clear()
    for_each(visit, [(index,) for index in range(7)], threads)
    assert sorted(done) == expected
    assert max(most) <= threads


def test_a_loop_may_hold_a_lock_that_other_items_wait_for():
    lock, done = threading.Lock(), []

    def outer(index):
        with lock:
            for_each(lambda _: (time.sleep(0.001), done.append(index)), range(4), 4)

    for_each(outer, range(6), 4)
    assert sorted(done) == sorted([*range(6)] * 4)


@pytest.mark.parametrize("in_the_caller", [True, False])
def test_an_error_is_raised_once_the_other_threads_have_stopped(in_the_caller):
    together, caller, ended = threading.Barrier(2, timeout=PATIENCE), threading.current_thread(), []

    def work(index):
        if index < 2:
            together.wait()
        if (threading.current_thread() is caller) == in_the_caller:
            raise KeyError(index)
        time.sleep(0.01)
        ended.append(index)

    with pytest.raises(KeyError):
        for_each(work, range(5000), 2)
    assert 0 < len(ended) < 4999
