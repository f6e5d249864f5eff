"""Opens a checkpoint's files as one float model."""

from dataclasses import replace
from pathlib import Path

from ...primitives.errors import WcompressError
from ...system.text import read_config
from .experts import transposed, unstacked
from .gguf.open import open_gguf
from .names import renamed
from .peft.files import CONFIG, read_settings
from .peft.merge import merged
from .quantized.open import dequantized
from .safetensors import tensors_of
from .tensors import Checkpoint


def open_checkpoint(path: Path, scratch: Path, adapter: Path | None = None, variant: str | None = None) -> Checkpoint:
    """`path` is a folder or a .gguf file. `scratch` is an empty folder, which must last as long as the checkpoint."""
    checkpoint = _open_folder(path, variant) if path.is_dir() else open_gguf(path, scratch)
    return merged(checkpoint, adapter, scratch / "adapted") if adapter else checkpoint


def base_model_of(adapter: Path) -> tuple[str, str | None]:
    """The id or path of the model that a PEFT folder was trained on, and its revision."""
    settings = read_settings(adapter)
    if not isinstance(name := settings.get("base_model_name_or_path"), str) or not name:
        raise WcompressError(
            f"The {CONFIG} of {adapter} names no base model. Give that model as the source, and this as `adapter`."
        )
    return name, str(revision) if (revision := settings.get("revision")) else None


def _open_folder(folder: Path, variant: str | None) -> Checkpoint:
    config = read_config(folder / "config.json")
    kind = config.get("model_type")
    checkpoint = dequantized(folder, config, unstacked(renamed(tensors_of(folder, variant), kind), kind))
    return replace(checkpoint, tensors=transposed(checkpoint.tensors)) if kind == "gpt_oss" else checkpoint
