"""Turns a dataset, or the lack of one, into inputs for a graph."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import openvino as ov

from ..data import media
from ..data.dataset import Data
from ..data.media import Feeds
from ..data.retrieval import queries_of
from ..data.rows import builtin_sentences, texts_of
from ..data.tokens import BUILT_IN, builtin_passages, text_windows, varied_windows
from ..ir import kinds
from ..primitives.errors import WcompressError
from .feeds import (
    completed,
    dtype_of,
    given_feeds,
    made_up_feeds,
    shape_of,
    takes_images,
    token_feeds,
    token_input,
    vocabulary_size,
)
from .language import language_roles
from .model import LoadedModel
from .runner import inputs_of

_AUDIO_INPUTS = ("input_features", "input_values")
_PAIRS_OF_A_QUERY = 2


@dataclass(frozen=True)
class Examples:
    source: str
    feeds: Iterable[Feeds]


def kind_of(model: ov.Model) -> str:
    """What the graph takes: "text", "images", "audio" or, if it is none of these, "inputs"."""
    ports = inputs_of(model)
    if token_input(model):
        return "text"
    if any(name in ports for name in _AUDIO_INPUTS):
        return "audio"
    return "images" if "pixel_values" in ports or (len(ports) == 1 and takes_images(model.input())) else "inputs"


def reads_rows(parts: Mapping[str, ov.Model]) -> bool:
    """Whether a dataset's row is one item for the model, as it is for a classifier or a translator."""
    if "encoder" in parts:
        return token_input(parts["encoder"]) is not None
    if len(parts) > 1 or token_input(*parts.values()) is None:
        return False
    return kinds.kind_of(parts) == kinds.Kind.OTHER and language_roles(parts) is None


def text_feeds(loaded: LoadedModel, model: ov.Model, limit: int, text: str, second: str | None = None) -> Feeds:
    """One text, or a query and a passage, cut to `limit` tokens. It is padded only for a model of fixed shapes."""
    if loaded.tokenizer is None:
        raise WcompressError("Text needs the model's tokenizer: in its folder, or as tokenizer=.")
    name = token_input(model) or "input_ids"
    batch, fixed = shape_of(inputs_of(model)[name], 1, 0)
    known = loaded.tokenizer.encode_item(fixed or limit, text, second)
    known |= {name: known["input_ids"], "attention_mask": np.ones_like(known["input_ids"])}
    length = fixed or known[name].shape[1]
    padded = {key: np.pad(row, ((0, 0), (0, length - row.shape[1]))) for key, row in known.items()}
    return completed(model, {key: np.tile(row, (batch, 1)) for key, row in padded.items()}, batch, length)


def check_kind(data: Data | None, wanted: str) -> None:
    if data is not None and data.kind not in (wanted, "inputs"):
        takes = "neither text, images nor audio" if wanted == "inputs" else wanted
        raise WcompressError(f"The dataset {data.name} holds {data.kind}, and the model takes {takes}.")


def window_length(loaded: LoadedModel, asked: int | None, usual: int) -> int:
    limit = loaded.max_tokens
    if asked is not None and limit is not None and asked > limit:
        raise WcompressError(f"The model takes at most {limit} tokens at a time, not {asked}.")
    return asked or min(usual, limit or usual)


def examples(
    loaded: LoadedModel,
    model: ov.Model,
    data: Data | None,
    count: int,
    length: int,
    purpose: str,
    tops_up: bool = False,
) -> Examples:
    """`purpose` names the built-in text, and keeps evaluation's random values apart from calibration's.

    With `tops_up`, that text is added to a dataset that is too poor to fit a model to.
    """
    kind, rng = kind_of(model), np.random.default_rng(list(purpose.encode()))
    check_kind(data, kind)
    if data is not None and data.kind == "inputs":
        return Examples(data.name, (given_feeds(model, item) for item in islice(data.items, count)))
    if kinds.kind_of({"": model}) == kinds.Kind.RERANKER and loaded.tokenizer is not None:
        found = queries_of(data or Data("text", BUILT_IN, builtin_passages(purpose)), count, _PAIRS_OF_A_QUERY)
        pairs = ((query.question, passage) for query in found.queries for passage in query.passages)
        return Examples(found.source, (text_feeds(loaded, model, length, *pair) for pair in pairs))
    if purpose == "evaluation" and loaded.tokenizer is not None and kind == "text" and reads_rows(loaded.parts):
        data = data or builtin_sentences()
        rows = texts_of(data, loaded.tokenizer, count)
        return Examples(data.name, (text_feeds(loaded, model, length, row) for row in rows))
    if kind == "text":
        batch, length = shape_of(inputs_of(model)[token_input(model) or ""], 1, length)
        if data is None and loaded.tokenizer is None:
            source, windows = "random token ids", rng.integers(0, vocabulary_size(model) or 2, (count, length))
        elif data is not None and tops_up:
            source, windows = varied_windows(loaded.tokenizer, data, count, length, purpose)
        else:
            data = data or Data("text", BUILT_IN, builtin_passages(purpose))
            source, windows = data.name, text_windows(loaded.tokenizer, data, count, length, framed=True)
        return Examples(source, (token_feeds(model, np.tile(window, (batch, 1))) for window in windows))
    if kind != "inputs" and (data is not None or media.has_processor(loaded.folder)):
        produce = _images if kind == "images" else _audio
        known = produce(loaded, model, data, count)
        return Examples(
            data.name if data else f"made-up {kind}", (completed(model, feeds, 1, _frames(feeds)) for feeds in known)
        )
    return Examples("random inputs", (made_up_feeds(model, rng) for _ in range(count)))


def _frames(feeds: Feeds) -> int:
    return int(next(iter(feeds.values())).shape[-1])


def _paths(data: Data, count: int) -> list[Path]:
    return [item.path for item in media.spread(list(data.items), count)]


def _images(loaded: LoadedModel, model: ov.Model, data: Data | None, count: int) -> Iterator[Feeds]:
    images = map(media.read_image, _paths(data, count)) if data else media.made_up_images(count)
    if loaded.folder is not None and media.has_processor(loaded.folder):
        return map(media.image_processor(loaded.folder, loaded.trust_remote_code), images)
    name, port = next(iter(inputs_of(model).items()))
    return ({name: media.resized(image, shape_of(port, 1, 224), dtype_of(port))} for image in images)


def _audio(loaded: LoadedModel, model: ov.Model, data: Data | None, count: int) -> Iterator[Feeds]:
    if loaded.folder is None or not media.has_processor(loaded.folder):
        raise WcompressError("Audio needs the model's preprocessor_config.json. Use a model folder that holds it.")
    processor = media.AudioProcessor(loaded.folder, loaded.trust_remote_code)
    return map(processor.read, _paths(data, count)) if data else processor.made_up(count)
