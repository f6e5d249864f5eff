"""Shows a picture to a model whose parts are known here, as GenAI does and with no Torch."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..data import media
from ..data.inputs import DEEPSTACK, SEEN
from ..data.media import Feeds, Media
from ..data.tokens import Ids
from ..primitives.errors import WcompressError
from .feeds import completed, shape_of
from .language import LanguageModel, language_roles
from .model import LoadedModel
from .runner import Runner

_Run = Callable[[str, Feeds], list[NDArray[Any]]]  # a part, by its name
_QWEN_ROTARY_BASE = 1e4


class _Seen(NamedTuple):
    embeddings: NDArray[Any]  # one row for each of the picture's tokens
    grid: tuple[int, int] | None = None  # their rows and columns, if their positions say so
    deepstack: NDArray[Any] | None = None


class _Tower(NamedTuple):
    processor: str  # transformers' class, which cuts a picture to size
    see: Callable[[_Run, Feeds, Mapping[str, Any]], _Seen]
    marker: str  # the config's token that the chat template writes for a picture
    spelling: str  # what takes its place, where `{}` stands for the picture's own tokens
    tokens: Mapping[str, int]  # the config's fields, with the picture's own first, and their usual values


def _in_one_part(run: _Run, pixels: Feeds, vision: Mapping[str, Any]) -> _Seen:
    tokens = run("vision_embeddings", pixels)[0]
    return _Seen(tokens.reshape(-1, tokens.shape[-1]))


def _as_qwen(run: _Run, pixels: Feeds, vision: Mapping[str, Any]) -> _Seen:
    (_, height, width), merged = pixels["image_grid_thw"][0], vision.get("spatial_merge_size", 2)
    # The patches that become one token lie together.
    grid = np.indices((height, width)).reshape(2, height // merged, merged, width // merged, merged)
    places = grid.transpose(1, 3, 2, 4, 0).reshape(-1, 2)
    states = run("vision_embeddings", {"hidden_states": pixels["pixel_values"]})[0]
    corners, shares = _bilinear(places, (height, width), math.isqrt(vision.get("num_position_embeddings", 2304)))
    states = states + np.einsum("cp,cpw->pw", shares, run("vision_embeddings_pos", {"input": corners})[0])
    quarter = states.shape[1] // vision.get("num_heads", 16) // 4
    angles = places[..., None] * _QWEN_ROTARY_BASE ** -(np.arange(quarter) / quarter)
    feeds = {"hidden_states": states, "attention_mask": np.zeros((1, len(places), len(places)), np.float32)}
    tokens, *deepstack = run("vision_embeddings_merger", feeds | {"rotary_pos_emb": angles.reshape(len(places), -1)})
    return _Seen(tokens, (height // merged, width // merged), *deepstack)


def _bilinear(places: NDArray[Any], sizes: tuple[int, int], side: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The four nearest points of a square grid that is laid over the picture, and their shares, as [4, places]."""
    exact = places * (side - 1) / np.maximum(np.subtract(sizes, 1), 1)
    points = np.floor(exact) + np.array([[[0, 0]], [[0, 1]], [[1, 0]], [[1, 1]]])
    return np.minimum(points, side - 1) @ [side, 1], np.prod(1 - np.abs(points - exact), -1)


def _qwen(token: int) -> _Tower:
    return _Tower("Qwen2VLImageProcessor", _as_qwen, "image_token_id", "{}", {"image_token_id": token})


TOWERS = {
    "qwen3_vl": _qwen(151655),
    "qwen3_5": _qwen(248056),
    "qwen3_5_moe": _qwen(248056),
    "gemma3": _Tower(
        "Gemma3ImageProcessor",
        _in_one_part,
        "boi_token_index",
        "\n\n{boi_token_index}{}{eoi_token_index}\n\n",
        {"image_token_index": 262144, "boi_token_index": 255999, "eoi_token_index": 256000},
    ),
    "gemma4": _Tower(
        "Gemma4ImageProcessor",
        _in_one_part,
        "image_token_id",
        "{boi_token_id}{}{eoi_token_id}",
        {"image_token_id": 258880, "boi_token_id": 255999, "eoi_token_id": 258882},
    ),
}


class TowerReader:
    def __init__(self, loaded: LoadedModel, model_type: str, device: str, exact: bool) -> None:
        roles = language_roles(loaded.parts)
        assert loaded.folder is not None
        assert roles is not None
        if loaded.tokenizer is None or not loaded.tokenizer.has_chat_template:
            raise WcompressError("Pictures need the model's tokenizer and its chat template. Put them in its folder.")
        self._loaded, self._tokenizer, self._tower = loaded, loaded.tokenizer, TOWERS[model_type]
        self._pixels_of = media.named_image_processor(self._tower.processor, loaded.folder)
        self._text, self._language = LanguageModel(loaded.parts, roles, device, exact), loaded.parts[roles.decoder]
        self._settings, self._runners = (device, exact), dict[str, Runner]()
        self._ids = {name: loaded.config.get(name, usual) for name, usual in self._tower.tokens.items()}

    def prompt(self, picture: Media, calls: list[tuple[str, Feeds]] | None = None) -> Feeds:
        def run(part: str, known: Feeds) -> list[NDArray[Any]]:
            if part not in self._runners:
                self._runners[part] = Runner(self._loaded.parts[part], *self._settings)
            feeds = completed(self._loaded.parts[part], known, 1, 1)
            if calls is not None:
                calls.append((part, feeds))
            return [output.copy() for output in self._runners[part](feeds)]

        pixels = self._pixels_of(media.read_image(picture.path))
        seen = self._tower.see(run, pixels, self._loaded.config.get("vision_config", {}))
        ids = self._ids_of(picture.text or "", len(seen.embeddings))
        is_seen = ids == next(iter(self._ids.values()))
        if is_seen.sum() != len(seen.embeddings):
            raise WcompressError(f"The model's chat template leaves no one place for {picture.path.name}. Give text.")
        feeds = self.of_text(ids)
        feeds["inputs_embeds"][is_seen] = seen.embeddings
        known = feeds | {"token_type_ids": is_seen, SEEN: is_seen}
        if seen.deepstack is not None:
            known[DEEPSTACK] = seen.deepstack
        if seen.grid:
            rows = shape_of(self._language.input("position_ids"), 3, 1)[0]
            known["position_ids"] = _positions(is_seen[0], seen.grid)[-rows:, None]
        return completed(self._language, known, *ids.shape)

    def of_text(self, ids: Ids) -> Feeds:
        return self._text.decoder_feeds(ids)

    def _ids_of(self, question: str, count: int) -> Ids:
        texts = {name: self._tokenizer.spelling(token) for name, token in self._ids.items()}
        spelled = self._tower.spelling.format(next(iter(texts.values())) * count, **texts)
        chat: Any = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
        text = self._tokenizer.render(chat, prompts=True).replace(texts[self._tower.marker], spelled, 1)
        ids, (opening, _) = self._tokenizer.encode(text), self._tokenizer.frame
        return np.array([ids if ids[: len(opening)] == opening else opening + ids], np.int64)


def _positions(is_seen: NDArray[np.bool_], grid: tuple[int, int]) -> NDArray[Any]:
    """Each token's place in the text, and then its time, row and column. A picture spans as much as its longer side."""
    start, count = int(is_seen.argmax()), math.prod(grid)
    positions = np.tile(np.arange(len(is_seen)), (4, 1))
    positions[1:, start : start + count] = start + np.indices((1, *grid)).reshape(3, -1)
    positions[1:, start + count :] -= count - max(grid)
    return positions
