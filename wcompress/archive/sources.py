"""What a user names as a model, as files to pack."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import openvino as ov

from ..ir.files import last_line, read_model, weights_of
from ..ir.streamed import save_ir
from ..primitives.coders.tables import Bytes
from ..primitives.errors import WcompressError, warn
from ..system.leftovers import is_workspace, temporary_folder
from .index import MAX_NAMES, check_name
from .ir import ir_tensors
from .naming import names_archive
from .pieces import Source
from .safetensors import safetensors_tensors


@dataclass(frozen=True)
class Listing:
    sources: list[Source]
    empty_folders: list[str] = field(default_factory=list)


@contextmanager
def listed(model: str | Path | ov.Model, leave_out: Path | None = None) -> Iterator[Listing]:
    """What is not a folder, IR, safetensors or GGUF is saved as IR in a temporary folder."""
    name = "openvino_model"
    if isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        if path.is_dir():
            yield _folder(path, leave_out)
            return
        if not path.is_file():
            raise WcompressError(f"There is no file or folder {model}.")
        if path.suffix.lower() in (".xml", ".safetensors"):
            yield Listing(_model_file(path))
            return
        if path.suffix.lower() == ".gguf":
            yield Listing([_plain(path, path.name)])
            return
        if names_archive(path):
            raise WcompressError(f"{model} is an archive already.")
        model, name = read_model(path), path.stem
    elif not isinstance(model, ov.Model):
        raise WcompressError(f"The model must be a path or an openvino.Model, not {type(model).__name__}.")
    with temporary_folder() as work:
        xml = work / f"{name}.xml"
        try:
            save_ir(model, xml)
        except RuntimeError as error:
            raise WcompressError(f"Cannot save the model as IR in {work}: {last_line(error)}.") from None
        yield Listing(_model_file(xml))


def _model_file(path: Path) -> list[Source]:
    if path.suffix.lower() == ".safetensors":
        return [_with_tensors(_plain(path, path.name), path)]
    weights = weights_of(path)
    if weights.is_file():
        return [_plain(path, path.name), _with_tensors(_plain(weights, weights.name), path)]
    if ir_tensors(path)[0]:
        raise WcompressError(f"{weights}, which holds the weights of {path.name}, is missing.")
    return [_plain(path, path.name)]


def _folder(folder: Path, leave_out: Path | None) -> Listing:
    files: dict[Path, str] = {}
    empty_folders = []
    pending: list[tuple[Path, tuple[Path, ...]]] = [(folder, ())]
    while pending:
        path, above = pending.pop()
        name, real = path.relative_to(folder).as_posix(), Path(os.path.realpath(path))
        if above:
            check_name(name)
        if real in above:
            raise WcompressError(f"{path} is a link to a folder that holds it.")
        if path.is_dir():
            children = sorted((child for child in path.iterdir() if not is_workspace(child)), reverse=True)
            pending += [(child, (*above, real)) for child in children]
            empty_folders += [] if children else [name]
        elif not path.is_file():
            raise WcompressError(f"{path} is a broken link, or neither a file nor a folder. Remove it first.")
        elif real != leave_out:
            files[path] = name
        if len(files) + len(empty_folders) > MAX_NAMES:
            raise WcompressError(f"{folder} is past the limit of {MAX_NAMES:,} files and empty folders.")
    if not files:
        raise WcompressError(f"{folder} holds no files.")
    describers = {weights_of(path): path for path in files if path.suffix.lower() == ".xml"}
    describers |= {path: path for path in files if path.suffix.lower() == ".safetensors"}
    return Listing(
        [_in_folder(_plain(path, name), describers.get(path)) for path, name in files.items()], empty_folders
    )


def _in_folder(source: Source, describer: Path | None) -> Source:
    try:
        return _with_tensors(source, describer) if describer else source
    except WcompressError as error:
        warn(f"{error} {source.name} is packed as plain bytes.")
        return source


def _plain(path: Path, name: str) -> Source:
    return Source(name, path.stat().st_size, partial(_read, path))


def _with_tensors(source: Source, describer: Path) -> Source:
    is_ir = describer.suffix.lower() == ".xml"
    tensors, groupings = ir_tensors(describer) if is_ir else (safetensors_tensors(describer), {})
    if any(tensor.offset + tensor.size > source.size for tensor in tensors):
        raise WcompressError(f"{describer} lists tensors past the end of {source.name}, which may be cut short.")
    return replace(source, tensors=tensors, groupings=groupings)


def _read(path: Path, offset: int, size: int) -> Bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(size)
    except OSError as error:
        raise WcompressError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) < size:
        raise WcompressError(f"{path} became shorter while it was being packed.")
    return np.frombuffer(data, np.uint8)
