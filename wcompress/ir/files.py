"""The files of a model that OpenVINO reads, and reading them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import openvino as ov

from ..primitives.backends.openvino.devices import core
from ..primitives.errors import WcompressError
from ..system.leftovers import temporary_folder
from ..system.terminal import progress
from .deferred import deferred_in, materialize
from .guards import is_refusal_of_the_bit_order, with_bit_order_unchecked
from .links import Link, link, links_of, spans_of
from .onnx_data import beside_its_data, data_files
from .three_bits import repacked

MODEL_SUFFIXES = (".xml", ".onnx", ".tflite", ".pb", ".pdmodel")


@dataclass(frozen=True)
class ModelFiles:
    parts: dict[str, Path]
    folder: Path | None  # holds the configs and the tokenizer
    links: Mapping[str, Sequence[Link]] = field(default_factory=dict)  # by part, if its weights are in a checkpoint

    def read(self, defers: bool = False) -> dict[str, ov.Model]:
        """Computed weights are then all in memory, unless it `defers` them."""
        models = {name: read_model(path) for name, path in self.parts.items()}
        for name, links in self.links.items():
            link(models[name], links)
            if not defers and (nodes := deferred_in(models[name])):
                with progress("Computing weights", sum(node.get_byte_size() for node in nodes)) as advance:
                    materialize(models[name], advance)
        return models

    @property
    def size(self) -> int:
        """Of the weights' files."""
        files = [weights_of(path) if path.suffix.lower() == ".xml" else path for path in self.parts.values()]
        files += [data for path in self.parts.values() for data in data_files(path)]
        linked = {span for links in self.links.values() for source in links for span in spans_of(source)}
        return sum(file.stat().st_size for file in files if file.exists()) + sum(span.size for span in linked)


def folder_files(folder: Path, linked: bool = False) -> ModelFiles:
    """The parts of a folder in optimum's layout. A diffusion pipeline has a subfolder for each.

    Links name any file, so they are followed only in a folder that the caller has just exported with them.
    """
    pattern = "*/openvino_*.xml" if (folder / "model_index.json").is_file() else "openvino_*.xml"
    parts = {}
    for file in sorted(folder.glob(pattern)):
        if not is_tokenizer(file):
            name = file.stem.removeprefix("openvino_").removesuffix("model").strip("_")
            parts["_".join(filter(None, (*file.parent.relative_to(folder).parts, name)))] = file
    return ModelFiles(parts, folder, {name: links_of(file) for name, file in parts.items() if linked})


def is_tokenizer(file: Path) -> bool:
    return file.stem.startswith(("openvino_tokenizer", "openvino_detokenizer"))


def weights_of(xml: Path) -> Path:
    upper = xml.with_suffix(".BIN")
    return upper if xml.suffix == ".XML" and upper.exists() else xml.with_suffix(".bin")


def read_model(path: Path) -> ov.Model:
    is_ir, weights = path.suffix.lower() == ".xml", weights_of(path)
    try:
        with beside_its_data(path) as readable:
            model: ov.Model = _read_ir(path, weights) if is_ir and weights.exists() else core().read_model(readable)
    except RuntimeError as error:
        cause = last_line(error)
        if is_ir and re.search("bin file|weights", cause, re.IGNORECASE):
            state = "is cut short, or belongs to another model" if weights.exists() else "is missing"
            raise WcompressError(f"{weights}, which holds the weights of {path.name}, {state}.") from None
        if "Unable to read the model" in str(error):
            cause = f"it is damaged, or not one of {', '.join(MODEL_SUFFIXES)}"
        raise WcompressError(f"OpenVINO cannot read {path}: {cause}.") from None
    return repacked(model, just_read=True)


def _read_ir(xml: Path, weights: Path) -> ov.Model:
    try:
        return core().read_model(xml, weights)
    except RuntimeError as error:
        if not is_refusal_of_the_bit_order(error):
            raise
    with temporary_folder() as folder:
        (folder / xml.name).write_bytes(with_bit_order_unchecked(xml.read_bytes()))
        return core().read_model(folder / xml.name, weights)


def last_line(error: Exception) -> str:
    """OpenVINO's messages list source files first, and the cause last."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1].strip().rstrip(".")
