"""A Torch module's calibration data, and the output by which it is judged."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ...core.solution import SharedInput
from ...core.weight import WeightInfo
from ...data.dataset import Data
from ...data.held_chats import answered
from ...data.rows import texts_of
from ...data.tokens import Ids, Tokenizer
from ...data.variety import warn_if_alike
from ...frameworks.torch.calls import can_generate, classes_of, inference, main_output, mask_of, token_names
from ...frameworks.torch.target import ModuleTarget
from ...primitives.arrays import NUMPY
from ...primitives.errors import WcompressError
from ...resources.cache import ResultCache
from ...runtime.sampling import Logits
from ..facts import Traits
from ..sizes import DataSize
from .module_observer import ModuleObserver
from .observer import Inputs, Outputs
from .text import TokenSource, batched


def observers(target: ModuleTarget, weights: Collection[WeightInfo], inputs: Inputs | None) -> list[ModuleObserver]:
    return [ModuleObserver(target, weights, inputs.batches[""] if inputs else [])]


def groups(target: ModuleTarget, weights: Collection[WeightInfo]) -> list[SharedInput]:
    return list(observers(target, weights, None)[0].groups)


def traits_of(target: ModuleTarget, tokenizer: object) -> Traits:
    """A module does not say what it gives, but only one that does not generate can give classes."""
    model, names = target.model, token_names(target.model)
    reads_rows = bool(names) and "Classification" in type(model).__name__
    return Traits(
        is_decoder="decoder_input_ids" not in inspect.signature(model.forward).parameters and can_generate(model),
        takes_tokens=bool(names) and any(isinstance(layer, nn.Embedding) for layer in model.modules()),
        reads_text=bool(names) and tokenizer is not None,
        reads_rows=reads_rows,
        may_classify=not can_generate(model) and (reads_rows or not names),
    )


def chat_inputs(target: ModuleTarget, chats: Data, size: DataSize, tokenizer: object) -> Inputs | None:
    if not tokenizer or not traits_of(target, tokenizer).is_decoder:
        return None
    if not (words := Tokenizer(tokenizer)).has_chat_template:
        return None
    most = getattr(getattr(target.model, "config", None), "max_position_embeddings", None)
    cut = (each.cut(size.usual_length("text"), most) for each in answered(chats.items, words))
    chosen = list(islice((each for each in cut if each.answer > 0), size.samples))
    batches = [{"input_ids": chat.ids[None, :-1]} for chat in chosen]
    answers = [[chat.predicting] for chat in chosen]
    return Inputs(f"the answers in {chats.name}", {"": batches}, answers=answers) if chosen else None


def outputs_of(
    target: ModuleTarget, inputs: Inputs, after_step: Callable[[float], object], *, tries_cache: bool
) -> Outputs:
    """A module's cache is its caller's affair."""
    items, outputs = inputs.batches[""], []
    for index, item in enumerate(items):
        values, is_logits = main_output(target, item)
        outputs.append((values[:, inputs.answers[index][0]] if inputs.answers else values).copy())
        after_step(1 / len(items))
    found = Outputs.of(outputs, list(map(mask_of, items)), classes_of(items[0], outputs[0], is_logits))
    return replace(found, predicts_tokens=is_logits and can_generate(target.model))


def gives_logits(target: ModuleTarget, inputs: Inputs) -> bool:
    return main_output(target, inputs.batches[""][0])[1]


def inputs_for(
    target: ModuleTarget, data: Data | None, size: DataSize, tokenizer: object, cache: ResultCache
) -> Inputs | None:
    model: Any = target.model
    names = token_names(model)
    tables = [layer for layer in model.modules() if isinstance(layer, nn.Embedding)]
    given = list(islice(data.items, size.count(data.kind, 1))) if data and data.kind == "inputs" else []
    if not names or not tables:
        if data is not None and not given:
            raise WcompressError(f"The dataset holds {data.kind}. Give this module a dataset of its own inputs.")
        if data is None:
            return None
        leaves = (leaf for leaf in tree_leaves(given) if isinstance(leaf, np.ndarray | torch.Tensor))
        warn_if_alike(data.name, (NUMPY.adopt(leaf) for leaf in leaves))
        return Inputs(data.name, {"": given})
    if data is not None and data.kind not in ("text", "inputs"):
        raise WcompressError(f"The dataset {data.name} holds {data.kind}, and the model takes text.")
    limit = getattr(getattr(model, "config", None), "max_position_embeddings", None) or 256
    if (
        size.held_out
        and tokenizer
        and data is not None
        and data.kind == "text"
        and traits_of(target, tokenizer).reads_rows
    ):
        words = Tokenizer(tokenizer)
        rows = (
            words.encode_item(limit, row)["input_ids"] for row in texts_of(data, words, size.count(data.kind, limit))
        )
        return Inputs(data.name, {"": [dict.fromkeys(names, row) for row in rows]})
    text = TokenSource(
        Tokenizer(tokenizer) if tokenizer else None,
        tables[0].num_embeddings,
        size.tokens or min(size.usual_length(data.kind if data else None), limit),
        size,
        cache,
    )
    generates = len(names) == 1 and can_generate(model)
    tokens = [
        np.asarray(torch.as_tensor(item["input_ids"]).cpu())
        for item in given
        if isinstance(item, Mapping) and "input_ids" in item
    ]
    source, windows = text.windows(data, tokens, _Generator(model, target.device) if generates else None)
    return Inputs(source, {"": given + [dict.fromkeys(names, ids) for ids in batched(windows)]})


class _Generator:
    def __init__(self, model: nn.Module, device: str) -> None:
        self._model, self._device = model, device
        self._cache: Any = None

    def start(self) -> None:
        self._cache = None

    def step(self, ids: Ids) -> Logits:
        with inference(self._model):
            output = self._model(
                input_ids=torch.as_tensor(ids, device=self._device), past_key_values=self._cache, use_cache=True
            )
        self._cache = output.past_key_values
        return np.asarray(output.logits[:, -1:].float().cpu())
