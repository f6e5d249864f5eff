"""What changing weights does to an OpenVINO model's output."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import openvino as ov
from numpy.typing import NDArray

from ...algorithms.comparison import compare, rows_of_output
from ...core.weight import WeightInfo
from ...data.media import Feeds
from ...ir.kinds import is_judged_by_kl
from ...ir.nodes import key_of
from ...runtime.reuse import CompileCache
from ...runtime.runner import Runner
from ...runtime.segments import Tensors
from ...runtime.sequential import Sequential
from ...system.terminal import progress
from .copy import Copy
from .observer import Trials, Values


@dataclass(frozen=True)
class Ending:
    """What is judged of a part: its first output or, for an encoder, what the decoder makes of that."""

    model: ov.Model
    feeds: Feeds
    decoder: Runner | None = None
    in_kl: bool = False

    def output(self, first: NDArray[Any]) -> NDArray[Any]:
        if self.decoder is None:
            return first
        self.decoder.reset()
        return self.decoder({**self.feeds, "encoder_hidden_states": first})[0].copy()

    def loss(self, expected: NDArray[Any], actual: NDArray[Any]) -> float:
        mask = self.feeds.get("attention_mask") if self.decoder is None else None
        by_kl = is_judged_by_kl(self.model, expected, self.in_kl)
        return compare([rows_of_output(expected, mask)], [rows_of_output(actual, mask)], by_kl=by_kl).loss


def effects(
    copy: Copy,
    stops: Sequence[Sequence[ov.Output]],
    feeds: Feeds,
    ending: Ending,
    trials: Trials,
    weights: tuple[Values, Values],
    cache: CompileCache,
    release: Callable[[WeightInfo], None],
) -> list[float | None]:
    """For each trial, how far the output moves when its weights are the second of `weights` in place of the first.

    The model runs once, in segments that end at `stops`. A trial branches off where it first differs.
    """
    trial_of = {weight: index for index, infos in enumerate(trials) for weight in infos}
    infos = copy.weights_as_inputs(trial_of)
    last = copy.first_output()
    walk = Sequential([*stops, [last]], cache)
    exact = copy.tensors(feeds)
    live = [exact]
    branches: dict[int, Tensors] = {}
    found: list[float | None] = [None] * len(trials)

    def values(keys: Sequence[Hashable], rows: Values) -> Tensors:
        return {key: copy.as_input(infos[key], rows) for key in keys}

    with progress("Measuring effects", len(walk.segments)) as advance:
        for step in walk.steps(live):
            keys = [key for key in step.segment.inputs if key in infos]
            changed = dict.fromkeys(trial_of[infos[key]] for key in keys)
            for trial in changed.keys() - branches.keys():
                branches[trial] = dict(exact)
                live.append(branches[trial])
            floats = values(keys, weights[0])
            is_last = step.segment is walk.segments[-1]
            passing = cache.run_of(step.segment, 1 + len(branches), floats)
            step.run([exact], function=passing)
            expected = ending.output(exact[key_of(last)]) if is_last else None
            for trial, tensors in branches.items():
                if trial in changed:
                    own = [key for key in keys if trial_of[infos[key]] == trial]
                    step.run([tensors], weights=floats | values(own, weights[1]))
                else:
                    step.run([tensors], function=passing)
                if expected is not None:
                    found[trial] = ending.loss(expected, ending.output(tensors.pop(key_of(last))))
            for key in keys:
                release(infos[key])
            advance(1)
    return found
