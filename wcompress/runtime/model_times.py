"""Times whole models in turns, with the runtime's default settings."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import openvino as ov

from ..core.speed import Speedup
from ..data.media import Feeds
from ..system.timing import turns_of, typical
from .language import LanguageModel, Roles
from .runner import Runner

_ROUNDS, _SECONDS = 21, 2.0
_PROMPT_TOKENS, _TOKEN_ROUNDS = 8, 15


def inference(model: ov.Model, feeds: Feeds, device: str) -> Callable[[], object]:
    runner = Runner(model, device, exact=False)

    def infer() -> None:
        runner.reset()
        runner(feeds)

    return infer


def model_times(rivals: Sequence[Callable[[], object]]) -> tuple[float, float, Speedup | None]:
    """The milliseconds of the first and of the last, and how much faster the last is."""
    turns = turns_of(rivals, _ROUNDS, _SECONDS)
    times = typical(turns)
    return times[0], times[-1], Speedup.of(turns[:, 0].tolist(), turns[:, -1].tolist())


def token_times(decoders: Sequence[Mapping[str, ov.Model]], roles: Roles) -> list[float]:
    """The milliseconds that each takes on the CPU for a further token, after a short prompt."""
    rivals = []
    for parts in decoders:
        model = LanguageModel(parts, roles, exact=False)
        model.step(np.zeros((1, _PROMPT_TOKENS), np.int64))
        rivals.append(partial(model.step, np.zeros((1, 1), np.int64)))
    return typical(turns_of(rivals, _TOKEN_ROUNDS))
