"""Chooses the inputs that are rounded to 8 bits, and puts their grids and weights into a solution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...algorithms.budget_search import BudgetSearch
from ...algorithms.stats import Matrix
from ...core.report import Check
from ...core.solution import Solution
from ...core.weight import Choice, WeightInfo
from ...frameworks.openvino.fake_quantize import run_in_floats
from ...frameworks.openvino.target import GraphTarget
from ...primitives.errors import WcompressError, warn
from ...runtime.runner import compiled_request
from ..calibration.observer import Inputs
from ..job import Job
from ..solving.solver import Solved
from ..strategy import FLOAT_PRODUCTS, LEAST_FLOAT_EFFECT
from ..validation import Validation
from .effects import input_energies
from .layers import SolvedSite, solved_sites
from .tower import Tower

_MATTERS_MOST = "its layer costs most in 8 bits"
_ROUNDS = 5  # after so many, a result that is within its limit is taken


@dataclass(frozen=True)
class _Rated:
    site: SolvedSite
    effect: float  # on the model's output, in the same unit for all


def with_static(job: Job, solved: Solved, validation: Validation) -> Solved:
    """`solved` has every weight but those of `job.static`."""
    tower = Tower.of(job) if job.facts.traits.is_decoder else None
    if (inputs := tower.inputs if tower else job.calibration.inputs) is None:
        raise WcompressError("Static int8 needs a `dataset` like the model's real input, to find its ranges on.")
    job.calibration.source = job.calibration.source or inputs.source
    weights = [each for each in job.static if solved.outcome[each].scheme]
    whole, notes = solved.solution, list[str]()
    sites = [_entered(site, whole) for site in solved_sites(job, weights[0].part, weights, inputs)] if weights else []
    energies = _energies(job, sites, inputs, notes)
    rated, check = _rated(sites, energies), None
    if job.recipe.budget is None:
        in_floats = _worth_floats(rated, FLOAT_PRODUCTS[job.strategy.effort == "best"]) if energies else []
    else:
        count, check = _within_budget(job, rated, whole, validation)
        in_floats = rated[:count]
    solution = _without(whole, rated, in_floats)
    kept = {weight: Choice(None, _MATTERS_MOST) for weight in whole.weights.keys() - solution.weights.keys()}
    notes += [tower.on_its_error(job, solution)] if tower else []
    return Solved(solution, solved.outcome | kept, (*solved.notes, *notes, _on_the_kernels(job, solution)), check)


def _entered(site: SolvedSite, solution: Solution) -> SolvedSite:
    """With its weights where the solution keeps them, which may be on disk."""
    for weight, quantized in site.weights.items():
        solution.add(weight, quantized, site.errors[weight])
        solution.methods[weight] = site.methods
    return replace(site, weights={weight: solution.weights[weight] for weight in site.weights})


def _energies(job: Job, sites: Sequence[SolvedSite], inputs: Inputs, notes: list[str]) -> dict[WeightInfo, Matrix]:
    errors = {weight: error for site in sites for weight, error in site.errors.items()}
    if errors and job.strategy.rates_inputs(max(errors.values()), job.recipe.budget is not None):
        try:
            return input_energies(job, next(iter(errors)).part, list(errors), inputs)
        except WcompressError as error:
            notes.append(f"No gradients are used. {error}")
    return {}


def _rated(sites: Sequence[SolvedSite], energies: Mapping[WeightInfo, Matrix]) -> list[_Rated]:
    """Those that cost most for their work come first. With no backward pass, each one's own error counts alike."""

    def effect(site: SolvedSite) -> float:
        if not energies:
            return float(np.mean(np.square(list(site.errors.values()))))
        return float(np.sum(energies.get(next(iter(site.weights)), 0) * site.by_channel))

    rated = [_Rated(site, effect(site)) for site in sites]
    return sorted(rated, key=lambda each: -each.effect / max(each.site.products, 1))


def _worth_floats(rated: Sequence[_Rated], share: float) -> list[_Rated]:
    """Those that do little of the work, and cause much of the error."""
    room, chosen = share * sum(each.site.products for each in rated), []
    least = LEAST_FLOAT_EFFECT * sum(each.effect for each in rated)
    for each in rated:
        if each.effect > least and each.site.products <= room:
            room -= each.site.products
            chosen.append(each)
    return chosen


def _without(whole: Solution, rated: Sequence[_Rated], in_floats: Sequence[_Rated]) -> Solution:
    kept = {weight for each in in_floats for weight in each.site.weights}
    return replace(
        whole,
        weights={weight: quantized for weight, quantized in whole.weights.items() if weight not in kept},
        methods={weight: steps for weight, steps in whole.methods.items() if weight not in kept},
        errors={weight: error for weight, error in whole.errors.items() if weight not in kept},
        integer_inputs=[each.site.integer for each in rated if kept.isdisjoint(each.site.weights)],
    )


def _within_budget(
    job: Job, rated: Sequence[_Rated], solution: Solution, validation: Validation
) -> tuple[int, Check | None]:
    """The fewest layers in floats with which the limit holds."""
    assert job.recipe.budget is not None
    limit, left = job.recipe.budget.limit, np.cumsum([0.0, *(each.effect for each in reversed(rated))])[::-1]
    search, best = BudgetSearch(len(rated), 0, safest="last"), None
    while not search.is_exhausted and (best is None or search.tries < _ROUNDS):
        result = job.target.preview(_without(solution, rated, rated[: search.point]))
        if job.request.drop_of:
            check, value = None, job.request.drop_of(result)
        else:
            check = validation.divergence(result, solution.store)
            value = check.kl
        search.record(is_met := round(value, 9) <= limit)
        best = (search.point, check) if is_met else best
        haste = 1 if is_met else 2 ** max(0, search.tries - 2)  # if it has still not held, ever larger steps
        share = min(max(0.9 * limit / max(value, 1e-12), 0.1), 4) / haste
        search.move_towards(int(np.searchsorted(-left, -left[search.point] * share)))
    if best is None:
        cause = "cannot be met with any layer's input in 8 bits"
        raise WcompressError(f"`{job.recipe.budget.kind}` {cause}. Ask for more, or leave out `quant_mode`.")
    return best


def _on_the_kernels(job: Job, solution: Solution) -> str:
    """What the runtime makes of the result, by its own graph."""
    result, weights = job.target.preview(solution), solution.in_integers
    assert isinstance(result, GraphTarget)
    left = list[str]()
    for part in {weight.part for weight in weights}:
        model = result.parts[part]
        compiled = compiled_request(model, exact=False).get_compiled_model()
        layers = [weight.operations[1].name for weight in weights if weight.part == part]
        left += run_in_floats(model, compiled, layers)
    if left:
        warn(f"The CPU runs {len(left)} layers in floats, though their inputs are rounded (first: {min(left)}).")
    count = len(weights) - len(left)
    return f"{count} of {len(job.static)} layers multiply in 8-bit integers, as OpenVINO compiled them for the CPU."
