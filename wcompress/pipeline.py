"""The stages in a row: plan, solve, emit."""

import time
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

from .plan import Plan, Weight
from .plan_file import StoredPlan, read_plan
from .planner import Choices, choose_schemes
from .primitives.engine import Engine, EngineOptions
from .primitives.errors import WcompressError
from .recipe import PlanOptions, Recipe
from .report import Report
from .site import Target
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
    return Plan(_weights(choices), target.other_bytes(schemes))


def run(target: Target, choices: Choices, engine: Engine, effort: str, started: float) -> Report:
    solved, outcome = solve(target, choices, engine)
    weights, backend = _weights(outcome), engine.backend
    target.emit(solved, weights, effort)
    return Report(weights, effort, backend.name, backend.device, time.perf_counter() - started)


def _weights(choices: Choices) -> tuple[Weight, ...]:
    return tuple(Weight.of(site, choice) for site, choice in choices.items())
