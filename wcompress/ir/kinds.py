"""What a model is for, as its graphs' inputs and outputs and its config show."""

import re
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

import openvino as ov
from numpy.typing import NDArray

from ..algorithms.comparison import Classes
from ..system.text import read_config

TOKEN_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
_AUDIO_INPUTS = {"input_features", "input_values"}
_EMBEDDING_OUTPUTS = {"last_hidden_state", "token_embeddings", "sentence_embedding"}
_CLASSES = re.compile("prob|predict|class|score", re.IGNORECASE)
_FEATURES = re.compile("embed|feat|pool|hidden", re.IGNORECASE)


class Kind(StrEnum):
    CHAT = "chat"  # it continues a text, with or without a chat template
    SPEECH = "speech"  # it transcribes, with a decoder or by CTC
    EMBEDDER = "embedder"
    RERANKER = "reranker"  # it gives a pair of texts one score
    VISION_LANGUAGE = "vision-language"
    IMAGE = "image"  # it takes a picture and nothing else
    OTHER = "other"


def kind_of(parts: Mapping[str, ov.Model], folder: Path | None = None) -> Kind:
    """`parts` are named as `ModelFiles` names them. No graph is run, and no weight is read."""
    if {"language", "text_embeddings"} <= parts.keys():
        return Kind.VISION_LANGUAGE
    if {"encoder", "decoder"} <= parts.keys():
        return Kind.SPEECH if input_names(parts["encoder"]) & _AUDIO_INPUTS else Kind.OTHER
    if len(parts) != 1:
        return Kind.OTHER
    (model,) = parts.values()
    inputs, architecture = input_names(model), architecture_in(folder)
    if inputs & _AUDIO_INPUTS:
        return Kind.SPEECH if architecture.endswith("ForCTC") else Kind.OTHER
    if "input_ids" in inputs:
        return _kind_on_text(model, architecture)
    takes_a_picture = "pixel_values" in inputs or (len(model.inputs) == 1 and _is_a_picture(model.input(0)))
    return Kind.IMAGE if takes_a_picture else Kind.OTHER


def gives_logits(model: ov.Model) -> bool:
    return any("logits" in name for name in model.output(0).get_names())


def is_judged_by_kl(model: ov.Model, output: NDArray[Any], in_kl: bool) -> bool:
    """One row of logits an item is so only if it must be `in_kl`, since a few give a very noisy KL divergence."""
    return gives_logits(model) and (output.ndim > 2 or in_kl)


def classes_in(model: ov.Model, port: ov.Output) -> Classes:
    names, shape = " ".join([*port.get_names(), port.get_node().get_friendly_name()]), port.partial_shape
    if "logits" in names:
        return Classes.YES
    sees = "pixel_values" in input_names(model) or (len(model.inputs) == 1 and _is_a_picture(model.input(0)))
    if not (sees and shape.rank.is_static and len(shape) == 2) or _FEATURES.search(names):
        return Classes.NO
    is_softmax = port.get_node().input_value(0).get_node().get_type_name() in ("Softmax", "LogSoftmax")
    return Classes.YES if is_softmax or _CLASSES.search(names) else Classes.PERHAPS


def architecture_in(folder: Path | None) -> str:
    """The class that its config.json names, or nothing."""
    names = read_config(folder / "config.json").get("architectures") if folder else None
    return str(names[0]) if isinstance(names, list) and names else ""


def input_names(model: ov.Model) -> set[str]:
    return {name for port in model.inputs for name in port.get_names()}


def output_names(model: ov.Model) -> set[str]:
    return {name for port in model.outputs for name in port.get_names()}


def _kind_on_text(model: ov.Model, architecture: str) -> Kind:
    takes_only_tokens = all(port.get_names() & TOKEN_INPUTS for port in model.inputs)
    if "logits" not in output_names(model):
        return Kind.EMBEDDER if takes_only_tokens and output_names(model) & _EMBEDDING_OUTPUTS else Kind.OTHER
    shape = model.output("logits").partial_shape
    if shape.rank.is_static and len(shape) == 2:
        return Kind.RERANKER if takes_only_tokens and shape[1] == ov.Dimension(1) else Kind.OTHER
    inputs = input_names(model)
    has_a_cache = model.get_variables() or any(name.startswith("past_key_values") for name in inputs)
    is_causal = has_a_cache or architecture.endswith(("ForCausalLM", "LMHeadModel"))
    return Kind.CHAT if is_causal and "encoder_hidden_states" not in inputs else Kind.OTHER


def _is_a_picture(port: ov.Output) -> bool:
    shape = port.partial_shape
    return bool(shape.rank.is_static and len(shape) == 4 and ov.Dimension(3) in (shape[1], shape[3]))
