"""The output by which an OpenVINO model, or a pipeline of them, is judged."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ...algorithms.comparison import rows_of_output
from ...data.dataset import Data
from ...data.held_chats import Answered, answered, as_one_batch
from ...data.inputs import DEEPSTACK, token_axis
from ...data.media import Feeds
from ...frameworks.openvino.target import GraphTarget
from ...ir import kinds, kv_cache
from ...runtime.feeds import takes_any
from ...runtime.head import split_at_head
from ...runtime.language import LanguageModel, language_roles
from ...runtime.logits import through_head
from ...runtime.model import LoadedModel
from ...runtime.stepwise import outputs_for_few_tokens, outputs_in_segments
from ...system.terminal import Advance
from ..sizes import DataSize
from .observer import Inputs, Outputs
from .text import BATCH_TOKENS

_LONGEST_CHAT, _MOST_CHATS = 2048, 32


def gives_logits(target: GraphTarget, inputs: Inputs) -> bool:
    return any(kinds.gives_logits(target.parts[part]) for part, batches in inputs.batches.items() if batches)


def chat_inputs(target: GraphTarget, chats: Data, size: DataSize, tokenizer: object) -> Inputs | None:
    loaded = LoadedModel(target.parts, target.folder, None, tokenizer, target.trust_remote_code)
    if loaded.tokenizer is None or not loaded.tokenizer.has_chat_template:
        return None
    if (roles := language_roles(target.parts)) is None or roles.encoder is not None:
        return None
    length = size.usual_length("text")
    count = size.count("text", length)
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


def outputs_of(target: GraphTarget, inputs: Inputs, after_step: Advance, *, tries_cache: bool) -> Outputs:
    """The logits if a part gives them, and else the first output of the part with the most weights."""

    def rank(part: str) -> tuple[bool, int]:
        return kinds.gives_logits(target.parts[part]), sum(each.count for each in target.weights if each.part == part)

    part = max(filter(inputs.batches.get, inputs.batches), key=rank)
    model, batches = target.parts[part], inputs.batches[part]
    if inputs.encoder not in (None, part):
        states = outputs_for_few_tokens(target.parts[inputs.encoder], inputs.batches[inputs.encoder])
        batches = [{**feeds, "encoder_hidden_states": own[0]} for feeds, own in zip(batches, states, strict=True)]
    if kinds.gives_logits(model) and language_roles(target.parts) is not None:
        tries_cache = tries_cache and kv_cache.has_a_choice(model) and takes_any(model, 0)
        return _predictions(model, batches, inputs, after_step, tries_cache)
    # Convolutions differ from block to block, and integer layers must be run as the runtime fuses them.
    is_fused = any(node.get_type_name() in ("Convolution", "FakeQuantize") for node in model.get_ops())
    outputs = [
        own[0] for own in (outputs_in_segments if is_fused else outputs_for_few_tokens)(model, batches, after_step)
    ]
    masks = [feeds.get("attention_mask") for feeds in batches]
    return Outputs.of(outputs, masks, kinds.classes_in(model, model.output(0)))


def _predictions(
    decoder: ov.Model,
    batches: Sequence[Feeds],
    inputs: Inputs,
    after_step: Advance,
    tries_cache: bool,
) -> Outputs:
    """If it `tries_cache`, each batch's first sequence is run again beside the others, with a KV cache of 8 bits."""
    split = split_at_head(kv_cache.with_the_cache_in_bytes(decoder) if tries_cache else decoder)
    given = list(map(_with_first_sequence_again, batches)) if tries_cache else batches
    outputs = [own[0] for own in outputs_for_few_tokens(split.body, given, after_step, inputs.rough)]

    def judged(states: NDArray[Any], batch: int, row: int) -> NDArray[Any]:
        if inputs.answers is not None:
            return rows_of_output(states[inputs.answers[batch][row]])
        mask = batches[batch].get("attention_mask")
        return rows_of_output(states, None if mask is None else mask[row])

    first, others, again = [], [], []
    for batch, states in enumerate(outputs):
        first.append(judged(states[0], batch, 0))
        others += [judged(states[row], batch, row) for row in range(1, len(states) - tries_cache)]
        again += [judged(states[-1], batch, 0)] * tries_cache
    logits = through_head(split.head, [first, others, again])
    return Outputs(
        first=logits[0],
        others=logits[1],
        shapes=[(len(rows),) for rows in (*first, *others)],
        predicts_tokens=True,
        first_with_cache_in_bytes=logits[2] if tries_cache else None,
    )


def _with_first_sequence_again(feeds: Feeds) -> Feeds:
    def longer(name: str, values: NDArray[Any]) -> NDArray[Any]:
        axis = token_axis(name, values.ndim) - 1
        return (
            values if name in ("cache_position", DEEPSTACK) else np.concatenate([values, values.take([0], axis)], axis)
        )

    found = {name: longer(name, values) for name, values in feeds.items()}
    return found | {name: np.arange(len(ids), dtype=ids.dtype) for name, ids in found.items() if name == "beam_idx"}
