"""Pictures and prompts as the inputs of a vision-language model's language part."""

from dataclasses import replace
from itertools import cycle
from typing import Protocol

import numpy as np

from ..data import media
from ..data.dataset import Data
from ..data.inputs import BY_TOKEN, token_axis
from ..data.media import Feeds, Media
from ..data.tokens import Ids
from ..ir.genai import model_type_in
from ..primitives.errors import WcompressError
from .model import LoadedModel
from .pictures_in_optimum import OptimumReader
from .runner import Runner
from .towers import TOWERS, TowerReader

_PROMPTS = (
    "Describe this picture.",
    "What is the main subject, and what is around it?",
    "Which colours and shapes can you see?",
    "Where might this have been taken, and how can you tell?",
)


def pictures_of(data: Data, count: int) -> list[Media]:
    """Up to `count`, evenly spread. One that has no prompt gets a general question."""
    chosen = media.spread(list(data.items), count)
    return [replace(each, text=each.text or usual) for each, usual in zip(chosen, cycle(_PROMPTS))]


class PictureReader(Protocol):
    """Runs every part but the language part, which it never compiles."""

    def prompt(self, picture: Media, calls: list[tuple[str, Feeds]] | None = None) -> Feeds:
        """The picture and its prompt in the model's chat template, up to where the answer begins.

        `calls` gains what each part that sees was given.
        """

    def of_text(self, ids: Ids) -> Feeds:
        """For these tokens alone."""


def reader_for(loaded: LoadedModel, device: str = "CPU", exact: bool = True) -> PictureReader:
    if loaded.folder is None or not media.has_processor(loaded.folder):
        raise WcompressError("Pictures need the model's preprocessor_config.json. Use a model folder that holds it.")
    kind = model_type_in(loaded.folder)
    return TowerReader(loaded, kind, device, exact) if kind in TOWERS else OptimumReader(loaded, device, exact)


def feeds_after(reader: PictureReader, before: Feeds, ids: Ids) -> Feeds:
    """For these further tokens, once the language part has run on `before`."""
    feeds = reader.of_text(ids)
    if "attention_mask" in feeds:
        feeds["attention_mask"] = np.concatenate([before["attention_mask"], feeds["attention_mask"]], 1)
    if "position_ids" in feeds:  # a picture's tokens may share positions, so these are not the tokens' count
        last = before["position_ids"][..., -1:]
        feeds["position_ids"] = last + np.arange(1, ids.shape[1] + 1, dtype=last.dtype)
    return feeds


def with_answer(reader: PictureReader, prompt: Feeds, answer: Ids) -> Feeds:
    """For one run over both. Its last logits, as many as the answer has tokens, predict those tokens."""
    if answer.shape[1] < 2:
        return prompt
    further = feeds_after(reader, prompt, answer[:, :-1])
    feeds = prompt | {name: further[name] for name in further.keys() & {"attention_mask"}}
    for name in BY_TOKEN.intersection(feeds) - {"attention_mask"}:
        feeds[name] = np.concatenate([prompt[name], further[name]], token_axis(name, prompt[name].ndim))
    return feeds


def answer_to(loaded: LoadedModel, reader: PictureReader, language: Runner, prompt: Feeds, most_tokens: int) -> Ids:
    """The likeliest token each time, as one row. It ends with the token that ends an answer, if that comes."""
    ends, ids, feeds = np.ravel(loaded.config.get("eos_token_id", [])), list[int](), prompt
    language.reset()
    while True:
        ids.append(int(language(feeds)[0][0, -1].argmax()))
        if ids[-1] in ends or len(ids) >= most_tokens:
            return np.array([ids], np.int64)
        if language.model.get_variables():
            feeds = feeds_after(reader, feeds, np.array([ids[-1:]]))
        else:
            feeds = with_answer(reader, prompt, np.array([[*ids, 0]]))
