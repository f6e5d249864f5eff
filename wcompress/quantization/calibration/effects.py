"""What changing weights does to an OpenVINO model's output."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import openvino as ov
from numpy.typing import NDArray

from ...algorithms.distance import Mean, OutputDistance, mean_distance
from ...algorithms.stats import Matrix
from ...core.weight import WeightInfo
from ...data.media import Feeds
from ...ir.nodes import key_of
from ...runtime.logits import Rows, SegmentedDecoder
from ...runtime.reuse import CompileCache
from ...runtime.runner import Runner
from ...runtime.segments import Tensors, cut, forget, last_uses
from ...runtime.stepwise import outputs_in_segments
from ...system.terminal import progress
from .copy import Copy
from .matrices import in_weight_layout
from .observer import Inputs


def gives_logits(model: ov.Model) -> bool:
    return any("logits" in name for name in model.output(0).get_names())


def is_judged_by_kl(model: ov.Model, output: NDArray[Any], in_kl: bool) -> bool:
    """One row of logits an item is so only if it must be `in_kl`, since a few give a very noisy KL divergence."""
    return gives_logits(model) and (output.ndim > 2 or in_kl)


@dataclass(frozen=True)
class Ending:
    """What is judged of a part: its first output or, for an encoder, what the decoder makes of that."""

    model: ov.Model
    feeds: Feeds
    decoder: Runner | None = None
    in_kl: bool = False

    def output(self, first: NDArray[Any]) -> NDArray[Any]:
        return first if self.decoder is None else _first(self.decoder, {**self.feeds, "encoder_hidden_states": first})

    def distance(self, first: NDArray[Any]) -> OutputDistance:
        mask = self.feeds.get("attention_mask") if self.decoder is None else None
        output = self.output(first)
        return OutputDistance(output, is_judged_by_kl(self.model, output, self.in_kl), mask)


def _first(runner: Runner, feeds: Feeds) -> NDArray[Any]:
    runner.reset()
    return runner(feeds)[0]


def judged_part(parts: Mapping[str, ov.Model], inputs: Inputs) -> str | None:
    """The one that gives logits."""
    return next((part for part, batches in inputs.batches.items() if batches and gives_logits(parts[part])), None)


def divergence(original: Mapping[str, ov.Model], result: Mapping[str, ov.Model], inputs: Inputs) -> Mean:
    """One model runs after the other, in segments. Their logits are then made for a few positions at a time."""
    part = judged_part(original, inputs)
    assert part is not None
    decoders = [SegmentedDecoder(parts[part]) for parts in (original, result)]
    with progress("Checking the result", 2) as advance:
        expected = _states(decoders[0], original, part, inputs, advance)
        actual = _states(decoders[1], result, part, inputs, advance)
    return mean_distance(
        (OutputDistance(reference, True), logits)
        for pieces in decoders[0].in_turns(expected)
        for reference, logits in zip(
            decoders[0].logits(expected, pieces), decoders[1].logits(actual, pieces), strict=True
        )
    )


def _states(
    decoder: SegmentedDecoder,
    parts: Mapping[str, ov.Model],
    part: str,
    inputs: Inputs,
    advance: Callable[[float], object],
) -> list[Rows]:
    """For each batch, a row for each position that is not padding."""
    batches, found = inputs.batches[part], []
    if inputs.encoder is not None:
        encoded = outputs_in_segments(parts[inputs.encoder], inputs.batches[inputs.encoder])
        batches = [{**feeds, "encoder_hidden_states": own[0]} for feeds, own in zip(batches, encoded, strict=True)]
    for index, (feeds, states) in enumerate(zip(batches, decoder.states(batches, advance), strict=True)):
        states = states if inputs.answers is None else states[:, inputs.answers[index][0]]
        mask = feeds.get("attention_mask")
        is_masked = mask is not None and mask.shape == states.shape[:-1] and mask.any()
        found.append((states[mask != 0] if is_masked else states).reshape(-1, states.shape[-1]))
    return found


def effects(
    copy: Copy,
    stops: Sequence[Sequence[ov.Output]],
    feeds: Feeds,
    ending: Ending,
    trials: Sequence[Collection[WeightInfo]],
    weights: tuple[Callable[[WeightInfo], Matrix], Callable[[WeightInfo], Matrix]],
    repeats: CompileCache,
    release: Callable[[WeightInfo], None],
) -> list[float | None]:
    """For each trial, how far the output moves when its weights are the second of `weights` in place of the first.

    The model runs once, in segments that end at `stops`. A trial branches off where it first differs.
    """
    trial_of = {weight: index for index, infos in enumerate(trials) for weight in infos}
    infos, last = copy.weights_as_inputs(trial_of), copy.first_output()
    segments = list(cut([*stops, [last]]))
    uses = last_uses(segments, [*[[]] * len(stops), [key_of(last)]])
    exact, branches = copy.tensors(feeds), dict[int, Tensors]()
    found: list[float | None] = [None] * len(trials)

    def values(keys: Sequence[Hashable], rows: Callable[[WeightInfo], Matrix]) -> Tensors:
        return {key: in_weight_layout(infos[key], rows(infos[key])).reshape(infos[key].shape) for key in keys}

    with progress("Measuring effects", len(segments)) as advance:
        for index, segment in enumerate(segments):
            keys = [key for key in segment.inputs if key in infos]
            branches = {trial_of[infos[key]]: dict(exact) for key in keys} | branches
            floats = values(keys, weights[0])
            passing = repeats.run_of(segment, 1 + len(branches), floats)
            passing(exact)
            distance = ending.distance(exact[key_of(last)]) if segment is segments[-1] else None
            for trial, tensors in branches.items():
                changed = values([key for key in keys if trial_of[infos[key]] == trial], weights[1])
                (repeats.run_of(segment, 1, floats | changed) if changed else passing)(tensors)
                if distance is not None:
                    found[trial] = distance(ending.output(tensors.pop(key_of(last))))
                forget(tensors, uses, index)
            forget(exact, uses, index)
            for key in keys:
                release(infos[key])
            advance(1)
    return found
