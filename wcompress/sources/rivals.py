"""Refuses a folder in which the weights that would be read lie beside newer ones, as after a second save."""

import mmap
from collections.abc import Collection, Sequence
from pathlib import Path

from ..ir.loader_files import parts_with_weights
from ..primitives.errors import WcompressError
from ..system.pages import bytes_in
from .checkpoint.forms import files_of_form, forms_among, is_form
from .checkpoint.safetensors import tensors_in
from .checkpoint.tensors import NotUnderstood
from .place import ADAPTER_WEIGHTS, Place

_CONVERTED_FROM = (".onnx", ".tflite", ".pb", ".pdmodel")
_MOVE = "Move away the one that is not meant"
_SAMPLED_TENSORS, _SAMPLE_BYTES = 6, 64


def check_no_newer_model(place: Place) -> None:
    """A repository's files are all of one commit."""
    if place.repository is not None or not place.path.is_dir():
        return
    folder, read = place.path, [file for file in place.weight_files() if file.is_file()]
    adapters = [folder / name for name in ADAPTER_WEIGHTS if name in place.names]
    if place.kind == "adapter":
        _check_newest(read, adapters[1:], _MOVE)
        return
    _check_newest(read, adapters, "To merge the adapter, name its folder as `adapter` too. Otherwise move it away")
    if place.kind == "exported":
        stored = [name for name in place.names if is_form(name.rpartition("/")[2]) and _is_of_a_graph(name, place)]
        checkpoint = [file for name in stored for file in _whole_files(folder / name)]
        _check_newest(read, checkpoint, "Name the export's .xml file, or pass `exporter` to read the checkpoint")
        graphs = [folder / name for name in place.names if name.lower().endswith(_CONVERTED_FROM) and "/" not in name]
        graphs = [file for file in graphs if file.stem == "model" or "config.json" not in place.names]  # or a helper
        _check_newest(read, graphs, "Name the file that is meant")
        return
    for part in place.parts:  # transformers reads model.safetensors before its shards, and those before Torch's files
        first, *others = [_whole_files(folder / form) for form in forms_among(place.names, part, place.variant)] or [[]]
        for rival in others:
            _check_newest(first, rival, _MOVE)


def _is_of_a_graph(name: str, place: Place) -> bool:
    """A Dense layer's or a safety checker's weights go with an export, and are no other model."""
    return name.partition("/")[0] not in parts_with_weights(place.path)


def _check_newest(read: Sequence[Path], rivals: Collection[Path], way_out: str) -> None:
    if not read or not (rivals := [file for file in rivals if file not in read]):
        return
    old, new = max(read, key=_saved_at), max(rivals, key=_saved_at)
    if _saved_at(new) > _saved_at(old) and not _are_copies(read, rivals):
        raise WcompressError(f"{old} would be read, but {new.name} beside it is newer. {way_out}.")


def _whole_files(form: Path) -> list[Path]:
    """The file, or an index's shards. There are none if some of those are gone, as a later save leaves them."""
    try:
        return files_of_form(form)
    except WcompressError:
        return []


def _saved_at(file: Path) -> int:
    return file.stat().st_mtime_ns


def _are_copies(read: Sequence[Path], rivals: Collection[Path]) -> bool:
    """A repository often has its weights in Torch's format too, whose files hold each tensor's bytes as they are."""
    if read[0].suffix != ".safetensors" or not all(file.name.startswith(("pytorch", "diffusion")) for file in rivals):
        return False
    try:
        tensors = [tensor for file in read for tensor in tensors_in(file).values()]
    except NotUnderstood:
        return False
    matrices = [tensor for tensor in tensors if len(tensor.shape) > 1]
    sampled = matrices[:: max(1, len(matrices) // _SAMPLED_TENSORS) | 1]  # an odd step meets every kind of layer
    samples = (bytes_in(tensor.values())[:_SAMPLE_BYTES].tobytes() for tensor in sampled)
    return all(any(_holds(file, sample) for file in rivals) for sample in samples)


def _holds(file: Path, sample: bytes) -> bool:
    if not file.stat().st_size:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(sample) >= 0
