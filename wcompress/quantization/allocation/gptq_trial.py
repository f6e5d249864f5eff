"""What rotation and GPTQ will leave of a weight's error, for each scheme. That differs much between layers."""

from dataclasses import dataclass

import numpy as np

from ...algorithms.layer import LayerSolver, Method, Weights, hessian_of
from ...algorithms.rotation import Rotated
from ...algorithms.stats import Stats
from ...algorithms.trial import TRIAL_ROWS, Judge, Trial
from ...primitives.engine import Engine
from ...primitives.formats import Scheme


@dataclass(frozen=True)
class GptqTrial:
    """Of one weight. `left` is the share of the probe's error that remains, of what the search alone would leave."""

    left: float
    trial: Trial
    probe: Scheme
    searches: bool

    def over_probe(self, scheme: Scheme) -> float:
        error, of_probe = (self.trial.error(each, self.searches) for each in (scheme, self.probe))
        return error / of_probe if of_probe else 1.0


def gptq_trials(
    engine: Engine, method: Method, weights: Weights, probe: Scheme, stats: Stats, rotated: Rotated | None
) -> list[GptqTrial] | None:
    """For `[outputs, inputs]` weights that share an input. None if GPTQ cannot run on it."""
    picks = [np.s_[:: max(1, len(weight) // TRIAL_ROWS)] for weight in weights]
    samples = [np.ascontiguousarray(weight[rows], np.float32) for weight, rows in zip(weights, picks, strict=True)]
    probes = [probe] * len(weights)
    before = LayerSolver(engine, method, stats, None).trial_error(samples, probes)
    if rotated is not None:
        samples, stats = list(map(rotated.weight, weights, picks)), rotated.stats(stats)
    if not before or (hessian := hessian_of(stats)) is None:
        return None
    sample = LayerSolver(engine, method, stats, hessian).sample(samples, probes)
    by_pivots = Judge(len(stats.energy), sample.factors, stats, pivots=sample.pivots)
    after = sum(each.error[0] for each in sample.rounded)
    return [GptqTrial(after / before, Trial(engine, rows, by_pivots), probe, method.search) for rows in samples]
