"""Whether rotating a model's residual stream pays."""

import math
from collections.abc import Collection

import numpy as np

from ...algorithms.layer import LayerSolver, hessian_of
from ...algorithms.rotation import Rotated, random_reflection
from ...algorithms.stats import Matrix, Stats
from ...core.solution import ResidualStream, SharedInput
from ...core.weight import Schemes, WeightInfo
from ...primitives.formats import Scheme
from ...system.terminal import activity
from ..calibration.matrices import matrix_of
from ..calibration.observer import Observer
from ..job import Job
from ..strategy import MOST_ROTATED_PEAK, MOST_ROTATION_HARM, ROTATION_ROOM

_TRIALS = 8  # blocks
_TOKENS = 1024


def rotation_bytes(stream: ResidualStream) -> int:
    return 2 * stream.width**2


def rotated_groups(stream: ResidualStream) -> dict[SharedInput, Rotated]:
    rotation = random_reflection(stream.width)
    rotated = {group: Rotated(rotation, gain) for group, gain in stream.readers.items()}
    return rotated | {group: Rotated(rotation, None) for group in stream.writers}


def rotated_streams(job: Job, weights: Collection[WeightInfo]) -> list[ResidualStream]:
    parts = job.strategy.rotated_parts
    observers = job.calibration.observers(weights, None) if parts else ()
    return [stream for each in observers if each.part in parts and (stream := each.stream())]


def rotation_pays(job: Job, observer: Observer, schemes: Schemes) -> bool:
    """Whether the graph allows one that is small enough, and a trial on a few blocks finds no clear harm."""
    stream = observer.stream() if observer.has_data else None
    room = ROTATION_ROOM * sum(weight.bytes_as(scheme) for weight, scheme in schemes.items())
    if stream is None or rotation_bytes(stream) > room or not observer.stream_peak() <= MOST_ROTATED_PEAK:
        return False
    blocks = list(zip(stream.readers, stream.writers, strict=True))
    # An odd stride, so that both kinds of block in a transformer are tried.
    groups = [group for block in blocks[:: len(blocks) // _TRIALS | 1] for group in block]
    rotated, harms = rotated_groups(stream), []

    def error(weights: list[Matrix], own: list[Scheme], stats: Stats) -> float:
        return LayerSolver(job.resources.engine, job.strategy.method, stats, hessian_of(stats)).trial_error(
            weights, own
        )

    with activity("Trying rotation"):
        for group, (stats,) in observer.float_stats(groups, full=True, most_tokens=_TOKENS):
            weights = [matrix_of(job.target, weight) for weight in group.weights]
            own = [schemes[weight] for weight in group.weights]
            if stats.usable and (plain := error(weights, own, stats)):
                turned = error(list(map(rotated[group].weight, weights)), own, rotated[group].stats(stats))
                harms.append(math.log(max(turned / plain, 1e-3)))
    return bool(harms) and math.exp(np.mean(harms)) <= MOST_ROTATION_HARM
