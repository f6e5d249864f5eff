"""How much the model's output depends on each channel of each site, from one backward pass."""

from collections.abc import Sequence

import numpy as np
import openvino.opset13 as opset

from ...algorithms.stats import Matrix
from ...core.weight import WeightInfo
from ...frameworks.openvino.sites import sites_of
from ...frameworks.openvino.target import GraphTarget
from ...runtime.backward.cuts import Probe
from ..calibration.copy import Copy
from ..calibration.gradients import Gradients
from ..calibration.observer import Inputs
from ..job import Job

_ITEMS = 2


def input_energies(job: Job, part: str, weights: Sequence[WeightInfo], inputs: Inputs) -> dict[WeightInfo, Matrix]:
    """By each site's first weight: the sum of the gradient's squares, for each channel."""
    target = job.target
    assert isinstance(target, GraphTarget)
    copy = Copy(target.parts[part], [each for each in target.weights if each.part == part], weights, (), routes=False)
    sites, probes = sites_of(copy.model, {weight: copy.uses(weight) for weight in weights}), []
    for site in sites:  # a node of its own leaves out the gradient of whatever else reads the source
        ports, marker = [*site.ports, *site.shortcuts], opset.convert(site.source, site.source.get_element_type())
        for port in ports:
            port.replace_source_output(marker.output(0))
        probes.append(Probe(marker.output(0)))
    few = _first_items(inputs)
    gradients, energies = (
        Gradients(target.parts, part, few, range(len(few.batches[part])), job.resources.spill),
        dict[WeightInfo, Matrix](),
    )
    for found in gradients.found(copy, probes):
        site, gradient = sites[found.probe], found.gradient
        rows = np.moveaxis(gradient, 1, -1) if site.is_spatial else gradient
        first = next(iter(site.uses))
        energies[first] = energies.get(first, 0) + np.square(rows).reshape(-1, rows.shape[-1]).sum(0)
    return {weight: energy for weight, energy in energies.items() if np.isfinite(energy).all()}


def _first_items(inputs: Inputs) -> Inputs:
    """A batch of texts has many, and a batch of pictures may have one."""
    first = next(iter(inputs.batches.values()))[0]
    return inputs.first_batches(-(-_ITEMS // len(next(iter(first.values())))))
