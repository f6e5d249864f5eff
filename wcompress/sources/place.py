"""Where a model's files are, here or on Hugging Face, what kind they are, and which of them are needed."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal

from ..ir.files import MODEL_SUFFIXES, ModelFiles, folder_files, is_tokenizer, weights_of
from ..ir.loader_files import DETECTOR_SETTINGS, has_vocabulary, names_near, parts_of_a_pipeline, read_by_loaders
from ..ir.onnx_data import data_files
from ..ir.ownership import CARD
from ..primitives.errors import WcompressError, warn
from ..system.text import read_config
from .checkpoint.forms import forms_among, is_form, is_index, shards_of, variant_for

if TYPE_CHECKING:
    from .hub import Repository

Kind = Literal["exported", "checkpoint", "gguf", "adapter"]

ADAPTER_CONFIG = "adapter_config.json"
_ON_THE_HUB = re.compile(r"(?P<id>\w[\w.-]*(/[\w.-]+)?)(/(?P<file>.+\.gguf))?", re.IGNORECASE)
_CHECKPOINT_MARKS = ("config.json", "model_index.json")
_CONFIGS = ("config.json", "tokenizer_config.json", "preprocessor_config.json", *DETECTOR_SETTINGS)
_DESCRIPTIONS = (*_CHECKPOINT_MARKS, "modules.json", ADAPTER_CONFIG, "quantize_config.json", "quant_config.json")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_OF_OTHER_LIBRARIES = (".safetensors", ".bin", ".pt", ".pth")  # optimum exports some that have no config.json
_IR = re.compile(r"([^/]+/)?openvino_[^/]*\.(xml|bin)")
_PIECE = re.compile(r"-(?P<number>\d{5})-of-\d{5}(?=\.gguf$)", re.IGNORECASE)


@dataclass(frozen=True)
class Place:
    label: str  # as the user knows it
    path: Path  # a folder or a file, which on the Hub holds only what has been fetched
    kind: Kind
    names: frozenset[str] = frozenset()  # of the files in the folder, and in its subfolders as far as they matter
    repository: "Repository | None" = None
    prefix: str = ""  # the folder's own name in the repository, with a slash
    variant: str | None = None  # of a checkpoint's weights

    @property
    def hub_id(self) -> str | None:
        """If that alone names these files, and the Hub can be asked about them."""
        repository = self.repository
        is_plain = repository and not (self.prefix or repository.revision or repository.unreached or self.variant)
        return repository.id if repository and is_plain else None

    @property
    def folder(self) -> Path | None:
        """Where its configs lie. A file among others that are not its own has none."""
        return self.path if self.path.is_dir() else None if self.kind == "gguf" else _folder_of(self.path)

    @property
    def parts(self) -> list[str]:
        """The folders that hold a checkpoint's weights, each with its slash."""
        return [f"{name}/" for name in parts_of_a_pipeline(self.path)] or [""]

    @property
    def forms(self) -> list[str]:
        """For each part of a checkpoint, the file of its weights or the index of their shards."""
        return [form for part in self.parts for form in forms_among(self.names, part, self.variant)[:1]]

    def in_variant(self, asked: str | None) -> "Place":
        return replace(self, variant=variant_for(self.label, self.names, self.parts, asked))

    def fetch(self, names: Collection[str]) -> None:
        if self.repository is not None:
            self.repository.fetch_settings([self.prefix + name for name in names])

    def fetch_settings(self, code: bool = False) -> None:
        """The configs, tokenizers and templates."""
        if self.repository is None or self.kind == "gguf":
            return
        fetched = {name for name in self.names if code and name.endswith(".py")}
        self.fetch(fetched)
        while named := read_by_loaders(self.path, self.names) - fetched:  # a config or a module names further files
            self.fetch(named)
            fetched |= named
        is_of_text = "vocab_size" in read_config(self.path / "config.json")
        if self.repository.unreached and is_of_text and not has_vocabulary(self.path, self.names):
            message = f"The cache has no tokenizer for {self.label}. Run again with a connection to fetch it."
            warn(message)

    def fetch_weights(self) -> None:
        """Of several forms of them, only the one that is read."""
        if self.repository is not None:
            if not (names := [self.prefix + name for name in self._weights() if not is_index(name)]):
                raise self.repository.lacks(f"the weights{f' in {self.prefix}' if self.prefix else ''}")
            self.repository.fetch_weights(names)

    def weight_files(self) -> list[Path]:
        """Those that are read, with their graphs or their index. On the Hub, they may not have been fetched."""
        if self.kind == "exported" and self.repository is None:
            graphs = exported.parts.values() if (exported := exported_files(self.path)) else ()
            files = (file for graph in graphs for file in (graph, weights_of(graph), *data_files(graph)))
            return [file for file in dict.fromkeys(files) if file.exists()]
        folder = self.path.parent if self.kind == "gguf" else self.path
        return [folder / name for name in self._weights()]

    def settings_files(self) -> list[Path]:
        return [folder / name for name in sorted(read_by_loaders(folder))] if (folder := self.folder) else []

    def fetch_card(self) -> Path | None:
        """The model's README.md, or that of the repository which it lies in. A model does without one."""
        if self.repository is None:
            folder = self.path if self.path.is_dir() else _folder_of(self.path)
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
        names = {*self.names.intersection(_DESCRIPTIONS), *read_by_loaders(self.path, self.names), *self._weights()}
        return {name: self.path / name for name in sorted(names)}

    def _weights(self) -> Iterator[str]:
        if self.kind == "gguf":
            yield from _pieces_of(self.path.name, self.names)
        elif self.kind == "exported":
            is_pipeline = "model_index.json" in self.names
            yield from (name for name in filter(_IR.fullmatch, self.names) if is_pipeline or "/" not in name)
        elif self.kind == "adapter":
            yield from [name for name in ADAPTER_WEIGHTS if name in self.names][:1]
        else:
            for form in self.forms:
                yield form
                if is_index(form):
                    self.fetch([form])
                    yield from (str(PurePosixPath(form).parent / shard) for shard in shards_of(self.path / form))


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
        if _is_gguf(path.name):
            return Place(label, path, "gguf", frozenset(file.name for file in path.parent.iterdir()))
        return Place(label, path, "exported")
    names = frozenset(names_near(path))
    kind = "exported" if exported_files(path) else _kind_of(names)
    if kind is None:
        raise WcompressError(f"{label} holds no model: no .xml, .onnx, .tflite or .gguf file, and no config.json.")
    if kind == "gguf":
        name = _one_gguf(label, names, None)
        return Place(str(Path(label, name)), path / name, kind, names)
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
    return any(map(is_form, names))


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
    marks = (*_CONFIGS, f"{file.stem}.onnx.json")
    return next((folder for folder in folders if any((folder / mark).is_file() for mark in marks)), None)
