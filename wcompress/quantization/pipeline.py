"""The stages in a row. Only the last step of `compress` changes the model.

Allocation and refining are imported when they are needed, since a min/max run starts sooner without them.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ..core.plan import Plan
from ..core.report import Curve, Report
from ..core.weight import WeightRecord
from ..primitives.errors import warn
from .cautions import cautions, cautions_of_sets
from .job import Job
from .minmax import schemes_of
from .planner import Choices
from .preflight import forecast
from .reporting import records_of, report_of
from .solving.solver import Solved, Solver, check_runtime, with_rotation_tried
from .validation import Validation


def compress(job: Job, receive: Callable[[Report], object] = lambda report: None) -> Report:
    """If `receive` raises, the model is as it was."""
    validation = Validation(job)
    with validation.running_original():
        if job.static:
            solved = _solved_static(job, validation)
        else:
            solved = _solved_within_budget(job, validation) if job.recipe.budget else _solved(job)
    solved = replace(solved, notes=(*solved.notes, *_on_speed(job, solved)))
    weights = records_of(solved)
    with job.target.emitting(solved.solution, weights, job.strategy.effort) as notes:
        measurement = validation.verdict(solved.solution.store, solved.check)
        if validation.keeps_cache_in_bytes(measurement):
            job.target.keep_the_cache_in_bytes()
        report = report_of(job, solved, weights, notes, measurement)
        receive(report)
    return report


def plan(job: Job) -> Plan:
    """Under a budget it rests on estimates, which `compress` checks and may then depart from."""
    if job.recipe.budget and not job.static:
        from .allocation.allocator import allocator_for

        allocator = allocator_for(job, Validation(job))
        choices = allocator.choices_at(allocator.first_point())
    else:
        choices, _ = _choices(job)
    _warn(cautions(choices, job.draft, job.recipe.hardware))
    check_runtime(job, choices)
    weights = tuple(WeightRecord.of(weight, choice) for weight, choice in choices.items())
    return Plan(weights, job.target.other_bytes(schemes_of(choices)), forecast(job))


def sweep(job: Job) -> Curve:
    from .allocation.allocator import allocator_for
    from .allocation.sweep import swept

    validation = Validation(job)
    return swept(allocator_for(job, validation), validation)


def _solved(job: Job) -> Solved:
    choices, notes = _choices(job)
    said = cautions(choices, job.draft, job.recipe.hardware)
    _warn(said)
    solved = Solver(with_rotation_tried(job, choices))(choices)
    split = cautions_of_sets(solved.outcome, job.draft, job.recipe.hardware)  # by the weights' values
    _warn(message for message in split if message not in said)
    return replace(solved, notes=(*solved.notes, *notes))


def _solved_static(job: Job, validation: Validation) -> Solved:
    from .static.solve import with_static

    if job.strategy.measures_kl:
        validation.check_measures_kl()
    return with_static(job, _solved(job), validation)


def _solved_within_budget(job: Job, validation: Validation) -> Solved:
    from .allocation.allocator import allocator_for
    from .allocation.by_score import meet_drop
    from .allocation.meet import meet_budget

    allocator = allocator_for(job, validation)
    solved = meet_drop(allocator) if job.request.drop_of else meet_budget(allocator, validation)
    _warn(cautions(solved.outcome, job.draft, job.recipe.hardware))
    return solved


def _on_speed(job: Job, solved: Solved) -> list[str]:
    if job.recipe.prefers_speed and not job.static:
        from .allocation.for_speed import on_the_gain

        return [on_the_gain(job, solved.outcome)]
    if job.recipe.prefers_speed or job.strategy.checks_speed:
        from .pace import if_no_faster, of_static

        return of_static(job, solved.solution) if job.static else if_no_faster(job, solved.outcome)
    return []


def _choices(job: Job) -> tuple[Choices, list[str]]:
    """With the notes on them."""
    if job.strategy.allocation is None:
        return job.draft.choices, []
    from .allocation.allocator import by_ratio, spread

    return by_ratio(job) if job.strategy.allocation == "ratio" else spread(job)


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)
