"""Finds the smallest or fastest model whose score drops by no more than is allowed."""

from dataclasses import replace

from ...algorithms.budget_search import BudgetSearch
from ...primitives.errors import WcompressError
from ...system.terminal import size_text
from ..solving.solver import Solved, Solver
from .allocator import Allocator

_SCORED = 4  # after so many, the smallest that is within the limit is taken
_AIM = 0.8  # of the drop that is allowed
_LONGEST_STEP = 4  # times the loss


def meet_drop(allocator: Allocator) -> Solved:
    """A score falls roughly in proportion to the KL divergence, so each result says how far to move."""
    job, frontier = allocator.job, allocator.frontier
    assert job.recipe.budget is not None
    assert job.request.drop_of is not None
    limit, solve, tried = job.recipe.budget.limit, Solver(job), list[tuple[int, float]]()
    search = BudgetSearch(len(frontier.sizes), allocator.first_point(), safest="last")
    best, best_point, failed_point = None, len(frontier.sizes) - 1, None
    while True:
        solved = solve(allocator.choices_at(point := search.point))
        result = job.target.preview(solved.solution)
        tried.append((result.file_bytes(), drop := job.request.drop_of(result)))
        search.record(is_met := round(drop, 9) <= limit)
        if superfluous := best if is_met else solved:
            superfluous.solution.discard()
        best, best_point, failed_point = (solved, point, failed_point) if is_met else (best, best_point, point)
        del solved, result, superfluous
        if best is not None and failed_point is not None:
            search.move_towards(
                frontier.within_loss((frontier.losses[best_point] * frontier.losses[failed_point]) ** 0.5)
            )
        else:
            step = min(max(_AIM * limit / max(drop, 1e-9), 1 / _LONGEST_STEP), _LONGEST_STEP)
            step = max(step, 1.5) if is_met else step / _LONGEST_STEP ** max(0, search.tries - 2)
            search.move_towards(frontier.within_loss(frontier.losses[point] * step))
        is_enough = search.tries >= _SCORED or allocator.gains_little(search.point, best_point)
        if search.is_exhausted or (best is not None and is_enough):
            break
    listed = ", ".join(f"{size_text(size)} ({-100 * drop + 0:+.1f})" for size, drop in sorted(tried))
    if best is None:
        raise WcompressError(f"`max_drop` cannot be met. These sizes were scored, with the change in points: {listed}.")
    note = f"These sizes were scored, with the change in points: {listed}."
    return replace(best, notes=(note, *best.notes, *allocator.notes))
