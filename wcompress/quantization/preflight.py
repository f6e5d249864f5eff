"""Refuses a job that the machine cannot hold, before it starts, and gives the rest of the memory to activations."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..algorithms.sensitivity import GRADIENT_TOKENS
from ..core.weight import WeightInfo
from ..primitives.errors import WcompressWarning
from ..resources import memory as estimates
from ..resources.job import Resources
from ..resources.spill import Spill
from ..system.terminal import size_text

if TYPE_CHECKING:
    from .calibration.calibrate import Calibration


def preflight(
    resources: Resources,
    weights: Sequence[WeightInfo],
    calibration: "Calibration | None",
    allocates: bool,
    compares_for: str | None,
    checking: "Calibration | None" = None,
) -> None:
    """`calibration` is given if the model will be run to round it, and `checking` if KL is measured on held-out data.

    `compares_for` is an argument that has the result compared with the original.
    """
    assert resources.disk is not None
    memory, stages = estimates.Memory.now(resources.disk.max_memory), [estimates.for_min_max(weights)]
    if compares_for:
        stages.append(estimates.for_comparing(weights, compares_for))
    if checking is not None and checking.samples_text(
        replace(checking.size, thorough=False, mixes=False, held_out=True)
    ):
        stages.append(replace(estimates.for_sampling(weights), advice="give a decoder a `dataset`"))
    if allocates:
        stages.append(estimates.for_allocating(weights))
    if calibration is not None:
        groups = calibration.groups(weights)
        for_method = partial(estimates.for_refining, weights, groups, threads=resources.engine.threads)
        if calibration.effort.adapts and not memory.could_hold(for_method(calibration.effort.method)):
            calibration.add_gptq(False)
        refining = for_method(calibration.effort.method)
        stages += [
            refining,
            estimates.for_checking(weights, calibration.effort.method),
            *_sampling(calibration, weights, memory),
        ]
        allowance, backward = memory.left_beside(refining), estimates.for_gradients(weights, groups)
        if allocates or calibration.effort.method.gradients:
            if memory.could_hold(backward):
                stages.append(backward)
                allowance = min(allowance, memory.left_beside(backward))
            else:
                calibration.leave_out_gradients(f"{backward.purpose} needs about {size_text(backward.size)} of memory.")
        resources.spill = Spill(resources.disk.folder.scratch, allowance)
        held = estimates.activation_bytes(groups, calibration.tokens)
        waiting = estimates.gradient_bytes(groups, GRADIENT_TOKENS) * calibration.effort.method.gradients
        resources.other_bytes = int(max(0, held + waiting - allowance) + 2 * held)  # a resume point, and its successor
    memory.check(max(stages, key=lambda estimate: estimate.size))


def _sampling(
    calibration: "Calibration", weights: Sequence[WeightInfo], memory: estimates.Memory
) -> list[estimates.MemoryEstimate]:
    estimate = estimates.for_sampling(weights)
    if not calibration.samples_text():
        return []
    unmixed = replace(calibration.size, mixes=False)
    if memory.could_hold(estimate) or calibration.samples_text(unmixed):
        return [estimate]
    calibration.size = unmixed
    message = (
        f"Calibration uses the dataset alone: adding the model's own text needs {size_text(estimate.size)} of memory."
    )
    warnings.warn(message, WcompressWarning, stacklevel=2)
    return []
