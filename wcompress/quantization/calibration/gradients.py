"""How much a model's output depends on each layer's, from one backward pass."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from ...algorithms.sensitivity import ErrorShape, OutputMoment, TokenWeights, fisher_noise, signs
from ...algorithms.stats import Matrix
from ...core.solution import SharedInput
from ...core.weight import OUTER_ROLES, WeightInfo
from ...data.media import Feeds
from ...frameworks.openvino.uses import Use
from ...ir.kinds import is_judged_by_kl
from ...ir.nodes import constant_behind, window_of
from ...primitives.blas import one_blas_thread
from ...primitives.device_sums import summing_on
from ...resources.spill import Activations, Spill
from ...runtime.backward.cuts import Probe
from ...runtime.backward.passes import Backward, Found, Seed
from ...runtime.runner import inputs_of
from ...runtime.segments import without_state
from ...system.terminal import progress
from .copy import Copy
from .observer import Inputs

_ENCODED = "encoder_hidden_states"


@dataclass
class _Noise:
    """At a model's first output. Over `size`, a gradient's squared product with an error is a `Comparison.loss`."""

    model: ov.Model
    batches: Sequence[Feeds]
    in_kl: bool
    size: float = 0.0

    def __call__(self, batch: int, outputs: Sequence[NDArray[Any]], positions: slice) -> list[Matrix]:
        (output,), rng = outputs, np.random.default_rng([batch, positions.start or 0])
        is_logits = is_judged_by_kl(self.model, output, self.in_kl)
        noise = fisher_noise(output, rng) if is_logits else signs(rng, *output.shape)
        mask, kept = self.batches[batch].get("attention_mask"), np.ones(output.shape[:-1], bool)
        if mask is not None and mask.ndim == 2 and mask[:, positions].shape == kept.shape:
            kept = mask[:, positions] != 0
            noise[~kept] = 0
        self.size += 2.0 * kept.sum() if is_logits else np.square(output[kept]).sum(dtype=float)
        return [noise]


class Gradients:
    """Of one part, on some of its batches. An encoder gets those of its decoder."""

    def __init__(
        self, parts: Mapping[str, ov.Model], part: str, inputs: Inputs, chosen: Sequence[int], spill: Spill | None
    ) -> None:
        (judged,) = inputs.batches.keys() - {part} if part == inputs.encoder else (part,)
        self._device, self._spill, self._is_encoder = inputs.device, spill, judged != part
        self._rough = inputs.rough
        self._batches = [inputs.batches[part][index] for index in chosen]
        self._noise = _Noise(parts[judged], [inputs.batches[judged][index] for index in chosen], inputs.in_kl)

    def found(self, copy: Copy, probes: Sequence[Probe]) -> Iterator[Found]:
        backward = Backward(copy.model, [copy.first_output()], probes, self._device, self._rough)
        # Its products are small, and its idle threads would spin on the runtime's cores.
        with progress("Finding gradients", 1) as advance, one_blas_thread(), np.errstate(all="ignore"):
            yield from backward(self._batches, self._seed(), self._spill, advance)

    def _seed(self) -> Seed:
        if not self._is_encoder:
            return self._noise
        decoder = self._noise.model.clone()
        without_state(decoder)
        ends = [decoder.get_results()[0].input_value(0)], [Probe(inputs_of(decoder)[_ENCODED])]
        found = Backward(decoder, *ends, self._device, self._rough)(self._noise.batches, self._noise, self._spill)
        seeds = {each.batch: each.gradient for each in found}
        return lambda batch, outputs, positions: [seeds[batch][:, positions]]

    def effects(self, copy: Copy, errors: Mapping[WeightInfo, ErrorShape]) -> dict[WeightInfo, float]:
        """How far such errors would move the output, for the weights whose every use is of a kind that is known."""
        readings = {weight: [_reading(weight, use) for use in copy.uses(weight)] for weight in errors}
        known = [(weight, each) for weight, own in readings.items() if all(own) for each in filter(None, own)]
        totals: dict[WeightInfo, float] = defaultdict(float)
        for found in self.found(copy, [probe for _, (probe, _) in known]) if known else ():
            weight, (_, cost) = known[found.probe]
            assert found.beside is not None
            totals[weight] += cost(errors[weight], found.gradient, found.beside)
        return {weight: total / (self._noise.size or math.nan) for weight, total in totals.items()}

    def moments(self, copy: Copy, groups: Sequence[SharedInput], whole: Collection[SharedInput]) -> "Moments":
        """Of the weights that one product applies to all the tokens. Those of the `whole` groups have no blocks."""
        taps = {group: tap for group in groups if (tap := copy.tap(group)).exclusive and tap.experts == 1}
        probed = [(group, weight, use) for group, tap in taps.items() for weight, use in tap.uses.items()]
        # A head's would be large, and its gradients are the noise itself.
        probed = [each for each in probed if each[1].role not in OUTER_ROLES]
        moments, unfinished = Moments(self._spill), dict[WeightInfo, OutputMoment]()
        for found in self.found(copy, [Probe(use.consumer.output(0)) for _, _, use in probed]) if probed else ():
            group, weight, use = probed[found.probe]
            gradient = _by_token(found.gradient, use)
            rows = gradient.reshape(-1, gradient.shape[-1])
            if weight not in unfinished:
                unfinished[weight] = OutputMoment.empty(rows.shape[1], group in whole)
            is_last = found.batch == len(self._batches) - 1
            unfinished[weight].add(rows, summing_on(self._device, self._rough), is_last)
            if sequences := copy.sequences_in(taps[group], gradient, self._batches[found.batch]):
                moments.tokens[group].add(rows.reshape(sequences, -1, rows.shape[1]))
            if is_last:
                moments.keep(weight, unfinished.pop(weight))
        return moments


class Moments:
    """They wait, on disk if need be, from the backward pass until their weights are rounded."""

    def __init__(self, spill: Spill | None) -> None:
        self._blocks, self._counts = Activations(spill, {}, wait=True), dict[WeightInfo, tuple[int, int]]()
        self.tokens: dict[SharedInput, TokenWeights] = defaultdict(TokenWeights)

    def keep(self, weight: WeightInfo, moment: OutputMoment) -> None:
        if moment.tokens and all(np.isfinite(block).all() for block in moment.blocks):
            self._counts[weight] = len(moment.blocks), moment.tokens
            # In half the room. Its rounding is far below the damping that a moment gets.
            self._blocks.update({(weight, at): block.astype(bfloat16) for at, block in enumerate(moment.blocks)})

    def take(self, group: SharedInput) -> dict[int, OutputMoment]:
        """By each weight's place in the group."""
        found = {}
        for place, weight in enumerate(group.weights):
            if weight in self._counts:
                blocks, tokens = self._counts.pop(weight)
                own = [self._blocks.pop((weight, index)).astype(np.float32) for index in range(blocks)]
                found[place] = OutputMoment(own, tokens)
        return found


