"""The report of a finished job."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..core.report import Report
from ..core.verdict import Measurement
from ..core.weight import WeightRecord
from .job import Job
from .planner import FIXED
from .rounded import notes_on_rounding
from .solving.solver import Solved
from .strategy import NO_DATA


def records_of(solved: Solved) -> tuple[WeightRecord, ...]:
    solution, records = solved.solution, []
    for info, choice in solved.outcome.items():
        record = WeightRecord.of(info, choice)
        adapter = solution.adapters.get(info)
        size = record.bytes_after + (2 * (adapter.down.size + adapter.up.size) if adapter else 0)
        methods = solution.methods.get(info, ())
        records.append(replace(record, methods=methods, bytes_after=size, error=solution.errors.get(info, 0.0)))
    return tuple(records)


def report_of(
    job: Job, solved: Solved, weights: tuple[WeightRecord, ...], for_runners: Sequence[str], measurement: Measurement
) -> Report:
    """`for_runners` are the notes that whoever runs the model must know."""
    by_default = () if job.recipe.names_mode or job.recipe.budget else job.draft.free
    notes = [
        *solved.notes,
        *job.strategy.notes,
        *_on_fixes(job, weights),
        *notes_on_rounding(job.target, solved.outcome, by_default),
        *for_runners,
    ]
    backend = job.resources.engine.backend
    lacks_data = NO_DATA in notes
    return Report(
        weights,
        effort="fast" if lacks_data else job.strategy.effort,
        calibration=None if lacks_data else job.calibration.source,
        backend=backend.name,
        device=backend.device,
        seconds=time.perf_counter() - job.started,
        settings=job.request.settings,
        check=solved.check,
        notes=tuple(dict.fromkeys(notes)),
        measurement=replace(measurement, remedies=tuple(_remedies(job))),
    )


def _remedies(job: Job) -> Iterator[str]:
    if job.request.data.dataset is None:
        yield "dataset"
    if job.strategy.effort != "best":
        yield "effort"
    budget = job.recipe.budget
    yield budget.kind if budget and budget.kind in ("max_kl", "max_drop", "fit_memory") else "size"


def _on_fixes(job: Job, weights: Sequence[WeightRecord]) -> Iterator[str]:
    fixes = job.target.fixes
    count = sum(weight.note == FIXED for weight in weights)
    done = [f"{count} weights keep more precision"] if count else []
    if fixes.dq_group_size is not None and job.request.recipe.dq_group_size is None:
        done.append(f"dq_group_size is {fixes.dq_group_size}")
    if done:
        yield f"optimum's fixes for {fixes.model} are applied: {', and '.join(done)}."
