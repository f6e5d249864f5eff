"""Opens a GGUF file as the checkpoint that it was converted from."""

from pathlib import Path

import msgspec

from ..tensors import Checkpoint, rounding_notes
from .config import config_of
from .families import family_of, fields_of
from .fields import Fields
from .header import read_gguf
from .layouts.open import LAYOUTS, restored
from .names import tensors_of
from .tokenizer import tokenizer_of


def open_gguf(path: Path, folder: Path) -> Checkpoint:
    """Its configs and its tokenizer are written into `folder`."""
    file = read_gguf(path)
    name, fields = fields_of(file, LAYOUTS)
    notes, strips = list[str](), False
    if name in LAYOUTS:
        config, tensors, notes = restored(name, fields)
    else:
        family = family_of(name, fields)
        config, strips = config_of(family, fields), family.strips_after_special_tokens
        tensors = tensors_of(file, family, config)
    tokenizer = tokenizer_of(Fields(file, "tokenizer"), strips, config["max_position_embeddings"], config["vocab_size"])
    config |= tokenizer.token_ids
    generation = {name: value for name, value in tokenizer.token_ids.items() if value is not None}
    for name, content in {"config.json": config, "generation_config.json": generation, **tokenizer.files}.items():
        text = msgspec.json.encode(content)
        (folder / name).write_bytes(text if name == "tokenizer.json" else msgspec.json.format(text))
    note = f"The config{' and the tokenizer' if tokenizer.files else ''} came from the GGUF file's own fields."
    return Checkpoint(config, tensors, folder, (*rounding_notes(tensors), note, *notes))
