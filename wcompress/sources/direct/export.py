"""Writes a checkpoint's graphs and configs. The weights stay in the checkpoint's files."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...ir.files import ModelFiles
from ...ir.loader_files import modules_in
from ...ir.streamed import save_ir
from ...primitives.arrays import FLOAT_TYPES
from ...system.text import read_config
from ..checkpoint.tensors import Checkpoint, NotUnderstood
from .decoders.families import FAMILIES
from .decoders.text import TextModel
from .encoders.bert import BERTS, Bert
from .encoders.whisper import Whisper
from .fields import Fields
from .inert import OF_GENERATION
from .ledger import Ledger
from .model import FEATURES, Model
from .seeing.gemma3 import Gemma3
from .seeing.gemma4 import Gemma4
from .seeing.qwen import QWENS, Qwen

_GENERATION = "generation_config.json"
_PREPROCESSOR = "preprocessor_config.json"
_MODELS: dict[str, Callable[[Mapping[str, Any], str | None], Model]] = {
    **dict.fromkeys(BERTS, Bert),
    **dict.fromkeys(QWENS, Qwen),
    "gemma3": Gemma3,
    "gemma4": Gemma4,
    "whisper": Whisper,
}


def task_of(folder: Path, given: str | None) -> str | None:
    """None leaves it to the config's architecture, which an embedder keeps from the model that it was trained from."""
    if given not in (None, "auto"):
        return given
    return FEATURES if "Pooling" in modules_in(folder).values() else None


def model_of(config: Mapping[str, Any], task: str | None) -> Model:
    """Raises `NotUnderstood` if the config alone shows that the model must go to optimum."""
    kind = config.get("model_type")
    if not isinstance(kind, str) or not (kind in FAMILIES or kind in _MODELS):
        raise NotUnderstood(f"its type is {kind}" if kind else "its config names no model_type")
    _float_type(config)
    return _MODELS.get(kind, TextModel)(config, task)


def build(checkpoint: Checkpoint, folder: Path, task: str | None = None) -> tuple[ModelFiles, list[str]]:
    """And notes for the summary. If it raises `NotUnderstood`, nothing was written."""
    model, ledger = model_of(checkpoint.config, task), Ledger(checkpoint.tensors)
    graphs = model.graphs(ledger, _float_type(checkpoint.config) or ledger.float_type())
    ledger.close(model.architecture)
    files = {part: folder / f"openvino_{part}{'_' * bool(part)}model.xml" for part in sorted(graphs)}
    for part, graph in graphs.items():
        graph.model.set_friendly_name(model.architecture)
        save_ir(graph.model, files[part])
    _write(folder / "config.json", {**checkpoint.config, "architectures": [model.architecture]})
    if any(graph.model.get_variables() for graph in graphs.values()):
        _write(folder / _GENERATION, read_config(checkpoint.folder / _GENERATION) or _of_generation(checkpoint.config))
    if not (checkpoint.folder / _PREPROCESSOR).exists() and (settings := _of_preprocessor(checkpoint.folder)):
        _write(folder / _PREPROCESSOR, settings)
    return ModelFiles(files, folder, {part: graph.links for part, graph in graphs.items()}), ledger.notes


def _of_generation(config: Mapping[str, Any]) -> dict[str, Any]:
    fields = [*(config.get("text_config") or {}).items(), *config.items()]
    return {name: value for name, value in fields if name in OF_GENERATION and value is not None}


def _of_preprocessor(folder: Path) -> Mapping[str, Any] | None:
    """transformers 5 saves these settings among the processor's, and GenAI would take its own defaults."""
    processor = read_config(folder / "processor_config.json")
    return processor.get("image_processor") or processor.get("feature_extractor")


def _float_type(config: Mapping[str, Any]) -> str | None:
    fields = Fields(config)
    types = {name: fields.get(name) for name in ("dtype", "torch_dtype")}
    for name, value in types.items():
        if not isinstance(value, str | None):
            raise fields.wrong(name, "the name of a float type")
    return next((str(value) for value in types.values() if value in FLOAT_TYPES), None)


def _write(path: Path, fields: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8", newline="\n")
