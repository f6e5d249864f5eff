"""Chats in a model's own template, on whose answers a chat model is judged."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile
from typing import NamedTuple

import numpy as np

from .chats import Chat
from .dataset import Data
from .tokens import Ids, Tokenizer, builtin_passages

BUILT_IN_CHATS = "the built-in chats"


class Answered(NamedTuple):
    ids: Ids
    prompt: int  # how many of them come before the first answer

    def cut(self, answer: int, most: int | None) -> "Answered":
        return Answered(self.ids[: min(self.prompt + answer, most or len(self.ids))], self.prompt)

    @property
    def answer(self) -> int:
        return len(self.ids) - self.prompt

    @property
    def predicting(self) -> slice:
        """The positions whose outputs predict the answer."""
        return slice(self.prompt - 1, len(self.ids) - 1)


def as_one_batch(chats: Sequence[Answered]) -> Ids:
    """Each but for its last token. What follows a shorter one changes nothing in it."""
    length = max(len(chat.ids) for chat in chats)
    return np.array([np.pad(chat.ids, (0, length - len(chat.ids)), "edge")[:-1] for chat in chats])


def builtin_chats() -> Data:
    """Each passage is a question, a line of dashes, and its answer."""
    pairs = (passage.split("\n--\n") for passage in builtin_passages("chats"))
    chats = [[{"role": "user", "content": asked}, {"role": "assistant", "content": said}] for asked, said in pairs]
    return Data("text", BUILT_IN_CHATS, chats)


def holding_chats(data: Data) -> tuple[bool, Data]:
    """Whether its first item is a chat with an answer, and the data with that item still in it."""
    if data.kind != "text":
        return False, data
    rest = iter(data.items)
    start = list(islice(filter(None, rest), 1))
    is_chat = any(not isinstance(record, str) and _first_answer(record) for record in start)
    return is_chat, replace(data, items=chain(start, rest))


def answered(chats: Iterable[Chat | str], tokenizer: Tokenizer) -> Iterator[Answered]:
    """Those that have an answer. The template writes any start token itself."""
    for chat in chats:
        if not isinstance(chat, str) and (turn := _first_answer(chat)):
            ids, asked = map(tokenizer.encode, (tokenizer.render(chat), tokenizer.render(chat[:turn], prompts=True)))
            shared = sum(1 for _ in takewhile(bool, map(operator.eq, ids, asked)))
            yield Answered(np.array(ids, np.int64), max(1, shared))


def _first_answer(chat: Chat) -> int | None:
    return next((turn for turn, message in enumerate(chat) if turn and message["role"] == "assistant"), None)
