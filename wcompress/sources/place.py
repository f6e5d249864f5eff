"""Where a model's files are, here or on Hugging Face, what kind they are, and which of them are needed."""

import fnmatch
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal

from ..ir.companions import is_vocabulary, parts_of_a_pipeline, wanted_among
from ..ir.files import MODEL_SUFFIXES, ModelFiles, folder_files, is_tokenizer
from ..ir.ownership import CARD
from ..primitives.errors import WcompressError, WcompressWarning
from ..system.text import read_config

if TYPE_CHECKING:
    from .hub import Repository

Kind = Literal["exported", "checkpoint", "gguf", "adapter"]

ADAPTER_CONFIG = "adapter_config.json"
_ON_THE_HUB = re.compile(r"(?P<id>\w[\w.-]*(/[\w.-]+)?)(/(?P<file>.+\.gguf))?", re.IGNORECASE)
_CHECKPOINT_MARKS = ("config.json", "model_index.json")
_CONFIGS = ("config.json", "tokenizer_config.json", "preprocessor_config.json")
_DESCRIPTIONS = (*_CHECKPOINT_MARKS, "modules.json", ADAPTER_CONFIG, "quantize_config.json", "quant_config.json")
_SAFETENSORS = ("model.safetensors", "diffusion_pytorch_model.safetensors")
_WEIGHTS = (*_SAFETENSORS, "pytorch_model.bin", "diffusion_pytorch_model.bin")  # in the order that loaders try
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_OF_OTHER_LIBRARIES = (".safetensors", ".bin", ".pt", ".pth")  # optimum exports some that have no config.json
_INDEX = ".index.json"
_IR = re.compile(r"([^/]+/)?openvino_[^/]*\.(xml|bin)")
_PIECE = re.compile(r"-(?P<number>\d{5})-of-\d{5}(?=\.gguf$)", re.IGNORECASE)


@dataclass(frozen=True)
class Place:
    label: str  # as the user knows it
    path: Path  # a folder or a file, which on the Hub holds only what has been fetched
    kind: Kind
    names: frozenset[str] = frozenset()  # of the files in the folder, which on the Hub includes those below it
    repository: "Repository | None" = None
    prefix: str = ""  # the folder's own name in the repository, with a slash

    @property
    def hub_id(self) -> str | None:
        """If that alone names these files, and the Hub can be asked about them."""
        repository = self.repository
        is_plain = repository and not (self.prefix or repository.revision or repository.unreached)
        return repository.id if repository and is_plain else None

    @property
    def has_safetensors(self) -> bool:
        return any(name.endswith(".safetensors") or name.endswith(f".safetensors{_INDEX}") for name in self.names)

    def fetch_settings(self, code: bool = False) -> None:
        """The configs, tokenizers and templates."""
        if self.repository is None or self.kind == "gguf":
            return
        self._fetch(wanted_among(self.names, self.path) | {name for name in self.names if code and name[-3:] == ".py"})
        has_words = any(is_vocabulary(PurePosixPath(name)) for name in self.names)
        is_of_text = "vocab_size" in read_config(self.path / "config.json")
        if self.repository.unreached and is_of_text and not has_words:
            message = f"The cache has no tokenizer for {self.label}. Run again with a connection to fetch it."
            warnings.warn(message, WcompressWarning, stacklevel=2)

    def fetch_weights(self) -> None:
        """Of several forms of them, only the one that is read."""
        if self.repository is not None:
            if not (names := [self.prefix + name for name in self._weights()]):
                raise self.repository.lacks(f"the weights{f' in {self.prefix}' if self.prefix else ''}")
            self.repository.fetch_weights(names)

    def fetch_card(self) -> Path | None:
        """The model's README.md, or that of the repository which it lies in. A model does without one."""
        folder = self.path if self.kind != "gguf" and self.path.is_dir() else None
        if self.repository is None:
            folder = folder or _folder_of(self.path)
            return (
                next((file for file in sorted(folder.iterdir()) if file.name.lower() == CARD.lower()), None)
                if folder
                else None
            )
        for name in filter(self.repository.names.__contains__, (self.prefix + CARD, CARD)):
            with suppress(WcompressError):
                self.repository.fetch_settings([name])
                return self.repository.folder / name
        return None

    def fetch_all(self) -> dict[str, Path]:
        """Each file that the model needs, by its name."""
        self.fetch_settings()
        self.fetch_weights()
        if self.kind == "gguf":
            return {name: self.path.with_name(name) for name in self._weights()}
        indexes = (name for name in self.names if name.endswith(_INDEX) and (self.path / name).is_file())
        described = self.names.intersection(_DESCRIPTIONS)
        names = {*described, *wanted_among(self.names, self.path), *indexes, *self._weights()}
        return {name: self.path / name for name in sorted(names)}

    def _fetch(self, names: Collection[str]) -> None:
        assert self.repository is not None
        self.repository.fetch_settings([self.prefix + name for name in names])

    def _weights(self) -> Iterator[str]:
        if self.kind == "gguf":
            yield from _pieces_of(self.path.name, self.names)
        elif self.kind == "exported":
            is_pipeline = "model_index.json" in self.names
            yield from (name for name in filter(_IR.fullmatch, self.names) if is_pipeline or "/" not in name)
        elif self.kind == "adapter":
            yield from [name for name in _ADAPTER_WEIGHTS if name in self.names][:1]
        else:
            for part in [f"{name}/" for name in parts_of_a_pipeline(self.path)] or [""]:
                yield from self._shards(part)

    def _shards(self, part: str) -> list[str]:
        for name in (part + name for name in _WEIGHTS):
            if name in self.names:
                return [name]
            if name + _INDEX in self.names:
                self._fetch([name + _INDEX])
                shards = read_config(self.path / (name + _INDEX)).get("weight_map")
                return sorted({f"{part}{shard}" for shard in shards.values()}) if isinstance(shards, dict) else []
        named_by_settings = fnmatch.filter(self.names, f"{part}gptq_model-*.safetensors")  # as early AutoGPTQ did
        return named_by_settings if len(named_by_settings) == 1 else []


