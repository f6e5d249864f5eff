"""The measured size, KL divergence and speed of the best choices at several sizes."""

from ...core.report import Curve, Point
from ...core.solution import Solution
from ...primitives.errors import WcompressError, warn
from ...system.terminal import activity
from ..job import Job
from ..solving.solver import Solver
from ..validation import Validation
from .allocator import Allocator

_SWEPT_BITS = (3.75, 4.25, 4.75, 5.5, 6.5, 8.1)


def swept(allocator: Allocator, validation: Validation) -> Curve:
    job, space = allocator.job, allocator.space
    solve, points, done = Solver(job), list[Point](), []
    first: Solution | None = None  # the others are timed in turns with it
    for wanted in map(space.bytes_at, _SWEPT_BITS):
        own = allocator.near(wanted)
        if (choices := own.choices_at(own.frontier.within_size(wanted - own.fixed_bytes))) in done:
            continue
        done.append(choices)
        solution = solve(choices).solution
        result = job.target.preview(solution)
        size, check = result.file_bytes(), validation.divergence(result, solution.store)
        rate = None
        if job.strategy.times_sweep and (not points or points[0].tokens_per_second):
            rate = _tokens_per_second(job, solution, first, points[0].tokens_per_second if points else None)
        points.append(Point(size, round(space.bits_at(size), 2), check.kl, rate))
        if first is None and rate:
            first = solution
        else:
            solution.discard()
        del solution, result
    if first is not None:
        first.discard()
    return Curve(tuple(points), job.strategy.effort, check.data)


def _tokens_per_second(job: Job, solution: Solution, first: Solution | None, first_rate: float | None) -> float | None:
    from ...frameworks.openvino.target import GraphTarget  # a Torch module does without OpenVINO
    from ...runtime.language import language_roles
    from ...runtime.model_times import token_times

    assert isinstance(job.target, GraphTarget)
    roles = language_roles(job.target.parts)
    assert roles is not None
    try:
        with activity("Timing the model"):
            times = token_times([job.target.preview(each).parts for each in (first, solution) if each], roles)
    except WcompressError as error:
        warn(f"The sweep gives no speed. {error}")
        return None
    return 1000 / times[0] if first_rate is None else first_rate * times[0] / times[-1]
