"""Judges a model that continues text: on windows of it, at the runtime's default settings, and after a long context."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.measures import Predictions
from ..data.dataset import Data
from ..data.held_chats import Answered, as_one_batch
from ..data.tokens import Ids
from ..primitives.errors import WcompressError
from ..runtime.examples import check_kind, window_length
from ..runtime.feeds import takes_any, token_feeds
from ..runtime.language import LanguageModel, Roles
from ..runtime.logits import Rows
from ..runtime.model import LoadedModel
from ..system.terminal import Advance, progress
from .metrics import Divergence
from .outputs import in_rounds
from .pair import COMPRESSED, Compared, Pair
from .sequences import Decoders, TokenSequence, scaled
from .texts import texts_for
from .workload import BATCH, FURTHER_TOKEN, FURTHER_TOKENS, Call, Stage

_TOGETHER = 12  # sequences that a whole model writes or reads at once
_DECODED_TOKENS = 512  # of a longer window, the start is read as a prompt
_CONTEXT, _CONTEXT_END = 4096, 512
_TIMED_PROMPT, _BATCHED_PROMPT = 128, 8  # tokens


def compare_continuations(pair: Pair, roles: Roles, data: Data | None) -> Compared:
    check_kind(data, "text")
    loaded, request = pair.original, pair.request
    count, length = request.samples or (12 if data else 8), window_length(loaded, request.tokens, 512 if data else 256)
    context = window_length(loaded, request.context, min(_CONTEXT, count * length))
    wants_context = request.context is not None or (not request.quick and context >= 2 * length)
    source, windows, text = texts_for(pair, roles, data, count, length, context * wants_context)
    if not (windows := [window for window in windows if window.answer > 0]):
        raise WcompressError("The dataset holds no sequence of two tokens or more.")
    if wants_context and not _is_long_enough(pair, text, length):
        text = text[:0]
    decoders, weights_alone, at_default_settings = Decoders(pair, roles.decoder), Divergence(), Divergence()
    runs_whole = not request.quick and pair.runs_whole(COMPRESSED, "it was not run at the runtime's default settings")
    with progress("Evaluating", (2 + runs_whole) * _size(windows) + 2 * len(text)) as advance:
        for some in in_rounds(windows, lambda window: len(window.ids) / decoders.tokens_of_a_round):
            decoded = (_decoded(pair, roles, decoders, some, advance), at_default_settings) if runs_whole else None
            decoders.compare(_sequences(pair, roles, some), weights_alone, scaled(advance, 2 * _size(some)), decoded)
        long_context = _at_the_end(pair, roles, decoders, text, advance) if len(text) else None
    evaluation = replace(
        pair.evaluation(source),
        predictions=weights_alone.result(),
        at_default_settings=at_default_settings.result() if runs_whole else None,
        long_context=long_context,
        context_tokens=len(text) or None,
    )
    longest = max((window.ids for window in windows), key=len)
    prompt = longest[None, : max(1, min(_TIMED_PROMPT, len(longest) - FURTHER_TOKENS))]
    model = LanguageModel(loaded.parts, roles, request.device)
    stages = generation_stages(loaded, roles, model, prompt, [])
    if takes_any(decoder := loaded.parts[roles.decoder], 0) and decoder.get_variables():
        model.start()
        first, further = generation_stages(loaded, roles, model, prompt[[0] * BATCH, :_BATCHED_PROMPT], [])
        name = f"tokens a second, {BATCH} at once after {min(prompt.shape[1], _BATCHED_PROMPT)}"
        stages.append(Stage(name, further.calls, BATCH * further.units, start=first.calls, is_batched=True))
    return Compared(evaluation, stages)


def _size(windows: Sequence[Answered]) -> int:
    return sum(len(window.ids) for window in windows)


def _is_long_enough(pair: Pair, text: Ids, window: int) -> bool:
    if (asked := pair.request.context) is not None and len(text) < asked:
        raise WcompressError(f"`context` is {asked:,} tokens, and the text has {len(text):,}. Give a longer `dataset`.")
    if asked is None and len(text) < 2 * window:
        pair.notes.append(f"A long context was not measured, since the text has only {len(text):,} tokens.")
        return False
    return True


def _sequences(pair: Pair, roles: Roles, windows: Sequence[Answered]) -> list[TokenSequence]:
    feeds = []
    for loaded in pair.models:
        model = LanguageModel(loaded.parts, roles, pair.request.device)
        feeds.append([model.decoder_feeds(window.ids[None, :-1]) for window in windows])
    return [TokenSequence(both, window.ids[window.prompt :]) for window, *both in zip(windows, *feeds, strict=True)]


def _at_the_end(pair: Pair, roles: Roles, decoders: Decoders, text: Ids, advance: Advance) -> Predictions:
    divergence, judged = Divergence(), max(1, min(_CONTEXT_END, len(text) // 4))
    sequences = _sequences(pair, roles, [Answered(text, len(text) - judged)])
    decoders.compare(sequences, divergence, scaled(advance, 2 * len(text)))
    return divergence.result()


def _decoded(pair: Pair, roles: Roles, decoders: Decoders, windows: Sequence[Answered], advance: Advance) -> list[Rows]:
    """The compressed model's states as it generates: a token at a time, from a cache that the runtime may quantize."""
    body = decoders.each[COMPRESSED].body
    model = LanguageModel({**pair.models[COMPRESSED].parts, roles.decoder: body}, roles, pair.request.device, False)
    together, states = _TOGETHER if takes_any(body, 0) else 1, list[Rows]()
    for start in range(0, len(windows), together):
        some = windows[start : start + together]
        batch = as_one_batch(some)
        prompt = max(min(window.prompt for window in some), batch.shape[1] - _DECODED_TOKENS)
        model.start()
        steps = []
        for ids in np.split(batch, range(prompt, batch.shape[1]) if body.get_variables() else [], axis=1):
            steps.append(model.step(ids).copy())
            advance(ids.size * _size(some) / (batch.size + len(some)))
        rows = np.concatenate(steps, 1)
        states += [own[window.predicting] for own, window in zip(rows, some, strict=True)]
    return states


def generation_stages(
    loaded: LoadedModel, roles: Roles, model: LanguageModel, prompt: Ids, before: Sequence[Call]
) -> list[Stage]:
    """Up to the first token, and some further ones. The model has been started, after any calls that come `before`."""

    def calls(ids: Ids) -> list[Call]:
        embedding = [(part, token_feeds(loaded.parts[part], ids)) for part in roles.embedders.values()]
        return [*embedding, (roles.decoder, model.next_feeds(ids))]

    name = "first token" if before else f"first token after {prompt.shape[1]}"
    first = Stage(name, [*before, *calls(prompt)], decoder=roles.decoder)
    count = max(1, min(FURTHER_TOKENS, (loaded.max_tokens or 2**31) - prompt.shape[1]))
    further = [call for _ in range(count) for call in calls(prompt[:, -1:])]
    return [first, Stage(FURTHER_TOKEN, further, count, start=())]
