"""Whether rotating a model's residual stream pays."""

import math
from collections.abc import Mapping

import numpy as np

from ...algorithms.layer import Method, trial_error
from ...algorithms.rotation import Rotated, random_reflection
from ...core.solution import ResidualStream, SharedInput
from ...core.target import Target
from ...core.weight import WeightInfo
from ...primitives.engine import Engine
from ...primitives.formats import Scheme
from ...system.terminal import activity
from ..calibration.matrices import matrix_of
from ..calibration.observer import Observer

_BUDGET = 0.015  # the share of the compressed weights' size that the matrix may add
_TRIALS = 8  # blocks
_TOKENS = 1024
# The trial sees one layer at a time and no error correction, and overrates the harm: on SmolLM2-135M it finds a
# tenth more error, where the model's KL falls by nearly as much.
_MOST_HARM = 1.25


def rotation_bytes(stream: ResidualStream) -> int:
    return 2 * stream.width**2


def rotated_groups(stream: ResidualStream) -> dict[SharedInput, Rotated]:
    rotation = random_reflection(stream.width)
    rotated = {group: Rotated(rotation, gain) for group, gain in stream.readers.items()}
    return rotated | {group: Rotated(rotation, None) for group in stream.writers}


def rotation_pays(
    target: Target, engine: Engine, method: Method, observer: Observer, schemes: Mapping[WeightInfo, Scheme]
) -> bool:
    """If the graph allows one that is small enough, and a trial on a few blocks finds no clear harm."""
    stream = observer.stream() if observer.has_data else None
    if stream is None or rotation_bytes(stream) > _BUDGET * sum(weight.bytes_as(s) for weight, s in schemes.items()):
        return False
    blocks, rotated, harms = list(zip(stream.readers, stream.writers, strict=True)), rotated_groups(stream), []
    # An odd stride, so that both kinds of block in a transformer are tried.
    groups = [group for block in blocks[:: len(blocks) // _TRIALS | 1] for group in block]
    with activity("Trying rotation"):
        for group, (stats,) in observer.float_stats(groups, full=True, most_tokens=_TOKENS):
            weights, own = (
                [matrix_of(target, weight) for weight in group.weights],
                [schemes[weight] for weight in group.weights],
            )
            if stats.usable and (plain := trial_error(engine, weights, own, stats, method)):
                weights, stats = list(map(rotated[group].weight, weights)), rotated[group].stats(stats)
                harms.append(math.log(max(trial_error(engine, weights, own, stats, method) / plain, 1e-3)))
    return bool(harms) and math.exp(np.mean(harms)) <= _MOST_HARM
