"""Writes a checkpoint's graph and configs. The weights stay in the checkpoint's files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...ir.files import ModelFiles
from ...ir.streamed import save_ir
from ...system.text import read_config
from ..checkpoint.tensors import Checkpoint, NotUnderstood
from .accounting import accounted
from .decoder import EMBEDDING, Decoder
from .graph import graph_of
from .inert import OF_GENERATION
from .layers import Layers

_GENERATION = "generation_config.json"


def build(checkpoint: Checkpoint, folder: Path) -> ModelFiles:
    """If it raises `NotUnderstood`, nothing was written."""
    if (checkpoint.folder / "modules.json").exists():
        raise NotUnderstood("it is a sentence-transformers model")
    decoder = Decoder(checkpoint.config)
    tensors = accounted(decoder, checkpoint.tensors)
    float_type = decoder.float_type or tensors[EMBEDDING].dtype.name
    layers = Layers(tensors, float_type, decoder.activation, decoder.epsilon, offset_gains=decoder.family.offset_gains)
    model = graph_of(decoder, layers)
    xml = folder / "openvino_model.xml"
    in_config = {name: value for name, value in checkpoint.config.items() if name in OF_GENERATION}
    generation = read_config(checkpoint.folder / _GENERATION) or {k: v for k, v in in_config.items() if v is not None}
    save_ir(model, xml)
    _write(folder / "config.json", {**checkpoint.config, "architectures": [decoder.family.architecture]})
    _write(folder / _GENERATION, generation)
    return ModelFiles({"": xml}, folder, {"": list(layers.links.values())})


def _write(path: Path, fields: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8", newline="\n")