def locate(location: str, revision: str | None = None, subfolder: str | None = None) -> Place:
    """From the Hub, it fetches only the files that describe the model, which a GGUF file does itself."""
    if (path := Path(location).expanduser()).exists():
        return _here(location, path)
    found = _ON_THE_HUB.fullmatch(location)
    if not found or path.suffix.lower() in MODEL_SUFFIXES or (_is_gguf(location) and path.parent.is_dir()):
        raise WcompressError(f"There is no file or folder {location}.")
    return on_the_hub(found["id"], revision, subfolder, found["file"])


def on_the_hub(model_id: str, revision: str | None, subfolder: str | None = None, file: str | None = None) -> Place:
    from .hub import Repository  # its library takes a quarter of a second to import

    repository, prefix = Repository.open(model_id, revision), f"{subfolder}/" if subfolder else ""
    names = frozenset(name.removeprefix(prefix) for name in repository.names if name.startswith(prefix))
    label = f"{model_id}/{prefix}".rstrip("/")
    if not names:
        raise repository.lacks(f"the folder {subfolder}" if subfolder else "any file")
    kind = "gguf" if file else _kind_of(names) or ("exported" if any(map(_IR.fullmatch, names)) else None)
    if kind is None and not any(name.endswith(_OF_OTHER_LIBRARIES) and "/" not in name for name in names):
        raise _no_model(repository, label, names)
    if kind == "gguf":
        name = PurePosixPath(prefix + _one_gguf(label, names, file))
        prefix = str(name).removesuffix(name.name)
        beside = frozenset(each.removeprefix(prefix) for each in repository.names if each.startswith(prefix))
        repository.fetch_weights([prefix + each for each in _pieces_of(name.name, beside)])
        return Place(f"{model_id}/{name}", repository.folder / name, kind, beside, repository, prefix)
    described = [name for name in _DESCRIPTIONS if name in names] or [min(names, key=_may_be_large)]
    repository.fetch_settings([prefix + name for name in described])
    place = Place(label, repository.folder / prefix, kind or "checkpoint", names, repository, prefix)
    is_pipeline = "model_index.json" in names
    in_reach = [name for name in names if is_pipeline or "/" not in name]
    if any(map(_is_graph, in_reach)) and not _has_weights(PurePosixPath(name).name for name in in_reach):
        return replace(place, kind="exported")
    return place


