"""Improves on min/max, for the weights that share one input at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from ...algorithms.layer import LayerSolver, Method, Rounded
from ...algorithms.stats import Stats
from ...algorithms.trial import trial_rows
from ...core.solution import SharedInput, Solution
from ...core.weight import OUTER_ROLES, Schemes, WeightInfo
from ...primitives.blas import one_blas_thread
from ...primitives.formats import Scheme
from ...resources.executor import InOrder
from ...system.terminal import Advance, progress
from ..calibration.observer import Observer, SegmentCursor
from ..job import Job
from ..strategy import WORTH_A_HEAD
from .journal import Journal, ResumePoint
from .peaks import Peaks
from .results import Results
from .tasks import GroupInput, PreparedGroup, read_group, rounding_tasks


class Refiner:
    def __init__(
        self, job: Job, method: Method, schemes: Schemes, solution: Solution, journal: Journal | None, peaks: Peaks
    ) -> None:
        self._target, self._resources, self._method, self._schemes = job.target, job.resources, method, schemes
        self.results, self._journal = Results(job.target, method, solution, journal), journal
        # Beside narrower weights, those in int8 have next to no error to win back.
        coarse = [weight for weight, scheme in schemes.items() if not scheme.format.is_int8]
        matrices = {weight for weight in schemes if weight.layout(None).adjacent}
        self._worthwhile = matrices.intersection(coarse or schemes)
        # A head's error reaches the output undiluted, and a few loud inputs may make even that of int8 count.
        self._heads = {weight for weight in matrices - self._worthwhile if weight.role in OUTER_ROLES}
        self._queue, self._peaks = InOrder(job.resources.executor), peaks
        self._advance: Advance = lambda count: None

    def run(self, observers: Sequence[Observer], rotated_parts: Sequence[str]) -> None:
        """Adds the weights that are worth it to the solution."""
        with progress("Refining", sum(weight.count for weight in self._worthwhile)) as self._advance:
            for observer in observers:
                if observer.part in rotated_parts and observer.has_data and (stream := observer.stream()):
                    self.results.rotate(stream)
                self._refine_part(observer)
            for weight in self._schemes:  # embeddings, convolutions, and what lies inside If and Loop
                group = SharedInput((weight,), rescalable=False)
                if weight in self._worthwhile and weight not in self.results and not self._resumed(group):
                    self._submit(group, [None], lambda weight: False)
            self._queue.drain()

    def _refine_part(self, observer: Observer) -> None:
        wanted = self._worthwhile | self._heads if observer.has_data else self._worthwhile
        groups = [g for g in observer.groups if g in self.results.rotated or wanted.intersection(g.weights)]
        done = set(filter(self._resumed, groups))
        if len(done) == len(groups):
            return
        cursor = SegmentCursor(done, self._resources.spill)
        if self._journal is not None:
            cursor = ResumePoint(done, cursor.spill, self._journal.path(groups[0], ".mark"), self._queue.drain)
        observations: Iterator[tuple[SharedInput, Sequence[Stats | None]]]
        if not observer.has_data:
            observations = ((group, [None] * group.experts) for group in groups if group not in done)
        elif self._method.is_thorough:
            observations = observer.sequential_stats(groups, self.results.settled, cursor, self._method.gradients)
        else:
            observations = observer.float_stats(groups, full=self._method.gptq, cursor=cursor)
        for group, stats in observations:
            self._submit(group, stats, observer.takes_adapter)
            del stats  # a Hessian, which must not wait beside the next one
            if self._method.is_thorough:  # the next group's input depends on this one's result
                self._queue.drain()
        self._queue.drain()

    def _submit(
        self, group: SharedInput, seen: Sequence[Stats | None], takes_adapter: Callable[[WeightInfo], bool]
    ) -> None:
        schemes = [self._schemes[weight] for weight in group.weights]
        # A table that is learned is one for the whole stack.
        if group.experts == group.weights[0].shape[0] > 1 and not any(scheme.format.learned for scheme in schemes):
            self._submit_by_runs(group, seen, schemes)
            return
        # Without GPTQ its products are small, and its idle threads would spin on the runtime's cores.
        with nullcontext() if self._method.gptq else one_blas_thread():
            read = read_group(self._target, group, seen, self.results.rotated.get(group))
            if self._heads.issuperset(group.weights) and not self._gains_much(read, schemes, seen[0]):
                return
            engine = self._resources.engine
            tasks, prepared = rounding_tasks(engine, self._method, read, schemes, takes_adapter, self._peaks)
        self._queue.add(tasks, partial(self._finish, prepared))

    def _submit_by_runs(self, group: SharedInput, seen: Sequence[Stats | None], schemes: Sequence[Scheme]) -> None:
        """A few experts at a time, so that neither all their weights nor all their Hessians are ever held."""
        found: list[list[list[Rounded]]] = [[] for _ in group.weights]
        problem = ""

        def keep(prepared: PreparedGroup, run: range, results: list[list[Rounded]]) -> None:
            remaining = iter(results)
            for own, weight, count in zip(found, group.weights, prepared.task_counts, strict=True):
                own += islice(remaining, count)
                self._target.release(weight, run)

        for run in group.runs(with_hessians=self._method.gptq):
            with nullcontext() if self._method.gptq else one_blas_thread():
                read = read_group(self._target, group, seen, None, run)
                engine = self._resources.engine
                tasks, prepared = rounding_tasks(engine, self._method, read, schemes, lambda _: False, self._peaks)
            self._queue.add(tasks, partial(keep, prepared, run))
            problem = problem or prepared.problem
            del read, tasks
        self._queue.drain()
        self._finish(
            PreparedGroup(group, list(map(len, found)), None, problem), [task for own in found for task in own]
        )

    def _gains_much(self, head: GroupInput, schemes: Sequence[Scheme], stats: Stats | None) -> bool:
        if stats is None or not stats.usable:
            return False
        rows = [trial_rows(own[0].rows).astype(np.float32) for own in head.blocks]
        method = replace(self._method, balance=self._method.balance and head.group.rescalable)
        careful = LayerSolver(self._resources.engine, method, stats, deepcopy(head.hessians[0]))
        plain = LayerSolver(self._resources.engine, Method(), stats, None)
        return careful.trial_error(rows, schemes) < WORTH_A_HEAD * plain.trial_error(rows, schemes)

    def _finish(self, prepared: PreparedGroup, results: list[list[Rounded]]) -> None:
        self.results.finish(prepared, results)
        self._count_as_done(prepared.group)

    def _resumed(self, group: SharedInput) -> bool:
        if resumed := self.results.resume(group):
            self._count_as_done(group)
        return resumed

    def _count_as_done(self, group: SharedInput) -> None:
        self._advance(sum(weight.count for weight in self._worthwhile.intersection(group.weights)))
