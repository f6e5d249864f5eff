"""Judges a vision-language model on pictures. Each model sees them with its own vision parts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from ..core.measures import Answer
from ..data.dataset import Data
from ..data.media import Feeds, Media, spread
from ..data.tokens import Ids
from ..primitives.errors import WcompressError
from ..runtime.feeds import token_feeds
from ..runtime.language import Roles
from ..runtime.model import LoadedModel
from ..runtime.pictures import PictureReader, answer_to, feeds_after, pictures_of, reader_for, with_answer
from ..runtime.runner import Runner
from ..system.terminal import Advance, progress
from .metrics import Divergence
from .outputs import in_rounds
from .pair import COMPRESSED, NAMES, NOT_RUN, ORIGINAL, Compared, Pair, arrays_in
from .sequences import Decoders, TokenSequence, scaled
from .workload import FURTHER_TOKEN, FURTHER_TOKENS, Call, Stage

_PICTURES = 8  # by default, and in a round
_ANSWER_TOKENS = 64


def compare_on_pictures(pair: Pair, roles: Roles, data: Data) -> Compared:
    if (tokenizer := pair.original.tokenizer) is None:
        raise WcompressError("Asking about pictures needs the model's tokenizer. Put it in the model's folder.")
    pictures, writer = _with_prompts(data, pair.request.samples or _PICTURES, pair.request.prompts), pair.writer()
    comparison = _Comparison(pair, roles, writer)
    with progress("Evaluating", 3 * len(pictures)) as advance:
        for some in in_rounds(pictures, lambda _: 1 / _PICTURES):
            comparison.add(some, scaled(advance, len(some)))
    ends = np.ravel(pair.original.config.get("eos_token_id", []))
    said = [
        [tokenizer.decode(ids[0].tolist()).strip() + "…" * (ids[0, -1] not in ends) for ids in own]
        or [NOT_RUN] * len(pictures)
        for own in comparison.answers
    ]
    amount = "1 picture" if len(pictures) == 1 else f"{len(pictures)} pictures"
    evaluation = replace(
        pair.evaluation(f"the {NAMES[writer]}'s answers about {amount} of {data.name}"),
        predictions=comparison.divergence.result(),
        answers=tuple(map(Answer, (f"{each.path.name}: {each.text}" for each in pictures), *said)),
    )
    return Compared(evaluation, comparison.stages)


def _with_prompts(data: Data, count: int, prompts: Sequence[str]) -> list[Media]:
    """The caller's prompts take turns, in place of the dataset's. Each is used, if need be on a picture again."""
    chosen = spread(list(data.items), count)
    if not prompts:
        return pictures_of(replace(data, items=chosen), count)
    turns = zip(cycle(chosen), cycle(prompts), range(max(len(chosen), len(prompts))))
    return [replace(picture, text=prompt) for picture, prompt, _ in turns]


class _Comparison:
    def __init__(self, pair: Pair, roles: Roles, writer: int) -> None:
        self._pair, self._roles, self._writer = pair, roles, writer
        self._decoders = Decoders(pair, roles.decoder)
        self.divergence, self.answers = Divergence(), (list[Ids](), list[Ids]())
        self.stages: list[Stage] = []

    def add(self, pictures: Sequence[Media], advance: Advance) -> None:
        """`advance` is told 3 in all."""
        order = (ORIGINAL, COMPRESSED) if self._writer == ORIGINAL else (COMPRESSED, ORIGINAL)
        feeds = {side: self._shown(side, pictures, advance) for side in order}
        judged = self.answers[self._writer][-len(pictures) :]
        each = zip(judged, feeds[ORIGINAL], feeds[COMPRESSED], strict=True)
        self._decoders.compare([TokenSequence(both, ids[0]) for ids, *both in each], self.divergence, advance)

    def _shown(self, side: int, pictures: Sequence[Media], advance: Advance) -> list[Feeds]:
        """This model's inputs for each picture with the writer's answer. It answers too, if it can run whole."""
        loaded, device = self._pair.models[side], self._pair.request.device
        reader, prompts = reader_for(loaded, device), list[Feeds]()
        for picture in pictures:
            seen = partial(
                self._pair.once,
                side,
                "seen",
                [ascii((picture.path, picture.text)).encode()],
                partial(reader.prompt, picture),
            )
            prompts.append(seen() if self.stages else self._prompt_and_stages(side, reader, picture))
            advance(0.5 / len(pictures))
        if side in (self._writer, COMPRESSED):
            answer = partial(self._answers, loaded, reader, prompts, advance)
            self.answers[side].extend(self._pair.once(side, "answers", arrays_in(prompts), answer))
        judged = self.answers[self._writer][-len(pictures) :]
        return [with_answer(reader, prompt, ids) for prompt, ids in zip(prompts, judged, strict=True)]

    def _answers(
        self, loaded: LoadedModel, reader: PictureReader, prompts: Sequence[Feeds], advance: Advance
    ) -> list[Ids]:
        language, answers = Runner(loaded.parts[self._roles.decoder], self._pair.request.device), []
        for prompt in prompts:
            answers.append(answer_to(loaded, reader, language, prompt, _ANSWER_TOKENS))
            advance(0.5 / len(prompts))
        return answers

    def _prompt_and_stages(self, side: int, reader: PictureReader, picture: Media) -> Feeds:
        parts, decoder, calls = self._pair.models[side].parts, self._roles.decoder, list[Call]()
        prompt = reader.prompt(picture, calls)
        token, feeds, further = np.zeros((1, 1), np.int64), prompt, list[Call]()
        is_stateful = bool(parts[decoder].get_variables())
        for _ in range(FURTHER_TOKENS):
            feeds = feeds_after(reader, feeds, token) if is_stateful else with_answer(reader, feeds, np.tile(token, 2))
            further += [(part, token_feeds(parts[part], token)) for part in self._roles.embedders.values()]
            further.append((decoder, feeds))
        first = Stage("first token after a picture", [*calls, (decoder, prompt)], decoder=decoder)
        self.stages = [first, Stage(FURTHER_TOKEN, further, FURTHER_TOKENS, start=())]
        return prompt
