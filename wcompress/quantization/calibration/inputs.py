"""Chooses the calibration data for each part of a model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, islice

import numpy as np
import openvino as ov

from ...core.solution import Solution
from ...data.dataset import Data
from ...data.media import Feeds
from ...data.tokens import Ids
from ...data.variety import warn_if_alike, warns_if_poor
from ...frameworks.openvino.target import GraphTarget
from ...frameworks.optimum import OptimumTarget
from ...ir.deferred import materialized
from ...ir.kinds import classes_in
from ...primitives.engine import Engine
from ...primitives.errors import WcompressError
from ...resources.cache import ResultCache
from ...resources.job import Resources
from ...resources.memory import MOST_FLOAT_VALUES, most_cached_values, sampling_bits
from ...runtime.examples import check_kind, examples, kind_of, reads_rows, window_length
from ...runtime.feeds import given_feeds, takes_any, token_input, tokens_in
from ...runtime.language import LanguageModel, Roles, language_roles
from ...runtime.model import LoadedModel
from ...runtime.sampling import sample
from ...runtime.speech import prompts_for
from ..facts import Traits
from ..minmax import schemes_of, solve
from ..planner import draft_choices
from ..request.recipe import Recipe
from ..sizes import PROBE_TOKENS, DataSize
from .observer import Inputs
from .pictures import answered_pictures
from .positions import with_positions_spread
from .recording import pipeline_of, record
from .text import BATCH_TOKENS, TokenSource, batched

_BATCH_ROWS = 8
_RECORDED_ITEMS = 32
_ANSWER_TOKENS = 48


def traits_of(target: GraphTarget, tokenizer: object) -> Traits:
    parts, roles = target.parts, language_roles(target.parts)
    first, *others = parts.values()
    if roles is None:
        takes_tokens = not others and token_input(first) is not None
    else:
        takes_tokens = roles.encoder is None or token_input(parts[roles.encoder]) is not None
    return Traits(
        is_decoder=roles is not None and roles.encoder is None,
        has_encoder="encoder" in parts,
        compiles_to_sample=roles is not None,
        takes_tokens=takes_tokens,
        reads_text=takes_tokens and LoadedModel(parts, target.folder, None, tokenizer).tokenizer is not None,
        reads_rows=reads_rows(parts),
        may_classify=roles is None and not others and bool(classes_in(first, first.output(0))),
    )


def inputs_for(
    target: GraphTarget, data: Data | None, size: DataSize, tokenizer: object, cache: ResultCache
) -> Inputs | None:
    if recorded := _recorded(target, data, size):
        return recorded
    is_large = sum(weight.count for weight in target.weights) > MOST_FLOAT_VALUES
    samples_text = size.samples_text(data.kind if data else None, has_encoder="encoder" in target.parts)
    parts = (_compressed(target) if is_large and samples_text and language_roles(target.parts) else target).parts
    loaded = LoadedModel(parts, target.folder, None, tokenizer, target.trust_remote_code)
    return _chosen(loaded, data, size, cache, most_cached_values(target.weights))


def _compressed(target: GraphTarget) -> GraphTarget:
    """It writes much the same kind of text, sooner and in a fraction of the memory."""
    recipe = Recipe.checked({"mode": f"int{sampling_bits(target.weights)}_asym"})
    choices, solution = draft_choices(target, recipe, None).choices, Solution()
    solve(target, schemes_of(choices), Resources.local(Engine.open(keeps_outputs=True)), solution)
    return target.preview(solution)


def _recorded(target: GraphTarget, data: Data | None, size: DataSize) -> Inputs | None:
    """Where only optimum knows how the parts go together: around a language model, or in a diffusion pipeline."""
    if data is None or len(target.parts) == 1:
        return None
    if not isinstance(target, OptimumTarget):
        if target.folder is None or not (target.folder / "model_index.json").is_file():
            return None
        check_kind(data, "text")
        parts = {name: materialized(part).clone() for name, part in target.parts.items()}
        return Inputs(data.name, record(pipeline_of(target.folder, parts), parts, _first_items(data, size)))
    roles = language_roles(target.parts)
    if roles is not None and (roles.encoder is not None or data.kind != "inputs"):
        return None
    return Inputs(data.name, record(target.model, target.parts, _first_items(data, size)))


def _first_items(data: Data, size: DataSize) -> Iterable[object]:
    return islice(data.items, size.samples or min(_RECORDED_ITEMS, size.count(data.kind, 1)))


def _chosen(
    loaded: LoadedModel, data: Data | None, size: DataSize, cache: ResultCache, cache_room: int
) -> Inputs | None:
    """None for a model that takes no tokens and has no dataset."""
    roles = language_roles(loaded.parts)
    if roles is not None and roles.embedder is not None and data is not None and data.kind == "images":
        return _for_pictures(loaded, roles, data, size)
    if roles is not None and roles.encoder is None:
        return _for_decoder(loaded, roles, data, size, cache, cache_room)
    if roles is None and len(loaded.parts) > 1:
        if data is not None:
            raise WcompressError("These parts can be run together only through optimum. Pass its model object.")
        return None
    part = roles.encoder if roles and roles.encoder else next(iter(loaded.parts))
    model = loaded.parts[part]
    if data is None and kind_of(model) != "text":
        return None
    length = window_length(loaded, size.tokens, 128)
    found = examples(
        loaded,
        model,
        data,
        replace(size, tokens=length).count(data.kind if data else None, length),
        length,
        size.purpose,
        tops_up=True,
    )
    source, batches = found.source, _joined(model, found.feeds)
    if data is not None and data.kind == "inputs" and not size.held_out and (name := token_input(model)):
        stock = examples(loaded, model, None, max(1, PROBE_TOKENS // length), length, size.purpose)
        if warns_if_poor(source, [feeds[name] for feeds in batches], PROBE_TOKENS, stock.source):
            source, batches = f"{source} and {stock.source}", _joined(model, stock.feeds) + batches
    elif data is not None:
        warn_if_alike(source, (value for feeds in batches for value in feeds.values()))
    inputs = Inputs(source, {part: batches})
    if roles is not None:
        inputs.batches[roles.decoder] = _answers(loaded, roles, batches, size)
        inputs.source, inputs.encoder = f"{inputs.source}, and the model's own answers", part
    return inputs


def _for_decoder(
    loaded: LoadedModel, roles: Roles, data: Data | None, size: DataSize, cache: ResultCache, cache_room: int = 0
) -> Inputs:
    check_kind(data, "text")
    model, decoder = LanguageModel(loaded.parts, roles, exact=False), loaded.parts[roles.decoder]
    given: list[Feeds] = []
    if data is not None and data.kind == "inputs":
        given = _joined(decoder, (given_feeds(decoder, item) for item in islice(data.items, size.count(data.kind, 1))))
    length = window_length(loaded, size.tokens, size.usual_length(data.kind if data else None))
    text = TokenSource(
        loaded.tokenizer, model.vocabulary_size(), length, size, cache, model.cached_values(), cache_room
    )
    name = token_input(decoder)
    source, windows = text.windows(data, [feeds[name] for feeds in given if name], model)
    made = [model.decoder_feeds(ids) for ids in batched(windows)]
    return Inputs(source, {roles.decoder: given + (made if size.held_out else with_positions_spread(decoder, made))})


def _for_pictures(loaded: LoadedModel, roles: Roles, data: Data, size: DataSize) -> Inputs:
    """Text goes with them, since most of their tokens are the pictures' and the model must still read."""
    batches, lengths = map(list, zip(*answered_pictures(loaded, roles, data, size), strict=True))
    source = f"{len(batches)} picture{'s' * (len(batches) > 1)} of {data.name}"
    if size.held_out:
        answers = [[slice(-length, None)] for length in lengths]
        return Inputs(f"the original's answers about {source}", {roles.decoder: batches}, answers=answers)
    text = _for_decoder(loaded, roles, None, DataSize(tokens=size.tokens), ResultCache())
    return Inputs(f"{source}, and {text.source}", {roles.decoder: text.batches[roles.decoder] + batches})


