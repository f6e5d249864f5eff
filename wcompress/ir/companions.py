"""The files beside a model that go with it into the output."""

from pathlib import Path

from .files import ModelFiles, is_tokenizer
from .loader_files import names_near, read_by_loaders

_VOICE_SETTINGS = ".onnx.json"  # Piper looks for the model's own name with .json added
TOKENIZER_IR = tuple(f"openvino_{kind}.{end}" for kind in ("tokenizer", "detokenizer") for end in ("xml", "bin"))


def companions(source: ModelFiles) -> dict[str, Path]:
    """What loaders read, and the parts of a pipeline that were not named: each by its name in the output."""
    if (folder := source.folder) is None:
        return {}
    near = names_near(folder)
    names = read_by_loaders(folder, near) | {name for name in near if _is_other_part(folder / name, source)}
    names |= near & {"openvino_config.json"}  # it describes weights that may stay as they are
    return {name: folder / name for name in sorted(names)} | _voice_settings(source)


def _is_other_part(file: Path, source: ModelFiles) -> bool:
    """A tokenizer's IR, or the IR of a part beside the one that the user named. Another form of that one is neither."""
    if not file.name.startswith("openvino_") or file.suffix not in (".xml", ".bin"):
        return False
    if is_tokenizer(file):
        return file.name in TOKENIZER_IR
    named = [part for part in source.parts.values() if part.name.startswith("openvino_")]
    is_replaced = any(part.parent == file.parent and file.stem.startswith(part.stem) for part in named)
    return bool(named) and not is_replaced and file.with_suffix(".xml").exists()


def _voice_settings(source: ModelFiles) -> dict[str, Path]:
    """An earlier output holds them under the name that they had beside the ONNX file."""
    model = next(iter(source.parts.values()))
    files = [file for file in model.parent.iterdir() if file.name.lower().endswith(_VOICE_SETTINGS) and file.is_file()]
    own = [file for file in files if file.name[: -len(_VOICE_SETTINGS)] == model.stem]
    is_renamed = model.name == "openvino_model.xml" and len(files) == 1
    return {file.name: file for file in (files if is_renamed else own)}
