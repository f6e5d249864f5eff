"""Turns the weights that share one input, and that input's statistics, into rounding tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...algorithms.hessian import Hessian
from ...algorithms.layer import LayerSolver, Method, fitted_scheme, hessian_of
from ...algorithms.rotation import Rotated
from ...algorithms.stats import Matrix, Stats
from ...core.solution import SharedInput
from ...core.target import Target
from ...core.weight import Role, WeightInfo
from ...primitives.engine import Engine
from ...primitives.formats import Scheme
from ...primitives.operands import widened
from ..calibration.matrices import Block, blocks_of
from .peaks import Peaks
from .rounding import Rounding

UNREACHED = "got no usable input in calibration, and are rounded by their values alone"
STARVED = "saw too few tokens, so GPTQ is damped more or left out"

_SAMPLED_ROWS = 512  # of a group, for its balancing factors and tables
_LOOKUP_SHARE = 0.5  # of the median input's energy: how much a tied embedding's lookup counts beside the head


@dataclass(frozen=True)
class PreparedGroup:
    """What it takes to put the results of a group's tasks together."""

    group: SharedInput
    task_counts: list[int]  # for each of its weights
    factors: Matrix | None
    problem: str  # `UNREACHED`, `STARVED` or empty


@dataclass(frozen=True)
class GroupInput:
    """A group's weights, each read once, and what is known of their input for each expert."""

    group: SharedInput
    blocks: list[list[Block]]
    stats: list[Stats | None]
    hessians: list[Hessian | None]
    rotated: Rotated | None
    problem: str


def read_group(
    target: Target, group: SharedInput, seen: Sequence[Stats | None], rotated: Rotated | None, run: range | None = None
) -> GroupInput:
    """Of a stack, only the experts of the `run` may be read. It takes the Hessians out of what was `seen`."""
    if run is not None:  # no token need have chosen one
        seen = [each if each and each.tokens else None for each in seen[run.start : run.stop]]
    seen = list(seen)  # a stack's are computed anew at each reading
    problem = _problem(seen)
    stats = [each if each and each.usable else None for each in seen]
    if rotated is not None:
        stats = [stats[0] and rotated.stats(stats[0])]
    # GPTQ moves a weight to suit one input, which would harm any other consumer. But a tied embedding's
    # lookup asks only that the weight stay near, and errors in the head matter more.
    tied = group.weights[0].role == Role.EMBEDDING
    stats = [each and each.with_noise(_LOOKUP_SHARE) for each in stats] if tied else stats
    hessians = [hessian_of(each) if each and (may_fit_its_input(group) or tied) else None for each in stats]
    for each in filter(None, (*seen, *stats)):
        each.hessian = None  # it may be the largest thing in memory, and its damped copy serves from here on
    blocks = [blocks_of(target, weight, group.experts, run) for weight in group.weights]
    return GroupInput(group, blocks, stats, hessians, rotated, problem)


def rounding_tasks(
    engine: Engine,
    method: Method,
    read: GroupInput,
    schemes: Sequence[Scheme],
    takes_adapter: Callable[[WeightInfo], bool],
    peaks: Peaks,
) -> tuple[list[Rounding], PreparedGroup]:
    """`schemes` has an entry for each weight of the group."""
    group, blocks, stats, hessians, rotated = read.group, read.blocks, list(read.stats), read.hessians, read.rotated
    step = max(1, sum(weight.count // weight.reduction for weight in group.weights) // _SAMPLED_ROWS)
    samples = [_sample(own, step, rotated) for own in blocks]
    factors = None
    if group.rescalable and method.balance:
        largest = 0.0 if rotated else max(map(peaks.of, group.weights, blocks))
        solver = LayerSolver(engine, method, stats[0], hessians[0])
        factors = solver.factors(samples, schemes, is_free=group.foldable, peak=largest)
    if hessians[0] is not None and factors is not None:
        hessians[0].balance(factors)
    tasks = []
    if stats[0] and any(len(own) > 1 for own in blocks):  # they would cut the moment's own blocks
        stats[0] = replace(stats[0], outputs={})
    for index, weight in enumerate(group.weights):
        own_method = method if takes_adapter(weight) else replace(method, adapter_rank=0)
        scheme = fitted_scheme(samples[index], schemes[index], factors, stats[0] if group.experts == 1 else None)
        for rows, expert, place in blocks[index]:
            own_stats = (each := stats[expert]) and each.of_weight(index, place)
            tasks.append(Rounding(rows, scheme, own_method, rotated, factors, own_stats, hessians[expert]))
    return tasks, PreparedGroup(group, list(map(len, blocks)), factors, read.problem)


def may_fit_its_input(group: SharedInput) -> bool:
    """Whether its weights may be moved to suit this input: nothing else reads them, or only a lookup of rows."""
    return group.rescalable or group.experts > 1


def _sample(blocks: Sequence[Block], step: int, rotated: Rotated | None) -> Matrix:
    some = [rotated.weight(each.rows, np.s_[::step]) if rotated else widened(each.rows[::step]) for each in blocks]
    return np.concatenate(some) if some[1:] else some[0]


def _problem(stats: Sequence[Stats | None]) -> str:
    if any(each is not None and not each.usable for each in stats):
        return UNREACHED
    return STARVED if any(each and each.is_starved for each in stats) else ""
