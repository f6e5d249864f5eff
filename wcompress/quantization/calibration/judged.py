"""The output by which an OpenVINO model, or a pipeline of them, is judged."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ...algorithms.distance import Classes
from ...core.target import Target
from ...data.dataset import Data
from ...data.held_chats import Answered, answered, as_one_batch
from ...data.media import Feeds
from ...frameworks.openvino.target import GraphTarget
from ...ir import kv_cache
from ...ir.kinds import classes_in
from ...runtime import examples
from ...runtime.feeds import takes_any, token_input
from ...runtime.head import split_at_head
from ...runtime.language import LanguageModel, language_roles
from ...runtime.model import LoadedModel
from ...runtime.runner import port_name
from ...runtime.stepwise import outputs_for_few_tokens
from .effects import judged_part
from .observer import Inputs, Judged
from .text import BATCH_TOKENS

_LONGEST_CHAT, _MOST_CHATS = 2048, 32


def reads_text(target: Target, tokenizer: object) -> bool:
    assert isinstance(target, GraphTarget)
    if LoadedModel(target.parts, target.folder, None, tokenizer).tokenizer is None:
        return False
    if len(target.parts) == 1:
        return token_input(*target.parts.values()) is not None
    roles = language_roles(target.parts)
    return roles is not None and (roles.encoder is None or token_input(target.parts[roles.encoder]) is not None)


def reads_rows(target: Target) -> bool:
    assert isinstance(target, GraphTarget)
    return examples.reads_rows(target.parts)


def may_classify(target: Target) -> bool:
    assert isinstance(target, GraphTarget)
    (model, *others) = target.parts.values()
    return not others and bool(classes_in(model, model.output(0))) and language_roles(target.parts) is None


def chat_inputs(target: Target, chats: Data, tokenizer: object, count: int, length: int) -> Inputs | None:
    assert isinstance(target, GraphTarget)
    loaded = LoadedModel(target.parts, target.folder, None, tokenizer, target.trust_remote_code)
    if loaded.tokenizer is None or not loaded.tokenizer.has_chat_template:
        return None
    if (roles := language_roles(target.parts)) is None or roles.encoder is not None:
        return None
    most = min(loaded.max_tokens or _LONGEST_CHAT, _LONGEST_CHAT)
    cut = (each.cut(length, most) for each in answered(chats.items, loaded.tokenizer))
    chosen: list[Answered] = []
    for chat in (each for each in cut if each.answer > 0):
        chosen.append(chat)
        if sum(each.answer for each in chosen) > (count - 0.5) * length or len(chosen) == _MOST_CHATS:
            break
    if not chosen:
        return None
    model = LanguageModel(loaded.parts, roles)
    together = max(1, BATCH_TOKENS // max(len(chat.ids) for chat in chosen) * takes_any(target.parts[roles.decoder], 0))
    runs = [chosen[start : start + together] for start in range(0, len(chosen), together)]
    batches = [model.decoder_feeds(as_one_batch(run)) for run in runs]
    answers = [[chat.predicting for chat in run] for run in runs]
    return Inputs(f"the answers in {chats.name}", {roles.decoder: batches}, answers=answers)


def judged_outputs(
    target: Target, inputs: Inputs, after_step: Callable[[float], object], tries_cache: bool
) -> list[Judged]:
    """The logits if a part gives them, and else the first output of the part with the most weights.

    If it `tries_cache`, each batch's first sequence is run again beside the others, with a KV cache of 8 bits.
    """
    assert isinstance(target, GraphTarget)
    sizes = {
        part: sum(weight.count for weight in target.weights if weight.part == part)
        for part, batches in inputs.batches.items()
        if batches
    }
    part = judged_part(target.parts, inputs)
    predicts_tokens = part is not None and language_roles(target.parts) is not None
    part = max(sizes, key=sizes.__getitem__) if part is None else part
    model, batches = target.parts[part], inputs.batches[part]
    if inputs.encoder is not None and inputs.encoder != part:
        states = outputs_for_few_tokens(target.parts[inputs.encoder], inputs.batches[inputs.encoder])
        batches = [{**feeds, "encoder_hidden_states": own[0]} for feeds, own in zip(batches, states, strict=True)]
    masks = [feeds.get("attention_mask") for feeds in batches]
    tries_cache = tries_cache and predicts_tokens and kv_cache.has_a_choice(model) and takes_any(model, 0)
    if tries_cache:
        model, batches = kv_cache.with_the_cache_in_bytes(model), list(map(_with_first_sequence_again, batches))
    if inputs.answers is not None:
        return _of_answers(model, batches, inputs.answers, after_step, tries_cache)
    outputs = [own[0] for own in outputs_for_few_tokens(model, batches, after_step)]
    if tries_cache:
        return [
            Judged(own[:-1], mask, True, with_cache_in_bytes=own[-1]) for own, mask in zip(outputs, masks, strict=True)
        ]
    classes = Classes.NO if predicts_tokens else classes_in(model, model.output(0))
    return [Judged(own, mask, predicts_tokens, classes) for own, mask in zip(outputs, masks, strict=True)]


def _with_first_sequence_again(feeds: Feeds) -> Feeds:
    def longer(name: str, values: NDArray[Any]) -> NDArray[Any]:
        axis = values.ndim - 2 if name == "position_ids" else 0  # some models have several for each token
        return values if name == "cache_position" else np.concatenate([values, values.take([0], axis)], axis)

    found = {name: longer(name, values) for name, values in feeds.items()}
    return found | {name: np.arange(len(ids), dtype=ids.dtype) for name, ids in found.items() if name == "beam_idx"}


def _of_answers(
    decoder: ov.Model,
    batches: Sequence[Feeds],
    answers: Sequence[Sequence[slice]],
    after_step: Callable[[float], object],
    has_first_again: bool,
) -> list[Judged]:
    """One for each sequence. The head runs only on the positions that are judged."""
    split, found = split_at_head(decoder), []
    outputs = outputs_for_few_tokens(split.body, batches, after_step)
    spans = [[*own, own[0]] if has_first_again else list(own) for own in answers[: len(batches)]]
    rows = [own[0][row, span] for own, its in zip(outputs, spans, strict=True) for row, span in enumerate(its)]
    if split.head is not None:
        ((logits,),) = outputs_for_few_tokens(split.head, [{port_name(split.head.input()): np.concatenate(rows)[None]}])
        rows = np.split(logits[0], np.cumsum(list(map(len, rows)))[:-1])
    rest = iter(rows)
    for own in spans:
        first, *others = islice(rest, len(own))
        again = others.pop() if has_first_again else None
        found += [
            Judged(first[None], None, True, with_cache_in_bytes=again),
            *(Judged(x[None], None, True) for x in others),
        ]
    return found
