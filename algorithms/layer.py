"""Solves the weights that share one input: balance, search, GPTQ and adapters, each kept only if it helps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..primitives.engine import Engine
from ..primitives.formats import Scheme
from ..primitives.matmul import product
from ..primitives.operands import widened
from ..primitives.quantized import Quantized
from ..primitives.tables import learn_table
from .balance import WIDEST_FACTOR, balancing_factors
from .gptq import gptq
from .grid import Grid, transposed
from .hessian import Hessian
from .low_rank import Adapter, fit_adapter
from .stats import Matrix, Stats
from .trial import TRIAL_ROWS, Judge, Trial, nearest, relative, trial_rows, values_of
from .two_sided import output_hessian, two_sided

Weights = Sequence[Matrix]

_CORRECTION = 0.8  # of the step that is best for this layer alone
_WORTH_A_MULTIPLY = 0.97  # share of the error left, below which balancing pays for a node of its own
_TRIAL_NOISE = 1.1  # a few rows on a few tokens cannot tell errors apart that are nearer than this
_LARGEST_VALUE = 3e4  # a balanced weight must stay within f16
SAFE_PEAK = _LARGEST_VALUE / WIDEST_FACTOR


@dataclass(frozen=True)
class Method:
    search: bool = False
    balance: bool = False
    gptq: bool = False
    rotate: bool = False
    adapter_rank: int = 0
    gradients: bool = False  # GPTQ goes by what a backward pass says of each layer's outputs
    balances_fully: bool = False  # how to balance, if at all
    is_brief: bool = False  # GPTQ, if at all, is one sweep on the float model's inputs: no correction and no descent

    @property
    def is_plain(self) -> bool:
        return not (self.search or self.balance or self.gptq or self.rotate or self.adapter_rank)

    @property
    def is_thorough(self) -> bool:
        return self.gptq and not self.is_brief


@dataclass(frozen=True)
class Rounded:
    quantized: Quantized  # as `[outputs, inputs]`
    used: tuple[str, ...] = ()  # the steps that were kept
    adapter: Adapter | None = None
    error: tuple[float, float] = (0.0, 0.0)  # the sums of squares of its output's error, and of that output

    @cached_property
    def values(self) -> Matrix:
        values: Matrix = values_of(self.quantized)
        return values if self.adapter is None else values + self.adapter.up @ self.adapter.down


class RoundedSample(NamedTuple):
    """A few rows of each weight, rounded as a method would round them all."""

    factors: Matrix | None
    pivots: Matrix | None  # GPTQ's, as they are before balancing
    rows: list[Matrix]
    rounded: list[Rounded]


@dataclass(frozen=True)
class LayerSolver:
    """Rounds `[outputs, inputs]` weights that share an input, of which `stats` tell. A `hessian` brings in GPTQ."""

    engine: Engine
    method: Method
    stats: Stats | None
    hessian: Hessian | None

    def factors(self, weights: Weights, schemes: Sequence[Scheme], *, is_free: bool, peak: float = 0) -> Matrix | None:
        """For balancing, or None if they do not help enough. If these are only some rows, `peak` is that of all."""
        pivots = self.hessian.importance if self.hessian else None
        factors = balancing_factors(weights, self.stats, pivots, self.method.balances_fully)
        if (peak or max(map(peak_of, weights))) * factors.max() > _LARGEST_VALUE:
            return None
        errors, judges = np.zeros(2), [Judge(len(factors), each, self.stats, pivots=pivots) for each in (None, factors)]
        for weight, scheme in zip(weights, schemes, strict=True):
            rows = trial_rows(weight)
            trials = (Trial(self.engine, rows, each) for each in judges)
            errors += [trial.error(scheme, self.method.search) * len(weight) / len(rows) for trial in trials]
        return factors if errors[1] < errors[0] * (1 if is_free else _WORTH_A_MULTIPLY) else None

    def sample(self, weights: Weights, schemes: Sequence[Scheme]) -> RoundedSample:
        """The Hessian is balanced in place."""
        solver, hessian = replace(self, method=replace(self.method, adapter_rank=0)), self.hessian
        pivots = hessian.importance.copy() if hessian else None
        factors = self.factors(weights, schemes, is_free=True) if self.method.balance else None
        if hessian is not None and factors is not None:
            hessian.balance(factors)
        rows = list(map(trial_rows, weights))
        rounded = [solver.round(some, scheme, factors) for some, scheme in zip(rows, schemes, strict=True)]
        return RoundedSample(factors, pivots, rows, rounded)

    def trial_error(self, weights: Weights, schemes: Sequence[Scheme]) -> float:
        """An estimate of the output error that the method leaves. It uses the Hessian up."""
        stats = self.stats and self.stats.of_inputs()
        sample = replace(self, stats=stats).sample(weights, schemes)
        judge = Judge(weights[0].shape[1], sample.factors, stats)
        each = zip(weights, sample.rows, sample.rounded, strict=True)
        return sum(judge.size(rows * judge.factors - own.values) * len(whole) / len(rows) for whole, rows, own in each)

    def round(self, weight: NDArray[Any], scheme: Scheme, factors: Matrix | None) -> Rounded:
        """The weight, of any float type, times `factors`. The statistics must be those of this weight alone."""
        judge = Judge(weight.shape[1], factors, self.stats)
        if self.method.search and self.hessian is None and not self.method.adapter_rank:
            # Unless a few rows show that the search harms, the weight takes one pass and is never widened.
            trial = Trial(self.engine, trial_rows(weight, TRIAL_ROWS // 2), judge)
            if (error := trial.error(scheme, searches=True)) < _TRIAL_NOISE * trial.error(scheme, searches=False):
                found = self.engine.search(weight, scheme.format, scheme.group_size, judge.importance, judge.factors)
                return Rounded(found, ("search",), error=(error, trial.energy))
        return self._best_of_all(widened(weight), scheme, judge)

    def _best_of_all(self, weight: Matrix, scheme: Scheme, judge: Judge) -> Rounded:
        engine, method, stats, hessian = self.engine, self.method, self.stats, self.hessian
        rows, shortfall = weight * judge.factors, stats.held_out.shortfalls.get(0) if stats else None
        best = Rounded(nearest(engine, rows, scheme, None))
        across = output_hessian(stats.outputs[0]) if stats and hessian and 0 in stats.outputs else None
        deciding = judge if across is None else Judge(len(judge.factors), judge.factors, stats, across.by_input)
        least, wanted = deciding.size(rows - best.values, shortfall), rows

        def improves(candidate: Rounded) -> bool:
            nonlocal best, least
            if (error := deciding.size(rows - candidate.values, shortfall)) < least:
                best, least = candidate, error
            return best is candidate

        if hessian is not None and stats is not None:
            corrected = False
            if (drift := stats.drift(weight)) is not None and drift.any():
                # Towards the map from this layer's real input to the float model's output (GPTAQ, Li et al.).
                step = transposed(hessian.solve(drift / judge.factors[:, None]))
                step[_replaces(step, rows)] = 0
                moved = rows + _best_share(judge, step, shortfall) * step
                corrected = improves(self._with_feedback(moved, across, scheme, "gptq", "correct"))
                wanted = moved if corrected else rows
            if not corrected:
                improves(self._with_feedback(rows, across, scheme, "gptq"))
        if method.search and not best.used:
            improves(Rounded(nearest(engine, rows, scheme, judge.importance), ("search",)))
        if method.adapter_rank:
            metric = judge.importance if hessian is None else hessian.by_input
            adapter = fit_adapter((wanted - best.values).T, metric, method.adapter_rank)
            improves(replace(best, adapter=adapter, used=(*best.used, "adapter")))
        some = trial_rows(wanted)  # for its own error, which leaves out those of the layers before
        return replace(best, error=(judge.size(some - trial_rows(best.values)), judge.size(some)))

    def _with_feedback(self, rows: Matrix, across: Hessian | None, scheme: Scheme, *used: str) -> Rounded:
        engine, hessian, searches = self.engine, self.hessian, self.method.search
        assert hessian is not None
        importance = relative(hessian.importance) if searches else None

        def rounded(some: Matrix) -> tuple[Grid, Matrix]:
            grid = Grid.of(nearest(engine, some, scheme, importance))
            return gptq(engine, transposed(some), hessian, grid, descends=not self.method.is_brief)

        grid, steps = rounded(rows) if across is None else two_sided(rows, across, rounded)
        return Rounded(
            grid.packed(engine, steps), ("search",) * searches + used + ("gradients",) * (across is not None)
        )


def peak_of(weight: np.ndarray) -> float:
    """Floats of one sign are ordered as their bits are, and NumPy compares 16-bit integers far faster."""
    weight = np.require(weight, requirements="A")  # a .bin need not align it, and NumPy would then copy it twice
    signed, unsigned = (weight.view(f"{kind}{weight.itemsize}") for kind in "iu")
    bits = max(int(signed.max()), int(unsigned.max()) & int(np.iinfo(signed.dtype).max))
    return float(np.array(bits, signed.dtype).view(weight.dtype))


def fitted_scheme(weight: Matrix, scheme: Scheme, factors: Matrix | None, stats: Stats | None) -> Scheme:
    """With a learned table, that table for the weight as it is balanced, and for the inputs that matter."""
    if not scheme.format.learned:
        return scheme
    judge, size = Judge(weight.shape[1], factors, stats), scheme.group_size or weight.shape[1]
    columns = transposed(trial_rows(weight, 4 * TRIAL_ROWS) * judge.factors)
    groups = columns.reshape(-1, size, columns.shape[1])
    return replace(scheme, format=learn_table(scheme.format, groups, judge.importance.reshape(-1, size)))


def hessian_of(stats: Stats) -> Hessian | None:
    return None if stats.hessian is None else Hessian.of(stats.hessian, stats.tokens)


def _best_share(judge: Judge, step: Matrix, shortfall: Matrix | None) -> float:
    """How much of this change to the weights makes up best for the layers before."""
    if judge.inputs is None or shortfall is None:
        return 0.5
    gained = product(judge.inputs, step, rough=True).astype(np.float64)
    best = (gained * shortfall[: len(gained)]).sum() / max((gained * gained).sum(), 1e-300)
    return _CORRECTION * float(np.clip(best, 0, 1.5))  # a damped step may fall short


def _replaces(step: Matrix, rows: Matrix) -> NDArray[np.bool_]:
    """The outputs whose correction is larger than their weights.

    It then makes up for an error that an outlier has magnified, and spoils every token that the outlier leaves alone.
    """
    typical, moved = (np.median(np.abs(trial_rows(each.T, 2 * TRIAL_ROWS).T), 1) for each in (rows, step))
    limit = np.maximum(typical, np.median(typical))  # zero where most weights are pruned
    return np.asarray((moved > limit) & (limit > 0))
