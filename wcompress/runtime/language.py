"""Causal, encoder-decoder and vision-language models behind one interface: tokens in, next-token logits out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..data.media import Feeds
from ..data.tokens import Ids
from ..frameworks.openvino.target import LANGUAGE_PART
from .feeds import completed, shape_of, token_feeds, token_input
from .runner import Runner, inputs_of
from .sampling import Logits
from .stepwise import outputs_in_segments

_ENCODED = "encoder_hidden_states"
_PER_LAYER = "text_embeddings_per_layer"


@dataclass(frozen=True)
class Roles:
    """Which of a model's parts does what."""

    decoder: str
    encoder: str | None = None
    embedder: str | None = None
    layer_embedder: str | None = None  # gives each token an embedding for each block

    @property
    def embedders(self) -> dict[str, str]:
        """By the decoder's input that each fills."""
        found = {"inputs_embeds": self.embedder, "per_layer_inputs": self.layer_embedder}
        return {name: part for name, part in found.items() if part is not None}

    @property
    def parts(self) -> list[str]:
        return [part for part in (self.encoder, *self.embedders.values(), self.decoder) if part is not None]


def language_roles(parts: Mapping[str, ov.Model]) -> Roles | None:
    """None unless the model predicts the next token."""
    if {"encoder", "decoder"} <= parts.keys() and token_input(parts["decoder"]):
        return Roles("decoder", encoder="encoder")
    if {LANGUAGE_PART, "text_embeddings"} <= parts.keys():
        return Roles(
            LANGUAGE_PART, embedder="text_embeddings", layer_embedder=_PER_LAYER if _PER_LAYER in parts else None
        )
    (name, model), *others = parts.items()
    return Roles(name) if not others and _is_causal(model) else None


def _is_causal(model: ov.Model) -> bool:
    name, output = token_input(model), model.output(0)
    if name is None or "logits" not in output.get_names() or not output.partial_shape.rank.compatible(ov.Dimension(3)):
        return False
    if _ENCODED in inputs_of(model) or inputs_of(model)[name].partial_shape.is_static:
        return False
    if model.get_variables() or any(name.startswith("past_key_values") for name in inputs_of(model)):
        return True
    # With no cache to tell by: does a later token change an earlier position?
    first, second = outputs_in_segments(model, [token_feeds(model, np.array([[0, last]])) for last in (0, 1)])
    return bool(np.allclose(first[0][0, 0], second[0][0, 0], atol=1e-5))


def encoded_context(encoder_feeds: Feeds, states: NDArray[Any]) -> Feeds:
    """What the decoder gets of its encoder's input and output."""
    mask = encoder_feeds.get("attention_mask")
    mask = mask if mask is not None and mask.shape == states.shape[:2] else np.ones(states.shape[:2])
    return {_ENCODED: states, "encoder_attention_mask": mask}


class LanguageModel:
    def __init__(self, parts: Mapping[str, ov.Model], roles: Roles, device: str = "CPU", exact: bool = True) -> None:
        self._parts, self._roles, self._device, self._exact = parts, roles, device, exact
        self._runners: dict[str, Runner] = {}
        self._stateful = bool(parts[roles.decoder].get_variables())
        self._context: Feeds = {}
        self._history: Ids | None = None
        self._sources: Feeds = {}  # for the next step alone

    def _runner(self, part: str) -> Runner:
        if part not in self._runners:
            self._runners[part] = Runner(self._parts[part], self._device, self._exact)
        return self._runners[part]

    def start(self, encoder_feeds: Feeds | None = None) -> None:
        """Begin new sequences. An `encoded_context` may stand in for the encoder's inputs."""
        self._history, self._sources = None, {}
        if self._roles.decoder in self._runners:
            self._runners[self._roles.decoder].reset()
        if encoder_feeds is not None and _ENCODED in encoder_feeds:
            self._context = encoder_feeds
        elif self._roles.encoder is not None and encoder_feeds is not None:
            self._context = encoded_context(encoder_feeds, self._runner(self._roles.encoder)(encoder_feeds)[0].copy())

    def decoder_feeds(self, ids: Ids, past: int = 0) -> Feeds:
        decoder = self._parts[self._roles.decoder]
        known = {token_input(decoder) or "input_ids": ids, **self._context, **self._sources}
        for name, part in self._roles.embedders.items():
            known[name] = self._runner(part)(token_feeds(self._parts[part], ids))[0].copy()
        return completed(decoder, known, len(ids), ids.shape[1], past)

    def next_feeds(self, ids: Ids) -> Feeds:
        """The decoder's inputs for these further tokens, which count as read from then on."""
        past = 0 if self._history is None else self._history.shape[1]
        self._history = ids if self._history is None else np.concatenate([self._history, ids], 1)
        feeds = self.decoder_feeds(ids, past) if self._stateful else self.decoder_feeds(self._history)
        self._sources = {}
        return feeds

    def branch(self, sources: Sequence[int]) -> None:
        """From here on there is a sequence for each of these earlier ones."""
        assert self._history is not None
        self._history, self._sources = self._history[list(sources)], {"beam_idx": np.array(sources)}

    def step(self, ids: Ids) -> Logits:
        """The logits after each of these further tokens, valid until the next step."""
        return self._runner(self._roles.decoder)(self.next_feeds(ids))[0][:, -ids.shape[1] :]

    def cached_values(self) -> int:
        """That its state holds for each token."""
        states = (node for node in self._parts[self._roles.decoder].get_ops() if node.get_type_name() == "ReadValue")
        ports = [node.output(0) for node in states if node.get_output_partial_shape(0).rank.is_static]
        return sum(math.prod(shape_of(port, 1, 2)) - math.prod(shape_of(port, 1, 1)) for port in ports)

    def vocabulary_size(self) -> int:
        return shape_of(self._parts[self._roles.decoder].output(0), 1, 2)[-1]
