"""GPTQ's inner loop: a block of inputs is rounded in turn, and each passes the change in its error on to the rest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .formats import Format
from .scales import Floats
from .tables import levels_of

MAX_SWEPT = 256  # inputs in a block


@dataclass(frozen=True, eq=False)
class Sweep:
    """Every array is contiguous, and `[inputs, outputs]` unless it says otherwise. `errors` and `steps` are written.

    An input is rounded to `wanted + pull * gain - error`, where its pull has grown by the changes before it.
    """

    format: Format
    groups: NDArray[np.int32]  # for each input
    feedback: Floats  # how much of each earlier input's change adds to an input's pull; only its lower part is read
    gains: Floats  # for each input
    pulls: Floats
    scale: Floats  # [groups, outputs]
    zero_point: Floats  # the same, and zero if the format is symmetric
    wanted: Floats
    errors: Floats  # `wanted` less its rounded values so far
    steps: Floats  # the levels, less the zero points


def sweep_in_numpy(job: Sweep) -> None:
    fmt, pulls = job.format, job.pulls.copy()
    for row, group in enumerate(job.groups):
        scale, zero_point = job.scale[group], job.zero_point[group]
        steps = (job.wanted[row] + (pulls[row] * job.gains[row] - job.errors[row])) / scale
        if fmt.table is None:
            job.steps[row] = np.rint(np.clip(steps, fmt.lowest - zero_point, fmt.highest - zero_point))
        else:
            job.steps[row] = levels_of(fmt).nearest(steps)
        error = job.wanted[row] - job.steps[row] * scale
        pulls[row + 1 :] += job.feedback[row + 1 :, row, None] * (error - job.errors[row])
        job.errors[row] = error
