"""The Python that loads and runs this very model, in OpenVINO GenAI if that can."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

import openvino as ov

from ...data.media import has_processor
from ...ir.files import ModelFiles
from ...ir.genai import VISION_LANGUAGE_TYPES, embedding_settings, model_type_in, most_tokens_in, why_not_genai
from ...ir.kinds import TOKEN_INPUTS, Kind, architecture_in, input_names, kind_of, output_names
from ...ir.pooling import Pooling, pooling_in
from ...primitives.errors import WcompressError
from ...system.text import read_config

_QUESTION, _OPENING = "What is the capital of France?", "The capital of France is"
_QUERY, _PASSAGES = "What do cats eat?", ("Cats eat fish and mice.", "Taxes are due in April.")
_WEIGHTED = "mask * mask.cumsum(1)"
_POOLED = {
    "cls": "states[:, 0]",
    "max": "np.where(mask, states, -np.inf).max(1)",
    "mean": "(states * mask).sum(1) / mask.sum(1)",
    "mean_sqrt_len_tokens": "(states * mask).sum(1) / np.sqrt(mask.sum(1))",
    "weightedmean": f"(states * {_WEIGHTED}).sum(1) / ({_WEIGHTED}).sum(1)",
    "lasttoken": "states[np.arange(len(texts)), mask.sum((1, 2)) - 1]",
}
_ACTIVATED = {"Identity": "{}", "Tanh": "np.tanh({})"}
_TRIED_WITH = {
    Kind.CHAT: f'"{_QUESTION}"',
    Kind.VISION_LANGUAGE: "picture.jpg",
    Kind.SPEECH: "speech.wav",
    Kind.EMBEDDER: f'"{_QUERY}" "{_PASSAGES[0]}"',
    Kind.RERANKER: f'"{_QUERY}" "{_PASSAGES[0]}" "{_PASSAGES[1]}"',
}

Parts = Mapping[str, ov.Model]
_Snippet = tuple[str, dict[str, str]]  # a file of snippets/, and what to fill in


@dataclass(frozen=True)
class Loading:
    kind: Kind
    code: str  # to be run in the model's folder
    command: str | None = None  # that tries the model
    remarks: tuple[str, ...] = ()


def loading_of(parts: Parts, files: ModelFiles, device: str) -> Loading:
    assert files.folder is not None
    folder, kind = files.folder, Kind.OTHER
    plain = "openvino", {"files": _literal([file.relative_to(folder).as_posix() for file in files.parts.values()])}
    with suppress(WcompressError):  # a config that cannot be read does not cost the user a finished model
        kind, config = kind_of(parts, folder), read_config(folder / "config.json")
        common = {"device": device, "tokens": "50", "trust": ", trust_remote_code=True" * ("auto_map" in config)}
        cause, remarks = (
            _why_not_genai(kind, parts, folder),
            _on_pooling(parts, folder) if kind == Kind.EMBEDDER else (),
        )
        if cause is None:
            code = _filled(_in_genai(kind, folder), common)
            return Loading(kind, code, f"wcompress run . {_TRIED_WITH[kind]}", remarks)
        refusal = [f"OpenVINO GenAI cannot run this model, since {cause}."] * (kind in _TRIED_WITH)
        return Loading(kind, _filled(_otherwise(kind, parts, folder) or plain, common), None, (*refusal, *remarks))
    return Loading(kind, _filled(plain, {"device": device}))


def _why_not_genai(kind: Kind, parts: Parts, folder: Path) -> str | None:
    if kind == Kind.VISION_LANGUAGE and (name := model_type_in(folder)) not in VISION_LANGUAGE_TYPES:
        return f"its version 2026.4 does not know the architecture {name}"
    return why_not_genai(kind, parts, folder)


def _in_genai(kind: Kind, folder: Path) -> _Snippet:
    name = f"genai_{kind.name.lower()}"
    if kind == Kind.EMBEDDER:
        settings = embedding_settings(pooling_in(folder), folder)
        spelled = {key: _literal(value) for key, value in settings.items()}
        spelled["pooling_type"] = f"TextEmbeddingPipeline.PoolingType.{settings['pooling_type']}"
        return name, {"settings": "\n".join(f"    {key}={value}," for key, value in spelled.items())}
    chats = any(folder.glob("chat_template.*")) or "chat_template" in read_config(folder / "tokenizer_config.json")
    return name, {"prompt": _literal(_QUESTION if chats else _OPENING)}


def _otherwise(kind: Kind, parts: Parts, folder: Path) -> _Snippet | None:
    model, architecture = next(iter(parts.values())), architecture_in(folder)
    if (folder / "model_index.json").is_file():
        name = str(read_config(folder / "model_index.json").get("_class_name"))
        draws = not any(word in name for word in ("Img2Img", "Inpaint", "Fill", "LTX", "Video"))
        return ("optimum_diffusion", {}) if draws else None
    if kind == Kind.IMAGE and has_processor(folder) and "pixel_values" in input_names(model):
        has_classes = "logits" in output_names(model) and len(model.outputs) == 1
        return "openvino_image", {"shown": '"class", outputs["logits"][0].argmax()' if has_classes else "outputs[0]"}
    if not any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json")):
        return None
    if kind == Kind.VISION_LANGUAGE:
        return "optimum_vision_language", {}
    if kind == Kind.SPEECH:
        return ("openvino_ctc", {}) if architecture.endswith("ForCTC") and has_processor(folder) else None
    if kind == Kind.EMBEDDER:
        pooling = pooling_in(folder)
        is_whole = _pools_itself(model) or not _needing_torch(pooling, folder)
        return ("openvino_embedder", _pooling_by_hand(pooling, model, folder)) if is_whole else None
    if kind == Kind.CHAT or ({"encoder", "decoder"} <= parts.keys() and "input_ids" in input_names(parts["encoder"])):
        has_a_cache = any(
            each.get_variables() or "past_key_values" in str(input_names(each)) for each in parts.values()
        )
        return "optimum_text", {
            "model_class": "OVModelForCausalLM" if kind == Kind.CHAT else "OVModelForSeq2SeqLM",
            "cache": "" if has_a_cache else ", use_cache=False",
            "prompt": _literal(_OPENING if kind == Kind.CHAT else "Translate English to German: Good morning."),
        }
    if len(parts) == 1 and all(p.get_names() & TOKEN_INPUTS and len(p.partial_shape) == 2 for p in model.inputs):
        texts = (_QUERY, _PASSAGES[0]) if kind == Kind.RERANKER else _PASSAGES[:1]
        return "openvino_text", {"texts": ", ".join(map(_literal, texts))}
    return None


def _pooling_by_hand(pooling: Pooling, model: ov.Model, folder: Path) -> dict[str, str]:
    pooled = [_POOLED[mode] for mode in pooling.modes]
    lines = ["states = outputs[0]", f"vectors = {f'np.hstack([{_listed(pooled)}])' if pooled[1:] else pooled[0]}"]
    lines += [line for name in pooling.left_out for line in _dense_layer(folder, name) or ()]
    lines += ["vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)"] * pooling.normalize
    limit = pooling.max_tokens or most_tokens_in(folder)
    return {
        "imports": "from safetensors.numpy import load_file\n" * bool(pooling.left_out),
        "query": _literal(pooling.prompts.get("query", "") + _QUERY),
        "passages": _listed([_literal(pooling.passage_prompt + text) for text in _PASSAGES]),
        "limit": f", max_length={limit}" if limit else "",
        "pooling": 'vectors = outputs["sentence_embedding"]' if _pools_itself(model) else "\n".join(lines),
    }


def _dense_layer(folder: Path, name: str) -> list[str] | None:
    """The lines that apply it. None for a module of another kind, or one whose weights only Torch reads."""
    config, weights = read_config(folder / name / "config.json"), f"{name}/model.safetensors"
    activation = _ACTIVATED.get(str(config.get("activation_function")).rpartition(".")[2])
    if activation is None or config.get("use_residual") or not (folder / weights).is_file():
        return None
    product = 'vectors @ layer["linear.weight"].T + layer.get("linear.bias", 0)'
    return [f"layer = load_file({_literal(weights)})", f"vectors = {activation.format(product)}"]


def _needing_torch(pooling: Pooling, folder: Path) -> list[str]:
    return [name for name in pooling.left_out if _dense_layer(folder, name) is None]


def _on_pooling(parts: Parts, folder: Path) -> tuple[str, ...]:
    pooling = pooling_in(folder)
    if any(map(_pools_itself, parts.values())):
        return ()
    if names := " and ".join(_needing_torch(pooling, folder)):
        return (f'For vectors, load it in sentence-transformers with backend="openvino", which applies {names}.',)
    guess = f"The model's files do not say how it pools, so the code assumes {pooling.modes[0]} pooling."
    return () if pooling.is_stated else (guess,)


def _pools_itself(model: ov.Model) -> bool:
    return "sentence_embedding" in output_names(model)


def _listed(items: list[str]) -> str:
    return ", ".join(items)


def _literal(value: object) -> str:
    """As Python spells it, whatever a config holds."""
    is_plain = isinstance(value, str | list) and str(value).isascii()
    return json.dumps(value) if is_plain else ascii(value)


def _filled(snippet: _Snippet, common: Mapping[str, str]) -> str:
    name, values = snippet
    text = (Path(__file__).parent / "snippets" / f"{name}.txt").read_text(encoding="utf-8")
    return Template(text).substitute(common, **values).rstrip()
