"""What the caller asks of a decomposition, checked as far as it can be without the model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

from ..algorithms.tucker import Ranks
from ..core.options import IgnoredScope
from ..core.plan import Plan
from ..core.plan_file import Entry, StoredPlan, checked_ranks, read_plan
from ..core.scope import checked_scope, names_of
from ..core.weight import KEEP
from ..data.dataset import Data
from ..data.request import DataRequest
from ..primitives.backends.openvino.devices import checked_device
from ..primitives.errors import WcompressError, nearest
from .network import Layer, Network

GivenRanks = Mapping[str, int | tuple[int | None, int | None] | None] | Plan | str | PathLike[str]

_SAMPLES = 512
_GOALS = {
    "speedup": (1, math.inf, "above 1, such as 1.5"),
    "ratio": (0, 1, "between 0 and 1: 0.5 halves the weights"),
    "max_error": (0, math.inf, "above zero, such as 0.05"),
}


class Options(TypedDict, total=False):
    speedup: float | None
    ratio: float | None
    max_error: float | None
    ranks: GivenRanks | None
    dataset: Any
    samples: int | None
    example_input: Any
    device: str
    ignored_scope: Any


@dataclass(frozen=True)
class DecompositionRequest:
    goal: str  # "speedup", "ratio", "max_error" or "ranks"
    limit: float
    accepted_error: float | None  # the `max_error` that goes with a `speedup`
    entries: Mapping[str, Entry]
    data: Data | None
    samples: int
    example: Data | None
    device: str
    scope: IgnoredScope
    settings: dict[str, Any]  # the arguments that were given and are plain values

    @classmethod
    def checked(cls, **options: Unpack[Options]) -> "DecompositionRequest":
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"There is no argument {name!r}. There are: {', '.join(Options.__annotations__)}.")
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        goals = [name for name in (*_GOALS, "ranks") if name in given]
        for name in _GOALS.keys() & given.keys():
            (low, high, wanted), value = _GOALS[name], given[name]
            if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
                raise WcompressError(f"{name} must be a number {wanted}, not {value!r}.")
        accepted = float(given["max_error"]) if goals == ["speedup", "max_error"] else None
        if len(goals) != 1 and accepted is None:
            clash = f"{goals[0]} and {goals[1]} cannot go together. " if goals else ""
            raise WcompressError(f"{clash}Give one of speedup, ratio, max_error and ranks (or a plan).")
        goal, value = goals[0], given[goals[0]]
        data = DataRequest(given.get("dataset"), samples=given.get("samples"))
        if "samples" in given and "dataset" not in given:
            raise WcompressError("samples says how much of a dataset to use. Give a dataset too.")
        limit, samples = float(value) if goal in _GOALS else 0, int(given.get("samples", _SAMPLES))
        device = checked_device(given.get("device", "CPU"))
        plain = {"max_error": accepted, goal: limit, "samples": "samples" in given and samples, "device": device}
        return cls(
            goal,
            limit,
            accepted,
            entries_of(value) if goal == "ranks" else {},
            data.open(),
            samples,
            Data("inputs", "example_input", [given["example_input"]]) if "example_input" in given else None,
            device,
            checked_scope(given.get("ignored_scope")),
            {name: setting for name, setting in plain.items() if setting},
        )


def entries_of(ranks: GivenRanks) -> dict[str, Entry]:
    if isinstance(ranks, Mapping):
        return {str(name): Entry(KEEP, None, ranks=checked_ranks(value, name)) for name, value in ranks.items()}
    if not isinstance(ranks, Plan | str | PathLike):
        raise WcompressError(f"ranks must be a dict by name, a Plan or the path of one, not {ranks!r}.")
    plan = StoredPlan.of(ranks.weights, ranked=True) if isinstance(ranks, Plan) else read_plan(Path(ranks), ranked=True)
    if plan.entries is None or plan.rules or any(entry.mode != KEEP for entry in plan.entries.values()):
        raise WcompressError("The plan gives modes or rules, so it is one for compress. Decomposing takes only ranks.")
    return plan.entries


def ranks_in(network: Network, entries: Mapping[str, Entry]) -> dict[Layer, Ranks]:
    """A name is that of a weight, or of the layer that reads it."""
    weights = {name: weight for weight in reversed(network.target.weights) for name in names_of(weight)}
    weights |= {weight.name: weight for weight in network.target.weights}
    layers, ranked = {layer.weight: layer for layer in network.layers}, {}
    for name, entry in entries.items():
        if name not in weights:
            raise WcompressError(f"The model has no weight or layer {name}. Nearest: {nearest(name, weights)}.")
        weight = weights[name]
        if entry.shape not in (None, weight.shape):
            raise WcompressError(f"The plan is for another model: here, {name} has the shape {list(weight.shape)}.")
        if entry.ranks is None:
            continue
        if weight not in layers:
            raise WcompressError(f"{name} cannot be decomposed: {network.left[weight]}.")
        if layers[weight] in ranked:
            raise WcompressError(f"{weight.name} is given ranks twice, the second time as {name}.")
        outputs, _, inputs = layers[weight].shape
        if (entry.ranks.outputs or 0) > outputs or (entry.ranks.inputs or 0) > inputs:
            raise WcompressError(
                f"{name} has {outputs} outputs and {inputs} inputs, so its ranks cannot be {tuple(entry.ranks)}."
            )
        ranked[layers[weight]] = entry.ranks
    return ranked