def exported_files(path: Path) -> ModelFiles | None:
    if path.is_file():
        return ModelFiles({"": path}, _folder_of(path))
    if (found := folder_files(path)).parts:
        return found
    files = sorted(f for f in path.iterdir() if f.suffix.lower() in MODEL_SUFFIXES and not is_tokenizer(f))
    if not files or any(path.glob("*.safetensors")) or any(path.glob("pytorch_model*.bin")):
        return None
    if len(files) > 1:
        raise WcompressError(f"{path} holds several models ({', '.join(f.name for f in files)}). Name one of them.")
    return exported_files(files[0])


def _here(label: str, path: Path) -> Place:
    if path.is_file():
        return Place(label, path, "gguf" if _is_gguf(path.name) else "exported")
    names = frozenset(entry.name for entry in path.iterdir())
    kind = "exported" if exported_files(path) else _kind_of(names)
    if kind is None:
        raise WcompressError(f"{label} holds no model: no .xml, .onnx, .tflite or .gguf file, and no config.json.")
    if kind == "gguf":
        name = _one_gguf(label, names, None)
        return Place(str(Path(label, name)), path / name, kind)
    return Place(label, path, kind, names)


def _kind_of(names: Collection[str]) -> Kind | None:
    """A repository of adapters or of GGUF files often has a copy of the model's config too."""
    if not _has_weights(names) and "model_index.json" not in names:
        if ADAPTER_CONFIG in names:
            return "adapter"
        if any(map(_is_gguf, names)):
            return "gguf"
    return "checkpoint" if any(mark in names for mark in _CHECKPOINT_MARKS) else None


def _has_weights(names: Iterable[str]) -> bool:
    return any(name.removesuffix(_INDEX) in _WEIGHTS for name in names)


def _is_graph(name: str) -> bool:
    return bool(_IR.fullmatch(name)) and not is_tokenizer(Path(name))


def _is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def _may_be_large(name: str) -> tuple[bool, str]:
    return not name.endswith((".json", ".md", ".xml")), name


def _pieces_of(gguf: str, names: Collection[str]) -> list[str]:
    return [name for name in names if _PIECE.sub("", name) == _PIECE.sub("", gguf)]


def _one_gguf(label: str, names: Collection[str], wanted: str | None) -> str:
    """A model in several pieces goes by its first. A vision tower's file is no model."""
    if wanted in names:
        return str(wanted)
    whole = [name for name in filter(_is_gguf, names) if not (piece := _PIECE.search(name)) or int(piece[1]) == 1]
    models = sorted(name for name in whole if "mmproj" not in name.lower()) or sorted(whole)
    if wanted:
        raise WcompressError(f"{label} has no file {wanted}. Its GGUF files: {', '.join(models) or 'none'}.")
    if len(models) != 1:
        listing = f"({', '.join(models)}). Name one of them, as in {label}/{models[0]}" if models else "in part only"
        raise WcompressError(f"{label} holds several GGUF files {listing}.")
    return models[0]


def _no_model(repository: "Repository", label: str, names: Collection[str]) -> WcompressError:
    marked = (PurePosixPath(name) for name in names if PurePosixPath(name).name in (*_CHECKPOINT_MARKS, ADAPTER_CONFIG))
    if below := sorted({str(file.parent) for file in marked}):
        return WcompressError(f"{label} has models only in its folders ({', '.join(below)}). Name one as `subfolder`.")
    return repository.lacks("a config.json or a .gguf file")


def _folder_of(file: Path) -> Path | None:
    """Where the configs of a model's file lie. Repositories on the Hub keep their ONNX files one folder below."""
    is_below = file.parent.name == "onnx" and file.suffix.lower() == ".onnx"
    folders = (file.parent, file.parent.parent) if is_below else (file.parent,)
    return next((folder for folder in folders if any((folder / mark).is_file() for mark in _CONFIGS)), None)
