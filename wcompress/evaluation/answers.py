"""What the original and the compressed model say to the same prompts."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..core.measures import Answer
from ..data.media import Feeds
from ..data.tokens import Tokenizer
from ..primitives.errors import WcompressError
from ..runtime.feeds import token_feeds, token_input
from ..runtime.language import LanguageModel, Roles
from ..runtime.model import LoadedModel
from ..runtime.writing import Prompt, end_tokens, written_alone
from ..system.terminal import Advance, progress
from .pair import COMPRESSED, NOT_RUN, ORIGINAL, Pair

Opening = tuple[Feeds | None, list[int]]  # any input of the encoder, and the decoder's first tokens

_TOKENS, _TOKENS_IF_ASKED = 56, 128
_QUESTIONS = (
    "Why is the sky blue? Answer in two sentences.",
    "Write a Python function that reverses a string.",
    "Translate English to German: The library closes at six on Sundays.",
)
_OPENINGS = ("The main reason why the sky looks blue is", "def reverse(text):", "When the ferry reached the island,")


def openings(pair: Pair, roles: Roles | None) -> Sequence[tuple[str, Opening]]:
    """The prompts to answer, each with its tokens. Those that cannot be answered are refused."""
    loaded, asked = pair.original, pair.request.prompts
    if not asked and not pair.request.answers_anyway:
        return ()
    if roles is None or (roles.encoder and not token_input(loaded.parts[roles.encoder])):
        if asked:
            raise WcompressError("The model does not answer text with text, so it takes no `prompts`. Leave that out.")
        return ()
    if (tokenizer := loaded.tokenizer) is None:
        if asked:
            raise WcompressError("`prompts` needs the model's tokenizer: in its folder, or as tokenizer=.")
        return ()
    chats = roles.encoder is None and tokenizer.has_chat_template
    prompts = asked or (_QUESTIONS if chats or roles.encoder else _OPENINGS)
    found = [(prompt, _opening(loaded, roles, tokenizer, prompt, chats)) for prompt in prompts]
    for prompt, (_, ids) in found if asked else ():
        if len(ids) >= (limit := loaded.max_tokens or 2**31):
            raise WcompressError(f"The prompt {prompt!r:.40} has {len(ids):,} tokens, and the model takes {limit:,}.")
    return found


def _opening(loaded: LoadedModel, roles: Roles, tokenizer: Tokenizer, prompt: str, chats: bool) -> Opening:
    if roles.encoder is not None:
        context = token_feeds(loaded.parts[roles.encoder], np.array([tokenizer.encode(prompt, special=True)]))
        return context, [loaded.config.get("decoder_start_token_id", 0)]
    if not chats:
        return None, tokenizer.frame[0] + tokenizer.encode(prompt)
    return None, tokenizer.encode(tokenizer.render([{"role": "user", "content": prompt}], prompts=True))


def answers(pair: Pair, roles: Roles, prompts: Sequence[tuple[str, Opening]]) -> tuple[Answer, ...]:
    """The likeliest token each time, at the runtime's default settings."""
    texts = {side: [NOT_RUN] * len(prompts) for side in (ORIGINAL, COMPRESSED)}
    most = _TOKENS_IF_ASKED if pair.request.prompts else _TOKENS
    with progress("Answering", 2 * len(prompts)) as advance:
        for side in pair.sides_that_run_whole("it answered no prompt"):
            write = partial(_answers_of, pair, side, roles, [opening for _, opening in prompts], most, advance)
            texts[side] = pair.once(side, "answers to the prompts", (), write)
    return tuple(map(Answer, (prompt for prompt, _ in prompts), *texts.values()))


def _answers_of(
    pair: Pair, side: int, roles: Roles, asked: Sequence[Opening], most: int, advance: Advance
) -> list[str]:
    loaded, texts = pair.original, []
    model = LanguageModel(pair.models[side].parts, roles, pair.request.device, exact=False)
    assert loaded.tokenizer is not None
    for context, ids in asked:
        prompt = Prompt(ids, min(most, (loaded.max_tokens or 2**31) - len(ids)), encoder_feeds=context)
        said, is_finished = written_alone(model, end_tokens(loaded), prompt)
        texts.append(loaded.tokenizer.decode(said) + "…" * (not is_finished))
        advance(1)
    return texts
