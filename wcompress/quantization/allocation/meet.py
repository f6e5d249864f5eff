"""Solves at the point that the estimates suggest, measures the result, and moves until the budget is met."""

import math
from dataclasses import replace

from ...algorithms.budget_search import BudgetSearch
from ...primitives.errors import WcompressError, warn
from ...system.terminal import size_text
from ..solving.solver import Solved, Solver
from ..validation import Validation
from .allocator import KL_AIM, KL_FLOOR, SIZE_AIM, SIZE_FLOOR, Allocator
from .sizing import MemorySizing

_ROUNDS = 4  # after so many, a result that is within its limit is taken, however much room it leaves


def meet_budget(allocator: Allocator, validation: Validation) -> Solved:
    job, space, frontier = allocator.job, allocator.space, allocator.frontier
    assert job.recipe.budget is not None
    by_kl = job.recipe.budget.kind == "max_kl"
    limit = job.recipe.budget.limit if by_kl else space.size_limit()
    floor = limit * (KL_FLOOR if by_kl else SIZE_FLOOR)
    search = BudgetSearch(len(frontier.sizes), allocator.first_point(), safest="last" if by_kl else "first")
    solve = Solver(job)
    best: Solved | None = None
    reached, best_point = 0.0, 0  # by the best: bytes, or the KL divergence
    while True:
        solved = solve(allocator.choices_at(search.point))
        result = job.target.preview(solved.solution)
        check = validation.divergence(result, solved.solution.store) if by_kl else None
        value = check.kl if check else space.sizing.of_result(solved.outcome, result.file_bytes())
        search.record(value <= limit)
        if value <= limit:
            if best is not None:
                best.solution.discard()
            best, reached, best_point = replace(solved, check=check), value, search.point
        else:
            solved.solution.discard()
        if search.is_exhausted or (best is not None and (reached >= floor or search.tries >= _ROUNDS)):
            break
        del solved, result
        if by_kl:
            share = KL_AIM * limit / max(value, 1e-12) if math.isfinite(value) else 0.25
            haste = 2 ** max(0, search.tries - _ROUNDS + 1)  # if it has still not held, ever larger steps
            search.move_towards(allocator.within_loss(frontier.losses[search.point] * share / haste))
        else:
            search.move_towards(frontier.within_size(frontier.sizes[search.point] + SIZE_AIM * limit - value))
        if best is not None and job.recipe.prefers_speed and allocator.gains_little(search.point, best_point):
            break
    if best is None:
        if by_kl:
            raise WcompressError(f"max_kl cannot be met: the least that was reached is {value:.2g}. Ask for more.")
        raise space.impossible("at least", value)
    notes = [*best.notes, *allocator.notes]
    if isinstance(space.sizing, MemorySizing):
        tokens = space.sizing.context
        notes.insert(0, f"On a CPU, OpenVINO GenAI needs up to {size_text(reached)} to run it on {tokens:,} tokens.")
    elif not by_kl and reached < floor:
        message = f"The result takes {reached:,.0f} bytes, {1 - reached / limit:.1%} under the size asked for: "
        warn(message + "the weights offer no finer step.")
    return replace(best, notes=tuple(notes))
