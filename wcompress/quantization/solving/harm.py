"""Checks on the model's output that careful rounding has done no harm, and says what to drop if it has.

Each step is judged on its own layer. That misleads where a few huge values make up nearly all of a layer's error.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...algorithms.layer import Method
from ...algorithms.stats import Matrix
from ...core.solution import Solution
from ...core.target import Target
from ...core.weight import OUTER_ROLES, WeightInfo
from ...primitives.engine import Engine
from ...primitives.formats import Scheme
from ...primitives.layout import Layout
from ...resources.memory import most_judged_tokens
from ..calibration.matrices import matrix_of
from ..calibration.observer import Observer
from .peaks import Peaks
from .results import as_original
from .rotation import rotated_groups

# Times the error that min/max leaves. Around an outlier a few tokens decide it, so a small gain may be chance.
_MOST_ERROR, _MOST_ERROR_WITH_OUTLIER = 1.0, {False: 0.8, True: 2 / 3}  # by whether GPTQ ran, which moves more
_NEGLIGIBLE = 1e-7  # an error that f32 alone may cause
_ROWS = 16
_LARGE_VALUES, _FEW_TOKENS = 100_000_000, 256  # in such a model, with no outlier, the gain is several times the noise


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
    target: Target,
    engine: Engine,
    observers: Sequence[Observer],
    method: Method,
    solution: Solution,
    always: bool,
    usual: Mapping[WeightInfo, Scheme],
    peaks: Peaks,
) -> Harm | None:
    """What was found, if the solution is no better than min/max rounding, to the `usual` schemes or else its own.

    The check is cheap beside GPTQ. Beside the other steps it is not, so it then needs an outlier, or `always`.
    """
    if not any(observer.has_data for observer in observers):
        return None
    outlier = next(filter(peaks.has_outlier, solution.weights), None)
    if outlier is None and not method.gptq and not always:
        return None
    is_clear = not (always or outlier) and sum(weight.count for weight in solution.weights) > _LARGE_VALUES
    tokens = _FEW_TOKENS if is_clear else most_judged_tokens(target.weights)
    share = _error_share(target, engine, observers, solution, usual, tokens)
    most = _MOST_ERROR if outlier is None else _MOST_ERROR_WITH_OUTLIER[method.gptq]
    return None if share <= most else Harm(share, outlier)


def _error_share(
    target: Target,
    engine: Engine,
    observers: Sequence[Observer],
    solution: Solution,
    usual: Mapping[WeightInfo, Scheme],
    tokens: int,
) -> float:
    """How many times the error of min/max rounding the solution leaves in the output, summed over the parts."""
    factors = {info: values for group, values in solution.factors.items() for info in group.weights}
    rotated = {
        info: rotation
        for stream in solution.rotations
        for group, rotation in rotated_groups(stream).items()
        for info in group.weights
    }

    schemes = {info: Scheme(each.format, each.layout.group_size) for info, each in solution.weights.items()} | {**usual}
    if not all(scheme.format.is_int8 for scheme in schemes.values()):
        # Such a head was judged on the output already, and its copies would be the largest thing in memory.
        schemes = {w: each for w, each in schemes.items() if not (each.format.is_int8 and w.role in OUTER_ROLES)}

    def careful(info: WeightInfo) -> Matrix:
        if info not in solution.weights:  # it has got 8 bits
            return matrix_of(target, info)
        return as_original(solution, info, factors.get(info), rotated.get(info))

    def plain(info: WeightInfo) -> Matrix:
        scheme, weight = schemes[info], matrix_of(target, info)
        values: Matrix = engine.compress_decompress(
            weight, scheme.format, Layout(weight.shape, (1,), scheme.group_size)
        )
        return values

    left, plainly_left = 0.0, _NEGLIGIBLE
    for observer in (observer for observer in observers if observer.has_data):
        weights = [info for group in observer.groups for info in group.weights if info in schemes]
        if not weights:
            continue
        (after,), (before,) = (observer.effects([weights], rounded, tokens, _ROWS) for rounded in (careful, plain))
        if after is not None and before is not None and math.isfinite(before):
            left, plainly_left = left + (after if math.isfinite(after) else math.inf), plainly_left + before
    return left / plainly_left


def without_boldest(method: Method) -> tuple[Method, str]:
    """The method less the step that moves the weights furthest, and that step's name."""
    if method.rotate:
        return replace(method, rotate=False), "rotation"
    if method.gptq:
        return replace(method, gptq=False, gradients=False), "GPTQ"
    if method.balance:
        return replace(method, balance=False), "balancing"
    if method.adapter_rank:
        return replace(method, adapter_rank=0), "the adapters"
    return Method(), "the search"
