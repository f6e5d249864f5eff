"""The stages in a row: plan, solve, calibrate and refine, emit."""

import time
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

from .calibration.method import Effort, MethodOptions
from .plan import Choice, Plan, Weight
from .plan_file import StoredPlan, read_plan
from .planner import Choices, choose_schemes
from .primitives.engine import Engine, EngineOptions
from .primitives.errors import WcompressError
from .recipe import PlanOptions, Recipe
from .report import Report
from .site import Site, Target
from .solution import Solution
from .solve import measure_losses, solve

PlanSource = Plan | str | PathLike[str] | None

_DECIDED_BY_A_PLAN = ("mode", "ratio", "group_size", "all_layers", "backup_mode")


def open_engine(target: Target, **options: Unpack[EngineOptions]) -> Engine:
    return Engine.open(target.device, keeps_outputs=True, **options)


def choose(target: Target, engine: Engine, plan: PlanSource, **options: Unpack[PlanOptions]) -> Choices:
    stored = None
    if plan is not None:
        stored = StoredPlan.of(plan.weights) if isinstance(plan, Plan) else read_plan(Path(plan))
        given = [name for name in _DECIDED_BY_A_PLAN if options.get(name) is not None]
        if given and stored.entries is not None:
            raise WcompressError(f"The plan decides every weight, so {given[0]} cannot go with it. Use a rule.")
    return choose_schemes(target, Recipe.checked(**options), stored, partial(measure_losses, target, engine))


def as_plan(target: Target, choices: Choices) -> Plan:
    schemes = {site: choice.scheme for site, choice in choices.items() if choice.scheme}
    return Plan(tuple(Weight.of(site, choice) for site, choice in choices.items()), target.other_bytes(schemes))


def run(
    target: Target,
    choices: Choices,
    engine: Engine,
    started: float,
    adapter_rank: int,
    **options: Unpack[MethodOptions],
) -> Report:
    has_4_bits = any(choice.scheme and choice.scheme.format.bits < 8 for choice in choices.values())
    effort = Effort.of(has_4_bits, adapter_rank, **options)
    solved, outcome = solve(target, choices, engine)
    solution, source = Solution(solved), None
    if solved and not effort.method.is_plain:
        from .calibration.calibrate import improve

        solution, source = improve(target, engine, effort, solution, options)
    weights = tuple(_record(site, choice, solution) for site, choice in outcome.items())
    target.emit(solution, weights, effort.name)
    backend = engine.backend
    return Report(weights, effort.name, source, backend.name, backend.device, time.perf_counter() - started)


def _record(site: Site, choice: Choice, solution: Solution) -> Weight:
    weight, adapter = Weight.of(site, choice), solution.adapters.get(site)
    adapter_bytes = 2 * (adapter.down.size + adapter.up.size) if adapter else 0
    return replace(weight, methods=solution.methods.get(site, ()), bytes_after=weight.bytes_after + adapter_bytes)
