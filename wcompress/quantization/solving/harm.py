"""Checks on the model's output that careful rounding has done no harm.

Each step is judged on its own layer. That misleads where a few huge values make up nearly all of a layer's error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...algorithms.stats import Matrix
from ...core.solution import Solution
from ...core.weight import Role, WeightInfo
from ...primitives.formats import Scheme
from ..calibration.matrices import matrix_of
from ..calibration.observer import Observer
from ..job import Job
from ..minmax import schemes_of
from ..strategy import Strategy
from .peaks import Peaks
from .results import as_original
from .rotation import rotated_groups

_NEGLIGIBLE = 1e-7  # an error that f32 alone may cause
_ROWS = 16


@dataclass(frozen=True)
class Harm:
    share: float  # times the error that min/max leaves
    outlier: WeightInfo | None

    def __str__(self) -> str:
        cause = (
            f"{self.outlier.name} holds a value far beyond its others." if self.outlier else "Other data may do better."
        )
        return f"The model's output had {self.share:.3g} times the error that min/max rounding leaves. {cause}"


def harm_done(
    job: Job, attempt: Strategy, observers: Sequence[Observer], solution: Solution, peaks: Peaks
) -> Harm | None:
    """What was found, if the solution is not enough better than min/max rounding."""
    if not any(observer.has_data for observer in observers):
        return None
    outlier = next(filter(peaks.has_outlier, solution.weights), None)
    has_outlier = outlier is not None
    if not attempt.checks_output(has_outlier):
        return None
    values = sum(weight.count for weight in solution.weights)
    tokens = int(min(attempt.checked_tokens(values, has_outlier), job.facts.judged_tokens))
    share = _error_share(job, observers, solution, tokens)
    return None if attempt.accepts(share, has_outlier) else Harm(share, outlier)


def _error_share(job: Job, observers: Sequence[Observer], solution: Solution, tokens: int) -> float:
    """How many times the error of min/max rounding the solution leaves in the output, summed over the parts."""
    target, engine = job.target, job.resources.engine
    factors = {info: values for group, values in solution.factors.items() for info in group.weights}
    rotated = {
        info: rotation
        for stream in solution.rotations
        for group, rotation in rotated_groups(stream).items()
        for info in group.weights
    }

    schemes = {info: Scheme(each.format, each.layout.group_size) for info, each in solution.weights.items()}
    if job.strategy.allocation == "spread":  # it must beat the mode as it was asked for
        observed = {info for observer in observers for group in observer.groups for info in group.weights}
        usual = schemes_of(job.draft.choices).items()
        schemes |= {info: each for info, each in usual if info in observed and not each.format.is_int8}
    if not all(scheme.format.is_int8 for scheme in schemes.values()):
        # Such a head's own error is the output's, and its copies would be the largest thing in memory. A tied one
        # stays in, since its lookups feed every layer.
        schemes = {w: each for w, each in schemes.items() if not (each.format.is_int8 and w.role == Role.HEAD)}

    def careful(info: WeightInfo, experts: range | None = None) -> Matrix:
        if info not in solution.weights:  # it has got 8 bits
            return matrix_of(target, info, experts)
        return as_original(solution, factors.get(info), rotated.get(info), info, experts)

    def plain(info: WeightInfo, experts: range | None = None) -> Matrix:
        return engine.rounded(matrix_of(target, info, experts), schemes[info])

    left, plainly_left = 0.0, _NEGLIGIBLE
    for observer in (observer for observer in observers if observer.has_data):
        weights = [info for group in observer.groups for info in group.weights if info in schemes]
        if not weights:
            continue
        (after,), (before,) = (observer.effects([weights], rounded, tokens, _ROWS) for rounded in (careful, plain))
        if after is not None and before is not None and math.isfinite(before):
            left += after if math.isfinite(after) else math.inf
            plainly_left += before
    return left / plainly_left
