"""The files in an adapter's folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....ir.loader_files import VOCABULARIES, is_template, read_by_loaders, tokenizer_files
from ....primitives.errors import WcompressError
from ....system.text import read_config

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
CONVERTED_MARK = "wcompress_converted_for"

_SAVED_WITH_A_TOKENIZER = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model")


def weights_file(adapter: Path) -> Path:
    """From a folder, or from its safetensors file."""
    file = adapter / WEIGHTS if adapter.is_dir() else adapter
    if not file.is_file():
        is_pickled = file.with_name("adapter_model.bin").is_file()
        cause = "and adapter_model.bin is a pickle, which could run code. " if is_pickled else ""
        raise WcompressError(
            f"There is no file {file}{', ' if cause else '. '}{cause}An adapter must be saved as safetensors."
        )
    return file


def check_unconverted(file: Path, metadata: Mapping[str, Any]) -> None:
    if CONVERTED_MARK in metadata:
        raise WcompressError(f"{file} has been converted already, for {metadata[CONVERTED_MARK]}. Give the original.")


def read_settings(adapter: Path) -> dict[str, Any]:
    file = adapter.with_name(CONFIG) if adapter.is_file() else adapter / CONFIG
    if not file.is_file():
        raise WcompressError(f"There is no file {file}. Give the folder that PEFT saved the adapter into.")
    return read_config(file)


def with_own_tokenizer(base: Path, adapter: Path, scratch: Path) -> Path:
    """A folder of the base model's settings, with the adapter's tokenizer and generation config in their place."""
    own = tokenizer_files(adapter) | read_by_loaders(adapter) & {"generation_config.json"}
    if own.isdisjoint(_SAVED_WITH_A_TOKENIZER):  # a vocab.txt that lies there alone is no tokenizer's
        own -= VOCABULARIES
    if not own:
        return base
    kept = read_by_loaders(base)
    if any(map(is_template, own)) or read_config(adapter / "tokenizer_config.json").get("chat_template"):
        kept = {name for name in kept if not is_template(name)}
    if own & VOCABULARIES:  # a tokenizer's files belong together
        kept -= tokenizer_files(base)
    for name in kept | own:
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile((adapter if name in own else base) / name, scratch / name)
    return scratch