def _joined(model: ov.Model, items: Iterable[Feeds]) -> list[Feeds]:
    """Single short sequences of one shape as a batch, where the model takes batches: it runs faster."""
    takes_batches, batches = takes_any(model, 0), []
    for _, group in groupby(items, key=lambda feeds: [value.shape for value in feeds.values()]):
        alike = list(group)
        if not takes_batches or any(len(value) != 1 for value in alike[0].values()):
            batches += alike
            continue
        together = min(_BATCH_ROWS, max(1, BATCH_TOKENS // tokens_in(alike[0])))
        for run in (alike[start : start + together] for start in range(0, len(alike), together)):
            batches.append({name: np.concatenate([feeds[name] for feeds in run]) for name in run[0]})
            if "beam_idx" in run[0]:
                batches[-1]["beam_idx"] = np.arange(len(run), dtype=run[0]["beam_idx"].dtype)
    return batches


def _answers(loaded: LoadedModel, roles: Roles, contexts: Sequence[Feeds], size: DataSize) -> list[Feeds]:
    """The decoder's real inputs: the encoder's states, and what the decoder samples from them."""
    model, rng = LanguageModel(loaded.parts, roles, exact=False), np.random.default_rng(0)
    length = window_length(loaded, None, _ANSWER_TOKENS * (1 + size.thorough))
    banned = np.ravel(loaded.config.get("eos_token_id", [])).tolist()
    batches = []
    for context in contexts:
        prompts = prompts_for(loaded, model, context)
        ids: Ids = sample(model.step, prompts, max(length, prompts.shape[1]), rng, banned=banned)
        batches.append(model.decoder_feeds(ids))
    return batches
