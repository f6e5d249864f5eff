"""A language model with its own tokenizer and template: it reads texts, and writes or weighs others."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np

from ...data.media import Media
from ...data.tasks.task import Item, Message
from ...data.tokens import Tokenizer
from ...primitives.errors import WcompressError
from ...runtime.feeds import token_feeds
from ...runtime.language import Roles
from ...runtime.likelihood import Continued, Likelihood, Likelihoods
from ...runtime.model import LoadedModel
from ...runtime.pictures import answer_to, reader_for
from ...runtime.runner import Runner
from ...runtime.writing import Prompt, Written, end_tokens, written_by
from ...system.terminal import progress

Parted = tuple[list[int], list[int]]  # the tokens of a context, and of its continuation

_ABOUT_TOOLS = (
    "You can call the functions below. Each line describes one as JSON.\n<tools>\n{tools}\n</tools>\n"
    "To call functions, reply with nothing but the calls, in this form:\n"
    '<tool_call>[{{"name": "function_name", "arguments": {{"argument_name": "value"}}}}]</tool_call>'
)
_PARAGRAPH = "\n\n"
_LOOKED_BACK = 32  # tokens, in which a stop string is sought


@dataclass
class Speaker:
    loaded: LoadedModel
    roles: Roles
    device: str
    label: str  # for progress
    notes: list[str] = field(default_factory=list)

    @property
    def tokenizer(self) -> Tokenizer:
        assert self.loaded.tokenizer is not None
        return self.loaded.tokenizer

    @property
    def chats(self) -> bool:
        return self.roles.encoder is None and self.tokenizer.has_chat_template

    @property
    def limit(self) -> int:
        return self.loaded.max_tokens or 2**31

    def chat_of(self, item: Item) -> list[Message]:
        """In words alone, which any template takes."""
        chat = _told_of_tools(_as_chat(item), item)
        try:
            self.tokenizer.render(chat, prompts=True)
        except WcompressError:
            return _without_system(chat)
        return chat

    def text_of(self, item: Item) -> str:
        """All that the model reads before its reply."""
        chat = _as_chat(item)
        if not self.chats:
            joint = " " if self.roles.encoder else _PARAGRAPH
            return joint.join(message["content"].strip(joint) for message in _told_of_tools(chat, item))
        if item.tools:
            text = self._rendered(chat, item)
            if text != self._rendered(chat):
                return text
            self.notes.append("The model's template takes no tools, so they were described in a system message.")
        return self._rendered(_told_of_tools(chat, item))

    def _rendered(self, chat: list[Message], item: Item | None = None) -> str:
        render = partial(self.tokenizer.render, prompts=True, tools=item.tools if item else ())
        with suppress(WcompressError):
            return render(chat)
        return render(_without_system(chat))

    def tokens_of(self, text: str, is_templated: bool = False) -> list[int]:
        """A template writes any start token itself."""
        start, ids = self.tokenizer.frame[0] * (not is_templated), self.tokenizer.encode(text)
        return ids if ids[: len(start)] == start else start + ids

    def prompt_of(self, item: Item, most: int) -> Prompt:
        """A model with no template has not learned to stop, so an empty line ends its reply."""
        return self.prompt(
            self.text_of(item), most, () if self.chats or self.roles.encoder else [_PARAGRAPH], self.chats
        )

    def prompt(self, text: str, most: int, stops: Sequence[str], is_templated: bool = False) -> Prompt:
        is_over = partial(self._has_any, stops) if stops else None
        if self.roles.encoder is None:
            ids = self.tokens_of(text, is_templated)
            return Prompt(ids, min(most, self.limit - len(ids)), is_over)
        given = self.tokenizer.encode_item(min(self.limit, 1 << 20), text)["input_ids"]
        feeds = token_feeds(self.loaded.parts[self.roles.encoder], given)
        return Prompt([self.loaded.config.get("decoder_start_token_id", 0)], min(most, self.limit - 1), is_over, feeds)

    def _has_any(self, stops: Sequence[str], ids: list[int]) -> bool:
        tail = self.tokenizer.decode(ids[-_LOOKED_BACK:], special=True)
        return any(stop in (tail.lstrip() if stop == _PARAGRAPH else tail) for stop in stops)

    def write(self, prompts: Sequence[Prompt]) -> list[Written]:
        """A prompt that leaves no room gets an empty reply."""
        fitting = [prompt for prompt in prompts if prompt.most > 0]
        with progress(f"Scoring the {self.label}", len(fitting)) as advance:
            replies, why_not = written_by(self.loaded, self.roles, fitting, self.device, advance)
        if why_not:
            self.notes.append(f"The replies were written one at a time, and not in OpenVINO GenAI, since {why_not}.")
        rest = iter(replies)
        return [next(rest) if prompt.most > 0 else Written([], False) for prompt in prompts]

    def write_about_pictures(self, items: Sequence[Item], most: int) -> list[Written]:
        reader, replies = reader_for(self.loaded, self.device, exact=False), []
        language = Runner(self.loaded.parts[self.roles.decoder], self.device, exact=False)
        with progress(f"Scoring the {self.label}", len(items)) as advance:
            for item in items:
                assert item.picture is not None
                said = [item.prompt] if isinstance(item.prompt, str) else [each["content"] for each in item.prompt]
                prompt = reader.prompt(Media(item.picture, _PARAGRAPH.join(said)))
                ids = answer_to(self.loaded, reader, language, prompt, most)[0].tolist()
                is_finished = ids[-1] in end_tokens(self.loaded)
                replies.append(Written(ids[: len(ids) - is_finished], is_finished))
                advance(1)
        return replies

    def continued(self, context: str, continuation: str, is_templated: bool = False) -> Parted:
        """The tokens of each, parted as lm-evaluation-harness parts them. A long context loses its start."""
        kept = context if is_templated else context.rstrip()
        if kept:
            before = self.tokens_of(kept, is_templated)
            after = self.tokens_of(context + continuation, is_templated)[len(before) :]
        else:
            before, after = self.start, []
        after = (after or self.tokenizer.encode(continuation) or before[-1:])[: self.limit]
        return before[-(self.limit + 1 - len(after)) :], after

    @property
    def start(self) -> list[int]:
        """The context of a text that has none."""
        first = self.loaded.config.get("bos_token_id", min(end_tokens(self.loaded), default=0))
        return self.tokenizer.frame[0] or [int(first)]

    def weigher(self, exact: bool = True) -> Callable[[Sequence[Parted]], list[Likelihood]]:
        """For each continuation after its context. With `exact`, it computes in f32."""
        if self.roles.encoder is not None:
            raise WcompressError("Choices and continuations are scored only for a model with no encoder.")
        return partial(self._weighed, Likelihoods(self.loaded, self.roles, self.device, exact), exact)

    def _weighed(self, likelihoods: Likelihoods, exact: bool, pairs: Sequence[Parted]) -> list[Likelihood]:
        places: dict[tuple[int, ...], list[int]] = {}
        for index, (context, _) in enumerate(pairs):
            places.setdefault(tuple(context), []).append(index)
        asked = [Continued(context, [pairs[index][1] for index in own]) for context, own in places.items()]
        with progress(f"Scoring the {self.label}", sum(each.tokens for each in asked)) as advance:
            found = dict(zip(chain(*places.values()), chain(*likelihoods(asked, advance)), strict=True))
        if exact and not np.isfinite([each.log_probability for each in found.values()]).all():
            raise WcompressError(f"The {self.label} gives NaN or infinite outputs on this data.")
        return [found[index] for index in range(len(pairs))]


def _as_chat(item: Item) -> list[Message]:
    return [{"role": "user", "content": item.prompt}] if isinstance(item.prompt, str) else item.prompt


def _without_system(chat: list[Message]) -> list[Message]:
    """For a template that refuses a system message: its words go before the user's."""
    if chat[0]["role"] != "system" or len(chat) < 2:
        return chat
    return [{**chat[1], "content": chat[0]["content"] + _PARAGRAPH + chat[1]["content"]}, *chat[2:]]


def _told_of_tools(chat: list[Message], item: Item) -> list[Message]:
    """For a model whose template knows no tools. Earlier calls are spelled out too."""
    if not item.tools:
        return chat
    about = _ABOUT_TOOLS.format(
        tools="\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in item.tools)
    )
    system = [message["content"] for message in chat if message["role"] == "system"]
    rest = [_with_calls_as_text(message) for message in chat if message["role"] != "system"]
    return [{"role": "system", "content": _PARAGRAPH.join([*system, about])}, *rest]


def _with_calls_as_text(message: Message) -> Message:
    calls = [call["function"] for call in message.get("tool_calls", ())]
    spelled = f"<tool_call>{json.dumps(calls, ensure_ascii=False)}</tool_call>" if calls else ""
    return {"role": message["role"], "content": message["content"] + spelled}
