"""Judges an encoder with its decoder, on what the original answers to each input or hears in each clip."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..data.dataset import Data
from ..data.media import Feeds
from ..ir.kinds import Kind
from ..runtime.examples import examples, kind_of, window_length
from ..runtime.language import LanguageModel, Roles, encoded_context
from ..runtime.sampling import sample
from ..runtime.speech import Transcript, transcribe
from ..runtime.stepwise import outputs_in_segments
from ..system.terminal import Advance, progress
from .language import generation_stages
from .metrics import Divergence
from .outputs import in_rounds, share_of_a_round
from .pair import COMPRESSED, NAMES, ORIGINAL, Compared, Pair, arrays_in
from .sequences import Decoders, TokenSequence, scaled
from .speech import CLIPS, clips_of, with_word_errors
from .workload import Stage

_ROWS = 32  # of text, which are short
_ANSWER_TOKENS, _TRANSCRIPT_TOKENS = 48, 256


def compare_encoded(pair: Pair, roles: Roles, data: Data | None) -> Compared:
    loaded, request, encoder = pair.original, pair.request, pair.original.parts[roles.encoder or ""]
    hears = pair.kind == Kind.SPEECH and data is not None and data.kind == "audio" and loaded.tokenizer is not None
    count = request.samples or (CLIPS if hears else _ROWS if data and data.kind == "text" else 12 if data else 8)
    data, clips = clips_of(data, count) if data and hears else (data, [])
    length, count = window_length(loaded, request.tokens, 128 if data else 48), len(clips) or count
    inputs, writer = examples(loaded, encoder, data, count, length, "evaluation"), pair.writer()
    comparison = _Comparison(pair, roles, hears, (ORIGINAL, COMPRESSED) if hears and writer == ORIGINAL else (writer,))
    with progress("Evaluating", 4 * count) as advance:
        for some in in_rounds(_one_by_one(inputs.feeds), lambda feeds: share_of_a_round(encoder, feeds)):
            comparison.add(some, scaled(advance, len(some)))
    evaluation = replace(
        pair.evaluation(inputs.source if hears else f"the {NAMES[writer]}'s answers to {inputs.source}"),
        predictions=comparison.divergence.result(),
        data_is_made_up=data is None and (kind_of(encoder) != "text" or loaded.tokenizer is None),
    )
    if len(comparison.answers) == 2 and loaded.tokenizer is not None:
        words = [[loaded.tokenizer.decode(each.words) for each in own] for own in comparison.answers.values()]
        evaluation = with_word_errors(evaluation, pair, clips, *words)
    return Compared(evaluation, comparison.stages)


def _one_by_one(batches: Iterable[Feeds]) -> Iterator[Feeds]:
    for batch in batches:
        for row in range(len(next(iter(batch.values())))):
            yield {name: value[row : row + 1] for name, value in batch.items()}


class _Comparison:
    def __init__(self, pair: Pair, roles: Roles, hears: bool, writers: Sequence[int]) -> None:
        """Both models are judged on the answers of the first of the `writers`."""
        self._pair, self._roles, self._hears, self._encoder = pair, roles, hears, roles.encoder or ""
        self._decoders, self._rng = Decoders(pair, roles.decoder), np.random.default_rng(1)
        self.divergence, self.answers = Divergence(), {side: list[Transcript]() for side in writers}
        self.stages: list[Stage] = []

    def add(self, inputs: Sequence[Feeds], advance: Advance) -> None:
        """`advance` is told 4 in all."""
        contexts = [self._contexts(side, inputs, advance) for side in (ORIGINAL, COMPRESSED)]
        for side, answers in self.answers.items():
            write = partial(list[Transcript], self._answers(side, contexts[side], advance))
            answers += self._pair.once(side, "answers", arrays_in(inputs), write)
        judged = next(iter(self.answers.values()))[-len(inputs) :]
        sequences = [self._sequence(answer, both) for answer, *both in zip(judged, *contexts, strict=True)]
        self._decoders.compare(sequences, self.divergence, advance)
        if not self.stages:
            model, prompt = self._started(ORIGINAL, contexts[ORIGINAL][0]), judged[0].ids[:, : judged[0].prompt]
            self.stages = generation_stages(
                self._pair.original, self._roles, model, prompt, [(self._encoder, inputs[0])]
            )

    def _sequence(self, answer: Transcript, contexts: Sequence[Feeds]) -> TokenSequence:
        feeds = [self._started(side, own).decoder_feeds(answer.ids[:, :-1]) for side, own in enumerate(contexts)]
        return TokenSequence(feeds, answer.ids[0, answer.prompt :])

    def _contexts(self, side: int, inputs: Sequence[Feeds], advance: Advance) -> list[Feeds]:
        encoder = self._pair.models[side].parts[self._encoder]
        run = partial(outputs_in_segments, encoder, inputs, advance, self._pair.request.device)
        outputs = self._pair.once(side, "encoded", arrays_in(inputs), run)
        return [encoded_context(feeds, own[0]) for feeds, own in zip(inputs, outputs, strict=True)]

    def _started(self, side: int, context: Feeds) -> LanguageModel:
        model = LanguageModel(self._pair.models[side].parts, self._roles, self._pair.request.device)
        model.start(context)
        return model

    def _answers(self, side: int, contexts: Sequence[Feeds], advance: Advance) -> Iterator[Transcript]:
        loaded, model = self._pair.original, self._started(side, contexts[0])
        for context in contexts:
            yield transcribe(loaded, model, context, _TRANSCRIPT_TOKENS) if self._hears else self._drawn(model, context)
            advance(1 / len(contexts) / len(self.answers))

    def _drawn(self, model: LanguageModel, context: Feeds) -> Transcript:
        """An answer that is sampled, up to its end."""
        loaded = self._pair.original
        start, ends = loaded.config.get("decoder_start_token_id", 0), loaded.config.get("eos_token_id", [])
        model.start(context)
        ids = sample(model.step, np.array([[start]]), window_length(loaded, None, _ANSWER_TOKENS), self._rng)
        finished = np.flatnonzero(np.isin(ids[0, 1:], ends))
        return Transcript(ids[:, : finished[0] + 2] if len(finished) else ids, 1)