_Cost = Callable[[ErrorShape, Matrix, NDArray[Any]], float]  # from the gradient, and the node's other input


def _by_token(gradient: Matrix, use: Use) -> Matrix:
    return gradient if use.port else gradient.swapaxes(-1, -2)


def _reading(weight: WeightInfo, use: Use) -> tuple[Probe, _Cost] | None:
    node, rng = use.consumer, np.random.default_rng(0)
    kind, experts = node.get_type_name(), math.prod(weight.shape[:-2])

    def of_product(error: ErrorShape, gradient: Matrix, inputs: NDArray[Any]) -> float:
        is_turned = node.get_attributes()["transpose_a" if use.port else "transpose_b"] == bool(use.port)
        return error.cost(_by_token(gradient, use), inputs.swapaxes(-1, -2) if is_turned else inputs, experts, rng)

    def of_convolution(error: ErrorShape, gradient: Matrix, inputs: NDArray[Any]) -> float:
        window, total = window_of(node, weight.shape[2:]), 0.0
        for own, image in zip(gradient, inputs, strict=True):
            rows = window.rows(own[None])
            patches = window.patches(image[None], np.arange(len(rows))).swapaxes(1, 2).reshape(len(rows), -1)
            total += error.cost(rows, patches, 1, rng)
        return total

    if use.shape != weight.shape or use.axes != weight.axes or use.port > 1 or node.get_input_size() < 2:
        return None
    other = node.input_value(1 - use.port)
    if constant_behind(other) is not None:
        return None
    probe = Probe(node.output(0), other)
    if kind == "MatMul" and len(weight.shape) > 1:
        return probe, of_product
    if kind == "Convolution" and use.port == 1:
        return probe, of_convolution
    if kind == "Gather" and (len(weight.shape), weight.axes) == (2, (1,)):
        return probe, ErrorShape.lookup_cost
    return None
