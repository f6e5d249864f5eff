"""Compares two Torch modules, in PyTorch."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from ..core.evaluation import Evaluation
from ..data.dataset import Data
from ..data.held_chats import builtin_chats
from ..data.rows import builtin_sentences, texts_of
from ..data.tasks.rows import Rows
from ..data.tasks.task import Reading
from ..data.tokens import BUILT_IN, Tokenizer, builtin_passages, text_windows
from ..frameworks.torch.calls import can_generate, classes_of, main_output, mask_of, token_names
from ..frameworks.torch.target import ModuleTarget
from ..ir.kinds import Kind
from ..primitives.arrays import NUMPY
from ..primitives.errors import WcompressError
from ..system.terminal import progress
from .metrics import Distance, Divergence
from .request import EvaluationRequest, Scoring

_UNTIMED = "Torch modules are not timed: packed layers save memory, and not time."


def compare_modules(
    before: ModuleTarget, after: ModuleTarget, data: Data | None, tokenizer: Any, request: EvaluationRequest
) -> Evaluation:
    unfit = {"prompts": request.prompts, "context": request.context, "max_memory": request.max_memory}
    if request.scoring != Scoring(Reading(text_field=request.scoring.reading.text_field)):
        raise WcompressError(
            "Only OpenVINO models are scored against answers. Compress the checkpoint, and score that."
        )
    unused = Rows(data, Reading()).unused() if data else []
    for name in filter((unfit | {"device": request.device != "CPU"}).get, (*unfit, "device")):
        raise WcompressError(f"`{name}` is for OpenVINO models. A Torch module runs whole, where it lies.")
    names = token_names(before.model)
    count = request.samples or (12 if names and can_generate(before.model) else 32)
    source, items = _items(before, data, tokenizer, count, request.tokens)
    divergence, distance, predictions = Divergence(), None, 0
    with progress("Evaluating", count) as advance:
        for item in items:
            (expected, is_logits), (actual, _) = main_output(before, item), main_output(after, item)
            ids = item.get(names[-1]) if names and isinstance(item, Mapping) else item
            ids = NUMPY.adopt(ids) if hasattr(ids, "shape") else np.zeros(0)
            if is_logits and can_generate(before.model) and ids.shape == expected.shape[:2]:
                mask = mask_of(item) if len(names) == 1 else None
                for row, kept in enumerate(np.ones(ids.shape, bool) if mask is None else mask != 0):
                    divergence.add(expected[row, kept][:-1], actual[row, kept][:-1], ids[row, kept][1:])
                    predictions += max(0, kept.sum() - 1)
            else:
                name = "logits" if is_logits else "output"
                distance = distance or Distance(name, classes_of(item, expected, is_logits))
                distance.add(expected, actual)
            advance(1)
    if not predictions and distance is None:
        raise WcompressError("The dataset holds no sequence of two tokens or more.")
    measures = divergence.result() if predictions else None, (distance.result(),) if distance else ()
    kind, notes = Kind.CHAT if predictions else Kind.OTHER, [] if request.quick else [_UNTIMED]
    notes += [f"{unused[0]!r} may hold answers, but only OpenVINO models are scored against those."] if unused else []
    return Evaluation(
        source,
        before.device,
        before.file_bytes(),
        after.file_bytes(),
        *measures,
        (),
        (),
        kind.value,
        notes=tuple(notes),
    )


def _items(
    target: ModuleTarget, data: Data | None, tokenizer: Any, count: int, tokens: int | None
) -> tuple[str, Iterable[Any]]:
    if data is not None and data.kind == "inputs":
        return data.name, islice(data.items, count)
    names = token_names(target.model)
    if not names or tokenizer is None or (data is not None and data.kind != "text"):
        raise WcompressError(
            "A Torch module is judged on a `dataset` of its own inputs, or on text with a `tokenizer`."
        )
    limit = getattr(getattr(target.model, "config", None), "max_position_embeddings", None)
    if tokens and limit and tokens > limit:
        raise WcompressError(f"The model takes at most {limit} tokens at a time, not {tokens}.")
    length = tokens or min(512 if data else 128, limit or 512)
    words = Tokenizer(tokenizer)
    if not can_generate(target.model) or len(names) > 1:  # a classifier, or a translator
        data = data or builtin_sentences()
        rows = (words.encode_item(length, row)["input_ids"] for row in texts_of(data, words, count))
        return data.name, (dict.fromkeys(names, row) for row in rows)
    data = data or (
        builtin_chats() if words.has_chat_template else Data("text", BUILT_IN, builtin_passages("evaluation"))
    )
    windows = text_windows(words, data, count, length, framed=False)
    return data.name, (dict.fromkeys(names, window[None]) for window in windows)
