"""Solves at the point that the estimates suggest, measures the result, and moves until the budget is met."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

from ...algorithms.budget_search import BudgetSearch
from ...core.report import Check, Point
from ...core.solution import Solution
from ...primitives.errors import WcompressError, WcompressWarning
from ...system.terminal import size_text
from ..planner import Choices
from .allocator import KL_AIM, KL_FLOOR, SIZE_AIM, SIZE_FLOOR, Allocator
from .sizing import MemorySizing

Solver = Callable[[Choices], tuple[Solution, Choices]]

_ROUNDS = 4  # after so many, a result that is within its limit is taken, however much room it leaves
_SWEPT_BITS = (3.75, 4.25, 4.75, 5.5, 6.5, 8.1)


@dataclass(frozen=True)
class Met:
    solution: Solution
    outcome: Choices
    value: float  # bytes, or the KL divergence on held-out data
    check: Check | None  # of a KL divergence
    notes: tuple[str, ...] = ()


def meet_budget(allocator: Allocator, solve: Solver) -> Met:
    assert allocator.recipe.budget is not None
    by_kl, first = allocator.recipe.budget.kind == "max_kl", allocator.first_point()
    limit = allocator.recipe.budget.limit if by_kl else allocator.size_limit
    frontier, best, floor = allocator.frontier, None, limit * (KL_FLOOR if by_kl else SIZE_FLOOR)
    search = BudgetSearch(len(frontier.sizes), first, safest="last" if by_kl else "first")
    while True:
        solution, outcome = solve(allocator.choices_at(search.point))
        result = allocator.target.preview(solution)
        check = allocator.calibration.divergence(result) if by_kl else None
        value = check.kl if check else allocator.sizing.of_result(outcome, result.file_bytes())
        search.record(value <= limit)
        if value <= limit:
            if best is not None:
                best.solution.discard()
            best = Met(solution, outcome, value, check)
        else:
            solution.discard()
        if search.is_exhausted or (best is not None and (best.value >= floor or search.tries >= _ROUNDS)):
            break
        del solution, result
        if by_kl:
            share = KL_AIM * limit / max(value, 1e-12) if math.isfinite(value) else 0.25
            haste = 2 ** max(0, search.tries - _ROUNDS + 1)  # if it has still not held, ever larger steps
            search.move_towards(frontier.within_loss(frontier.losses[search.point] * share / haste))
        else:
            search.move_towards(frontier.within_size(frontier.sizes[search.point] + SIZE_AIM * limit - value))
    if best is None:
        if by_kl:
            raise WcompressError(f"max_kl cannot be met: the least that was reached is {value:.2g}. Ask for more.")
        raise allocator.impossible("at least", value)
    if not by_kl and best.value < floor and allocator.recipe.budget.kind != "fit_memory":
        message = f"The result takes {best.value:,.0f} bytes, {1 - best.value / limit:.1%} under the size asked for: "
        warnings.warn(message + "the weights offer no finer step.", WcompressWarning, stacklevel=2)
    if isinstance(sizing := allocator.sizing, MemorySizing):
        note = f"On a CPU, OpenVINO GenAI needs up to {size_text(best.value)} to run it on {sizing.context:,} tokens."
        return replace(best, notes=(note,))
    return best


def sweep(allocator: Allocator, solve: Solver) -> tuple[Point, ...]:
    """The measured size and KL divergence of the best choices at several sizes."""
    if isinstance(allocator.sizing, MemorySizing):
        raise WcompressError("`sweep` compares the sizes of files, so `fit_memory` cannot go with it.")
    allocator.calibration.check_measures_kl()
    points = []
    sizes = (allocator.bytes_at(bits) - allocator.fixed_bytes for bits in _SWEPT_BITS)
    for point in dict.fromkeys(map(allocator.frontier.within_size, sizes)):
        solution = solve(allocator.choices_at(point))[0]
        result = allocator.target.preview(solution)
        size = result.file_bytes()
        points.append(Point(size, round(allocator.bits_at(size), 2), allocator.calibration.divergence(result).kl))
        solution.discard()
        del solution, result
    return tuple(points)
