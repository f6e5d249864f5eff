"""Solves the weights that share one input: balance, search, GPTQ and adapters, each kept only if it helps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..primitives.engine import Engine
from ..primitives.formats import Scheme
from .balance import balancing_factors
from .gptq import Curvature, gptq
from .low_rank import Adapter, fit_adapter
from .search import Grid, min_max, search
from .stats import LEAST_HELD_OUT, Matrix, Stats

_TRIAL_ROWS = 64  # of each weight: enough to tell whether balancing helps
_WORTH_A_MULTIPLY = 0.97  # share of the error left, below which balancing pays for a node of its own
_LARGEST_VALUE = 3e4  # a balanced weight must stay within f16


@dataclass(frozen=True)
class Method:
    search: bool = False
    balance: bool = False
    gptq: bool = False
    rotate: bool = False
    adapter_rank: int = 0

    @property
    def is_plain(self) -> bool:
        return self == Method()


@dataclass(frozen=True)
class Rounded:
    """One weight on its grid. `steps` are its codes less their zero points, as `[groups, group size, outputs]`."""

    grid: Grid
    steps: Matrix
    used: tuple[str, ...] = ()  # the steps that were kept
    adapter: Adapter | None = None

    def values(self) -> Matrix:
        """As `[inputs, outputs]`."""
        values = (self.steps * self.grid.scale).reshape(-1, self.steps.shape[2])
        return values if self.adapter is None else values + self.adapter.down.T @ self.adapter.up.T


class _Judge:
    """A weight's output error on the held-out tokens; with none, under the inputs' importance."""

    def __init__(self, weights: Matrix, factors: Matrix | None, stats: Stats | None, whole: bool = True) -> None:
        self._weights, self._inputs, self._shortfall = weights, None, None
        scaling = np.ones(len(weights), np.float32) if factors is None else 1 / factors
        self.importance: Matrix = np.square(scaling) * (np.float32(1) if stats is None else _relative(stats.energy))
        if stats is not None and stats.held_out.tokens >= LEAST_HELD_OUT:
            self._inputs = stats.held_out.inputs[: stats.held_out.tokens] * scaling
            if whole and stats.held_out.shortfalls:
                self._shortfall = stats.held_out.shortfalls[0][: stats.held_out.tokens]

    def __call__(self, rounded: Rounded) -> float:
        error = self._weights - rounded.values()
        if self._inputs is None:
            return float(self.importance @ np.einsum("jn,jn->j", error, error))
        missed = self._inputs @ error
        if self._shortfall is not None:
            missed += self._shortfall
        return float(np.einsum("tn,tn->t", missed, missed).sum(dtype=np.float64))


def _relative(energy: np.ndarray) -> Matrix:
    """Never quite zero, so that inputs which calibration did not reach are still rounded with care."""
    return np.asarray(np.maximum(energy, 1e-3 * np.median(energy) + 1e-12 * energy.max()) / energy.mean(), np.float32)


def choose_factors(
    engine: Engine,
    weights: Sequence[Matrix],
    schemes: Sequence[Scheme],
    stats: Stats | None,
    method: Method,
    is_free: bool,
) -> Matrix | None:
    """Balancing factors for `[outputs, inputs]` weights, or None if they do not help enough."""
    factors = balancing_factors(weights, stats)
    if max(max(weight.max(), -weight.min()) for weight in weights) * factors.max() > _LARGEST_VALUE:
        return None
    errors = np.zeros(2)
    for weight, scheme in zip(weights, schemes, strict=True):
        rows = _trial_rows(weight)
        for index, trial in enumerate((None, factors)):
            columns = _columns(rows, trial)
            judge = _Judge(columns, trial, stats, whole=False)
            errors[index] += (
                judge(_nearest(engine, columns, judge.importance, scheme, method)) * len(weight) / len(rows)
            )
    return factors if errors[1] < errors[0] * (1 if is_free else _WORTH_A_MULTIPLY) else None


def _trial_rows(weight: Matrix) -> Matrix:
    return weight[:: max(1, len(weight) // _TRIAL_ROWS)]


def trial_error(
    engine: Engine, weights: Sequence[Matrix], schemes: Sequence[Scheme], stats: Stats, method: Method
) -> float:
    """An estimate of the output error that the method leaves, from a few rows of each weight."""
    factors = choose_factors(engine, weights, schemes, stats, method, is_free=True) if method.balance else None
    curvature, total = curvature_of(stats, factors), 0.0
    for weight, scheme in zip(weights, schemes, strict=True):
        rows = _trial_rows(weight)
        rounded = round_weight(engine, rows, scheme, factors, stats, curvature, replace(method, adapter_rank=0))
        total += _Judge(_columns(rows, factors), factors, stats)(rounded) * len(weight) / len(rows)
    return total


def curvature_of(stats: Stats, factors: Matrix | None) -> Curvature | None:
    if stats.hessian is None:
        return None
    return Curvature.of(stats.hessian if factors is None else stats.hessian / np.outer(factors, factors), stats.tokens)


def round_weight(
    engine: Engine,
    weight: Matrix,
    scheme: Scheme,
    factors: Matrix | None,
    stats: Stats | None,
    curvature: Curvature | None,
    method: Method,
) -> Rounded:
    """The `[outputs, inputs]` weight times `factors`, rounded. `stats` are those of this weight alone."""
    columns = _columns(weight, factors)
    judge = _Judge(columns, factors, stats)
    best = _nearest(engine, columns, judge.importance, scheme, Method())
    least = judge(best)

    def improves(candidate: Rounded) -> bool:
        nonlocal best, least
        if (error := judge(candidate)) < least:
            best, least = candidate, error
        return best is candidate

    if method.search:
        improves(_nearest(engine, columns, judge.importance, scheme, method))
    if curvature is not None and stats is not None:
        corrected = False
        if stats.drifts and stats.drifts[0].any():
            drift = stats.drifts[0] if factors is None else stats.drifts[0] / factors[:, None]
            moved = curvature.corrected(columns, drift)
            corrected = improves(_with_feedback(engine, moved, curvature, scheme, method, ("gptq", "correct")))
        if not corrected:
            improves(_with_feedback(engine, columns, curvature, scheme, method, ("gptq",)))
    if method.adapter_rank:
        metric = judge.importance if curvature is None else curvature.hessian_by_input()
        adapter = fit_adapter(columns - best.values(), metric, method.adapter_rank)
        improves(replace(best, adapter=adapter, used=(*best.used, "adapter")))
    return best


def _columns(weight: Matrix, factors: Matrix | None) -> Matrix:
    """As `[inputs, outputs]`. Copied in strips, since a whole transposition misses the cache at every value."""
    columns = np.empty(weight.shape[::-1], np.float32)
    for start in range(0, len(weight), 64):
        columns[:, start : start + 64] = weight[start : start + 64].T
    if factors is not None:
        columns *= factors[:, None]
    return columns


def _grid(engine: Engine, columns: Matrix, importance: Matrix, scheme: Scheme, method: Method) -> tuple[Matrix, Grid]:
    groups = columns.reshape(-1, scheme.group_size or len(columns), columns.shape[1])
    if method.search:
        return groups, search(engine, groups, importance.reshape(groups.shape[:2]), scheme.format)
    return groups, min_max(groups, scheme.format)


def _nearest(engine: Engine, columns: Matrix, importance: Matrix, scheme: Scheme, method: Method) -> Rounded:
    groups, grid = _grid(engine, columns, importance, scheme, method)
    zero_point = 0 if grid.zero_point is None else grid.zero_point
    steps = groups / grid.scale
    np.rint(steps, out=steps)
    np.maximum(steps, grid.format.lowest - zero_point, out=steps)
    np.minimum(steps, grid.format.highest - zero_point, out=steps)
    return Rounded(grid, steps, ("search",) * method.search)


def _with_feedback(
    engine: Engine, columns: Matrix, curvature: Curvature, scheme: Scheme, method: Method, used: tuple[str, ...]
) -> Rounded:
    groups, grid = _grid(engine, columns, _relative(curvature.importance), scheme, method)
    return Rounded(grid, gptq(columns, curvature, grid).reshape(groups.shape), ("search",) * method.search + used)
