"""Estimates what each scheme would cost the model's output.

The loss of a fused set is its sensitivity times the squared relative error that the scheme leaves in its own output.
The error comes from rounding a few rows. The sensitivity comes from one backward pass or, where that cannot tell, from
rounding that set alone and running the model. It may also be one of NNCF's statistics.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...algorithms.balance import balancing_factors
from ...algorithms.layer import Method
from ...algorithms.rotation import Rotated
from ...algorithms.sensitivity import ErrorShape
from ...algorithms.stats import Matrix, Stats
from ...algorithms.trial import Judge, Trial, trial_rows
from ...core.options import SensitivityMetric
from ...core.solution import ResidualStream, SharedInput
from ...core.target import Target
from ...core.weight import OUTER_ROLES, Role, WeightInfo
from ...primitives.blas import one_blas_thread
from ...primitives.engine import Engine
from ...primitives.errors import WcompressError
from ...primitives.formats import FORMATS, Scheme
from ...primitives.layout import Layout
from ...resources.spill import Spill
from ...system.terminal import progress
from ..calibration.calibrate import WEIGHTS_ALONE
from ..calibration.matrices import matrix_of, rows_of
from ..calibration.observer import Observer
from ..job import Job
from ..rounded import keeps_codes
from ..solving.rotation import rotated_groups
from ..strategy import WORTH_A_HEAD
from .candidates import FusedWeights
from .gptq_trial import GptqTrial, gptq_trials

_ALL_TOKENS = 12288  # over all the trials, so that a deeper model costs no more for each weight
_TOKENS = 32, 256  # of one trial: the fewest and the most
_GRADIENT_TOKENS = {False: 1024, True: 2048}  # by whether GPTQ runs
_GPTQ_SHARE = 0.5  # of the error, left after GPTQ; checking the result corrects what this misses
_STATS_TOKENS = {False: 1024, True: 4096}  # by whether GPTQ is tried
_CORRECTED_SHARE = 0.75  # of what that trial leaves, after gradients and later layers' corrections; a head has neither
_LEAST_SHARE = 0.05
_SCORES: dict[SensitivityMetric | None, Callable[[Stats], float]] = {
    SensitivityMetric.HESSIAN_INPUT_ACTIVATION: lambda stats: float(stats.energy.mean()) / stats.tokens,
    SensitivityMetric.MEAN_ACTIVATION_VARIANCE: lambda stats: float(stats.variance.mean()),
    SensitivityMetric.MAX_ACTIVATION_VARIANCE: lambda stats: float(stats.variance.max()),
    SensitivityMetric.MEAN_ACTIVATION_MAGNITUDE: lambda stats: float(stats.peak.mean()),
}


@dataclass(frozen=True)
class _Errors:
    by_scheme: dict[Scheme | None, float]
    of_probe: float
    factors: Matrix | None
    shape: ErrorShape | None  # of the probe's error, if a backward pass will ask for it
    scored: float | None  # the sensitivity by one of NNCF's statistics


@dataclass(frozen=True)
class Estimator:
    target: Target
    engine: Engine
    method: Method
    metric: SensitivityMetric | None  # None: measure the effect on the output
    goes_backward: bool
    spill: Spill | None
    rotated: Mapping[SharedInput, Rotated]

    @property
    def _looks_ahead(self) -> bool:
        """Whether GPTQ is tried on each weight. That takes whole Hessians, which only `best` can afford."""
        return self.method.gradients and self.metric is None

    def losses(self, sets: Sequence[FusedWeights], observers: Sequence[Observer]) -> list[list[float]]:
        """For each set, in the order of its candidates."""
        candidates = {weight: options for fused in sets for weight, options in fused.candidates.items()}
        errors: dict[WeightInfo, _Errors] = {}
        with progress("Trying schemes", sum(weight.count for weight in candidates)) as advance:
            for group, stats in self._observed(observers, list(candidates)):
                with one_blas_thread():  # as in refining
                    factors, ahead = self._factors(group, stats), self._gptq_trials(group, stats)
                    for weight in filter(candidates.__contains__, group.weights):
                        errors[weight] = self._errors(weight, candidates[weight], factors, stats, ahead.get(weight))
                        advance(weight.count)
        known = self._measured(sets, observers, errors) if self.metric is None else _scored(sets, errors)
        usual = statistics.median(known.values()) if known else 1.0
        losses = []
        for fused in sets:
            sensitivity = max(known.get(fused, usual), 1e-4 * usual)  # a few tokens may miss what a set is for
            by_option = fused.totals(lambda weight, scheme: errors[weight].by_scheme[scheme])
            losses.append([sensitivity * error for error in by_option])
        return losses

    def _observed(
        self, observers: Sequence[Observer], weights: Sequence[WeightInfo]
    ) -> Iterator[tuple[SharedInput, Stats | None]]:
        pending = dict.fromkeys(weights)
        for observer in observers:
            groups = [group for group in observer.groups if any(weight in pending for weight in group.weights)]
            full, tokens = self._looks_ahead, _STATS_TOKENS[self._looks_ahead]
            for group, stats in observer.float_stats(groups, full, tokens) if observer.has_data and groups else ():
                yield group, max((each for each in stats if each.usable), key=lambda s: s.energy.sum(), default=None)
                for weight in group.weights:
                    pending.pop(weight, None)
        yield from ((SharedInput((weight,), rescalable=False), None) for weight in pending)

    def _factors(self, group: SharedInput, stats: Stats | None) -> Matrix | None:
        if not (self.method.balance and group.rescalable and self.metric is None):
            return None
        rows = [trial_rows(rows_of(self.target, weight), 256).astype(np.float32) for weight in group.weights]
        return balancing_factors(rows, stats, fully=self.method.balances_fully)

    def _gptq_trials(self, group: SharedInput, stats: Stats | None) -> dict[WeightInfo, GptqTrial]:
        if stats is None or stats.hessian is None or not group.rescalable:
            return {}
        rows, probe = [rows_of(self.target, weight) for weight in group.weights], probe_scheme(group.weights[0])
        found = gptq_trials(self.engine, self.method, rows, probe, stats, self.rotated.get(group))
        return dict(zip(group.weights, found, strict=True)) if found else {}

    def _errors(
        self,
        weight: WeightInfo,
        options: Sequence[Scheme | None],
        factors: Matrix | None,
        stats: Stats | None,
        gptq_trial: GptqTrial | None,
    ) -> _Errors:
        whole, probe = rows_of(self.target, weight), probe_scheme(weight)
        rows = trial_rows(whole).astype(np.float32)
        seen = stats if self.metric is None else None
        plain, balanced = (Trial(self.engine, rows, Judge(weight.reduction, each, seen)) for each in (None, factors))
        share = _GPTQ_SHARE if self.method.gptq and seen is not None else 1.0
        if gptq_trial is not None:
            share = max(gptq_trial.left, _LEAST_SHARE) * (_CORRECTED_SHARE if weight.role == Role.LINEAR else 1)
        shape = replace(self._shape_of(whole, probe, balanced), left=share) if self.goes_backward else None
        self.target.release(weight)
        at_probe = share * balanced.relative_error(probe, self.method.search) if gptq_trial else 0.0
        by_scheme: dict[Scheme | None, float] = {None: 0.0}
        for scheme in filter(None, options):
            if keeps_codes(self.target, weight, scheme):
                by_scheme[scheme] = 0.0
            elif scheme.format.is_int8:  # as the refiner does, it is left to min/max, but for a head that gains much
                error = plain.relative_error(scheme, searches=False)
                is_a_head = weight.role in OUTER_ROLES and seen is not None
                careful = share * balanced.relative_error(scheme, self.method.search) if is_a_head else error
                by_scheme[scheme] = careful if careful < WORTH_A_HEAD * error else error
            elif gptq_trial is not None:
                by_scheme[scheme] = at_probe * gptq_trial.over_probe(scheme)
            else:
                by_scheme[scheme] = share * balanced.relative_error(scheme, self.method.search)
        score = _SCORES.get(self.metric)
        scored = score(stats) * float(np.square(rows).mean()) * weight.count if score and stats else None
        return _Errors(by_scheme, balanced.relative_error(probe, searches=False), factors, shape, scored)

    def _shape_of(self, weight: NDArray[Any], probe: Scheme, trial: Trial) -> ErrorShape:
        """A row's error grows with its scales, and the trial's rows show how it falls on the columns."""
        fitted = self.engine.on_the_host.compress(weight, probe.format, Layout(weight.shape, (1,), probe.group_size))
        sizes = np.square(fitted.scale.reshape(len(weight), -1), dtype=float).mean(1)
        return ErrorShape((sizes / trial_rows(sizes).mean()).astype(np.float32), trial.variances(probe))

    def _measured(
        self, sets: Sequence[FusedWeights], observers: Sequence[Observer], errors: Mapping[WeightInfo, _Errors]
    ) -> dict[FusedWeights, float]:
        engine = replace(self.engine, input_dtype=None)

        def rounded(info: WeightInfo, experts: range | None = None) -> Matrix:
            factors, rows = errors[info].factors, matrix_of(self.target, info, experts)
            if factors is None:
                return engine.rounded(rows, probe_scheme(info))
            return engine.rounded(rows * factors, probe_scheme(info)) / factors

        known, tokens = {}, int(np.clip(_ALL_TOKENS * (3 if self.method.gptq else 1) // max(len(sets), 1), *_TOKENS))
        for observer in (observer for observer in observers if observer.has_data):
            shapes = {weight: each.shape for weight, each in errors.items() if each.shape}
            found = (
                observer.expected_effects(shapes, _GRADIENT_TOKENS[self.method.gptq], self.spill)
                if self.goes_backward
                else {}
            )
            own = [fused for fused in sets if any(weight.part == observer.part for weight in fused.candidates)]
            effects: dict[FusedWeights, float | None] = {
                fused: sum(found[weight] for weight in fused.candidates)
                for fused in own
                if fused.candidates.keys() <= found.keys()
            }
            if rest := [fused for fused in own if fused not in effects]:
                effects |= zip(
                    rest, observer.effects([fused.candidates for fused in rest], rounded, tokens), strict=True
                )
            for fused, effect in effects.items():
                error = sum(errors[info].of_probe for info in fused.candidates)
                if effect is not None and math.isfinite(effect) and effect > 0 and error > 0:
                    known[fused] = effect / error
        return known


def estimated_losses(
    job: Job, sets: Sequence[FusedWeights], streams: Sequence[ResidualStream] = ()
) -> tuple[list[list[float]], list[str]]:
    """For each set, in the order of its candidates, and the notes on finding them. The `streams` will be rotated."""
    strategy, calibration = job.strategy, job.calibration
    metric = job.recipe.metric or (None if strategy.runs_model else SensitivityMetric.WEIGHT_QUANTIZATION_ERROR)
    rotated = {group: each for stream in streams for group, each in rotated_groups(stream).items()}

    def work(observers: Sequence[Observer]) -> tuple[list[list[float]], list[str]]:
        inputs = calibration.inputs if any(observer.has_data for observer in observers) else None
        goes_backward = strategy.goes_backward and inputs is not None
        resources = job.resources
        estimator = Estimator(
            job.target, resources.engine, strategy.method, metric, goes_backward, resources.spill, rotated
        )
        asked = [[(weight.name, options) for weight, options in fused.candidates.items()] for fused in sets]
        key = chain([strategy, metric, asked], *(inputs.batches.values() if inputs else ()))
        return calibration.cache(
            key,
            tuple[list[list[float]], list[str]],
            lambda: (estimator.losses(sets, observers), [note for each in observers for note in each.notes]),
        )

    weights = [weight for fused in sets for weight in fused.candidates]
    if metric == SensitivityMetric.WEIGHT_QUANTIZATION_ERROR:
        return work(calibration.observers(weights, None))
    found = calibration.observing(weights, work)
    if metric is not None and calibration.source == WEIGHTS_ALONE:
        raise WcompressError(f"The metric {metric.value} needs the model's activations. Give a dataset.")
    return found


def probe_scheme(weight: WeightInfo) -> Scheme:
    """About as coarse as the result will be, so that the effect is well above the noise and still linear."""
    return Scheme(FORMATS["int4_asym"], next((size for size in (64, 32) if weight.reduction % size == 0), None))


def _scored(sets: Sequence[FusedWeights], errors: Mapping[WeightInfo, _Errors]) -> dict[FusedWeights, float]:
    scores = {fused: [score for weight in fused.candidates if (score := errors[weight].scored)] for fused in sets}
    return {fused: statistics.fmean(found) for fused, found in scores.items() if found}
