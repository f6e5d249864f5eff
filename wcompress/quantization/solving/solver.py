"""Turns a choice of schemes into compressed weights, by the job's strategy."""

from dataclasses import dataclass, replace

from ...core.hardware import dq_group_size_for
from ...core.report import Check
from ...core.solution import Solution
from ...primitives.errors import warn
from ..job import Job, to_round
from ..minmax import schemes_of, solve
from ..planner import Choices
from .peaks import Peaks


@dataclass(frozen=True)
class Solved:
    solution: Solution
    outcome: Choices  # as they turned out: a weight's values may force it to be kept
    notes: tuple[str, ...] = ()
    check: Check | None = None  # of a KL limit


def check_runtime(job: Job, choices: Choices) -> int | None:
    """Refuses what the runtime would not compute rightly. Returns the group size of its dynamic quantization."""
    schemes = schemes_of(choices)
    dq_group_size = dq_group_size_for(schemes.values(), job.recipe.dq_group_size)
    job.target.check_runtime(schemes, job.recipe.hardware, dq_group_size)
    if job.facts.is_graph and any(each.name == "npu" for each in job.recipe.hardware.devices):
        from .npu_check import check_block

        if why_not := check_block(job.target, schemes, job.resources):
            warn(why_not)
    return dq_group_size


def with_rotation_tried(job: Job, choices: Choices) -> Job:
    """It is decided once, for about these schemes, so that every solve of the job adds the same bytes."""
    if not job.strategy.method.rotate:
        return job
    from .rotation import rotation_pays

    usable, _ = solve(job.target, to_round(job.target, choices), job.resources, None)
    parts = job.calibration.observing(
        usable, lambda observers: tuple(each.part for each in observers if rotation_pays(job, each, usable))
    )
    return replace(job, strategy=job.strategy.with_rotation_of(parts))


class Solver:
    def __init__(self, job: Job) -> None:
        self._job, self._peaks = job, Peaks(job.target)

    def __call__(self, choices: Choices) -> Solved:
        solved = self._solved(choices, refines=not self._job.strategy.method.is_plain)
        if self._job.strategy.allocation != "spread" or solved.solution.methods:
            return solved
        solved.solution.discard()  # no gain was proved, so the mode is taken as it was asked for
        return replace(self._solved(self._job.draft.choices, refines=False), notes=solved.notes)

    def _solved(self, choices: Choices, refines: bool) -> Solved:
        job, target, resources = self._job, self._job.target, self._job.resources
        schemes = schemes_of(choices)
        resources.check_room(schemes, sum(weight.stored_bytes for weight in choices if weight not in schemes))
        dq_group_size = check_runtime(job, choices)
        kept: Choices = {}
        if refines or job.static:  # bad values are found before the model is calibrated
            schemes, kept = solve(target, schemes, resources, None, self._peaks.reaches)
        static = set(job.static)
        solution, notes = Solution(store=(store := resources.store(schemes))), list[str]()
        if refines and (
            rounded := {weight: schemes[weight] for weight in to_round(target, choices | kept) if weight not in static}
        ):
            from .refine import refined

            solution, notes = refined(job, rounded, store, self._peaks)
        rest = {
            weight: scheme
            for weight, scheme in schemes.items()
            if weight not in solution.weights and weight not in static
        }
        kept |= solve(target, rest, resources, solution)[1]
        solution = replace(
            solution,
            weights={
                weight: solution.weights[weight] for weight in schemes if weight not in kept and weight not in static
            },
            alike_blocks=job.recipe.hardware.repeats_blocks,
            dq_group_size=dq_group_size,
        )
        return Solved(solution, choices | kept, tuple(notes))
