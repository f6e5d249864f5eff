"""What a model that continues text is judged on: windows of a dataset, chats, or what the original writes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice

import numpy as np

from ..data.dataset import Data
from ..data.held_chats import BUILT_IN_CHATS, Answered, answered, builtin_chats, holding_chats
from ..data.media import spread
from ..data.tokens import BUILT_IN, Ids, builtin_passages, text_windows, token_pool
from ..primitives.errors import WcompressError
from ..runtime.feeds import given_feeds, token_input
from ..runtime.language import LanguageModel, Roles
from ..runtime.model import LoadedModel
from ..runtime.sampling import sample
from ..system.terminal import progress
from .outputs import in_rounds
from .pair import ORIGINAL, Pair

_SAMPLED_TOGETHER = 8
_CHATS, _CHAT_POOL = 24, 8192  # those that are judged, spread over so many of a dataset's first
_CHARACTERS_OF_A_TOKEN = 16  # more than any text has on average


def texts_for(
    pair: Pair, roles: Roles, data: Data | None, count: int, length: int, context: int
) -> tuple[str, list[Answered], Ids]:
    """What they are, the windows, and one running text of up to `context` tokens."""
    loaded = pair.original
    if data is None and not pair.runs_whole(ORIGINAL, f"{BUILT_IN} took the place of its own. Give a dataset"):
        data = builtin_chats() if _chats(loaded) else Data("text", BUILT_IN, builtin_passages("evaluation"))
    if data is not None and data.kind == "text":
        rest = iter(data.items)
        start = next(in_rounds(rest, lambda record: len(str(record)) / (1 + _CHARACTERS_OF_A_TOKEN * context)), [])
        windows = _of_text(pair, replace(data, items=chain(start, rest)), count, length)
        assert loaded.tokenizer is not None
        return data.name, windows, token_pool(start if context else [], loaded.tokenizer)[:context].astype(np.int64)
    if data is not None:
        rows = (row[:length] for item in islice(data.items, count) for row in _unpadded(loaded, roles, item))
        source, windows = data.name, [Answered(row, 1) for row in rows]
    elif questions := _questions(loaded, count, length):
        source = f"the original model's answers in {BUILT_IN_CHATS}"
        windows = pair.once(ORIGINAL, source, (), lambda: _answers(pair, roles, questions, length))
    else:
        source = "text that the original model sampled"
        windows = pair.once(
            ORIGINAL, source, (), lambda: [Answered(ids, 1) for ids in _sampled(pair, roles, count, length)]
        )
    return source, windows, np.concatenate([window.ids for window in windows])[:context].copy()


def _chats(loaded: LoadedModel) -> bool:
    return loaded.tokenizer is not None and loaded.tokenizer.has_chat_template


def _of_text(pair: Pair, data: Data, count: int, length: int) -> list[Answered]:
    """Each chat is a window of its own, and is judged from its first answer on."""
    loaded, (is_of_chats, data) = pair.original, holding_chats(data)
    if not (is_of_chats and _chats(loaded)):
        return [Answered(row, 1) for row in text_windows(loaded.tokenizer, data, count, length, framed=False)]
    assert loaded.tokenizer is not None
    chats = spread(list(islice(filter(None, data.items), _CHAT_POOL)), pair.request.samples or _CHATS)
    found = answered(chats, loaded.tokenizer)
    cut = [each.cut(max(length - each.prompt, length // 4), loaded.max_tokens) for each in found]
    if left := len(chats) - sum(each.answer > 0 for each in cut):
        pair.notes.append(f"{left} of {len(chats)} chats were left out, having no answer within the model's context.")
    return cut


def _questions(loaded: LoadedModel, count: int, length: int) -> list[Ids]:
    """The built-in chats up to their answers, unless the model has no template, or no room for them."""
    if not _chats(loaded) or loaded.tokenizer is None:
        return []
    try:
        found = [each.ids[: each.prompt] for each in answered(builtin_chats().items, loaded.tokenizer)]
    except WcompressError:  # the template wants more than a question
        return []
    has_room = max(map(len, found)) + length // 2 <= (loaded.max_tokens or 2**31)
    return list(islice(cycle(found), count * has_room))


def _answers(pair: Pair, roles: Roles, questions: Sequence[Ids], length: int) -> list[Answered]:
    length, rng = max(length, max(map(len, questions)) + length // 2), np.random.default_rng(1)
    model, windows = LanguageModel(pair.original.parts, roles, pair.request.device), list[Answered]()
    with progress("Sampling answers", len(questions) * length) as advance:
        for start in range(0, len(questions), _SAMPLED_TOGETHER):
            some = questions[start : start + _SAMPLED_TOGETHER]
            starts = np.array([question[: min(map(len, some))] for question in some])
            model.start()
            windows += map(Answered, sample(model.step, starts, length, rng, advance, longer=some), map(len, some))
    return windows


def _unpadded(loaded: LoadedModel, roles: Roles, item: object) -> Iterator[Ids]:
    model = loaded.parts[roles.embedder or roles.decoder]
    feeds = given_feeds(model, item)
    ids = feeds[token_input(model) or ""]
    return (row[mask != 0] for row, mask in zip(ids, feeds.get("attention_mask", np.ones_like(ids)), strict=True))


def _sampled(pair: Pair, roles: Roles, count: int, length: int) -> Iterator[Ids]:
    """Each sequence starts from a random token, after the tokenizer's own start if it has one."""
    loaded, rng = pair.original, np.random.default_rng(1)
    model = LanguageModel(loaded.parts, roles, pair.request.device)
    start = loaded.tokenizer.frame[0] if loaded.tokenizer else []
    with progress("Sampling text", count * length) as advance:
        for done in range(0, count, _SAMPLED_TOGETHER):
            seeds = rng.integers(0, model.vocabulary_size() // 2 + 1, min(_SAMPLED_TOGETHER, count - done))
            model.start()
            yield from sample(model.step, np.array([[*start, seed] for seed in seeds]), length, rng, advance)
