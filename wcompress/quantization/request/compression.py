"""All that the caller asks of a compression, checked as far as it can be without the model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from ...core.plan import Plan
from ...core.plan_file import StoredPlan, read_plan
from ...core.target import Target
from ...data.request import DataRequest
from ...primitives.errors import WcompressError
from .method import MethodRequest
from .recipe import PlanOptions, Recipe

PlanSource = Plan | str | PathLike[str] | None

_DECIDED_BY_A_PLAN = (
    "mode",
    "ratio",
    "group_size",
    "all_layers",
    "backup_mode",
    "target_size",
    "bits",
    "max_kl",
    "max_drop",
    "fit_memory",
    "prefer",
)


@dataclass(frozen=True)
class CompressionRequest:
    recipe: Recipe
    method: MethodRequest = field(default_factory=MethodRequest)
    data: DataRequest = field(default_factory=DataRequest)
    stored: StoredPlan | None = None
    sweeps: bool = False
    is_timed_later: bool = False  # the caller times the whole result
    settings: dict[str, Any] = field(default_factory=dict)  # the arguments that were given and are plain values
    drop_of: Callable[[Target], float] | None = None  # scores a candidate, for `max_drop`

    def __post_init__(self) -> None:
        unfit = {"sweep": self.sweeps, "keep_activations": self.method.keep_activations}
        for name in filter(unfit.get, unfit if self.recipe.is_static else ()):
            raise WcompressError(f"`quant_mode` rounds the layers' inputs to 8 bits, so `{name}` cannot go with it.")
        if self.sweeps and self.recipe.prefers_speed:
            raise WcompressError("`sweep` compares sizes, and gives the speed of each, so `prefer` cannot go with it.")

    @property
    def allocates(self) -> bool:
        return self.sweeps or self.recipe.allocates

    @property
    def measures_kl(self) -> bool:
        return self.sweeps or (self.recipe.budget is not None and self.recipe.budget.kind == "max_kl")

    @property
    def uses_data(self) -> bool:
        return self.allocates or self.recipe.is_static or self.recipe.prefers_speed or not self.method.is_min_max


def stored_plan(plan: PlanSource, options: PlanOptions, sweeps: bool) -> StoredPlan | None:
    if plan is None:
        return None
    stored = StoredPlan.of(plan.weights) if isinstance(plan, Plan) else read_plan(Path(plan).expanduser())
    given = [f"`{name}`" for name in _DECIDED_BY_A_PLAN if options.get(name) is not None] + ["a sweep"] * sweeps
    if given and stored.entries is not None:
        raise WcompressError(f"The plan decides every weight, so {given[0]} cannot go with it. Use a rule.")
    return stored
