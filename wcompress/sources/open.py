"""Makes an OpenVINO model's files of whatever a user names as a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..ir.files import ModelFiles, folder_files
from ..primitives.errors import WcompressError, warn
from ..system.leftovers import temporary_folder
from ..system.stamps import Stamps
from ..system.text import read_config
from .checkpoint.open import open_checkpoint
from .checkpoint.tensors import NotUnderstood
from .direct.export import build, model_of, task_of
from .export.launch import export_model, has_diffusers, has_optimum
from .origin import Export
from .place import ADAPTER_CONFIG, Place, exported_files
from .preprocessors import complete_export
from .request import DIRECT, OPTIMUM, SourceRequest
from .resolve import model_and_adapter
from .rivals import check_no_newer_model
from .soundness import check_safetensors

_FOR_A_CHECKPOINT = {
    "task": "its task cannot be chosen",
    "adapter": "an adapter cannot be merged into it",
    "exporter": "no exporter is used",
    "isolated_export": "no exporter is used",
}


@dataclass(frozen=True)
class Source:
    files: ModelFiles
    label: str  # the id or path of the model, and not of an adapter
    export: Export | None = None  # None if it was an OpenVINO model already
    notes: tuple[str, ...] = ()
    place: Place | None = None  # of the model
    adapter: Place | None = None  # that is merged into it
    stamps: Stamps = field(default_factory=Stamps)  # of the files that it is read from

    @property
    def places(self) -> list[Place]:
        return [place for place in (self.place, self.adapter) if place is not None]


@contextmanager
def open_files(request: SourceRequest, scratch: Path | None = None) -> Iterator[Source]:
    """What is not yet an OpenVINO model becomes one in a temporary folder, which lies in `scratch` if that is given.

    Its weights stay in the checkpoint, so only `ModelFiles.read` finds them.
    """
    model, adapter = model_and_adapter(request)
    stamps = Stamps()
    for place in filter(None, (model, adapter)):
        if place.repository is None:  # the Hub's cache never changes a file
            stamps.add([*place.weight_files(), *place.settings_files()])
        if adapter is None or adapter.path != model.path:
            check_no_newer_model(place)
    try:
        with _opened(request, model, adapter, scratch) as source:
            yield replace(source, place=model, adapter=adapter, stamps=stamps)
    except (Exception, KeyboardInterrupt):
        stamps.check()  # a change explains any other failure
        raise
    stamps.check()


@contextmanager
def _opened(request: SourceRequest, model: Place, adapter: Place | None, scratch: Path | None) -> Iterator[Source]:
    if model.kind == "exported":
        yield _as_it_is(request, model, adapter)
        return
    if adapter is None and ADAPTER_CONFIG in model.names and model.kind == "checkpoint":
        message = f"{model.label} holds a whole model, so the adapter beside it is not merged. `adapter` merges one."
        warn(message)
    with temporary_folder(scratch) as work:
        try:
            source = _built(request, model, adapter, work)
        except NotUnderstood as reason:
            _check_optimum_may(request, model, adapter, str(reason))
            source = _exported(request, model, str(reason), work / "exported")
        yield source


def _fetch_weights(place: Place) -> None:
    place.fetch_weights()
    for file in place.weight_files():
        if file.suffix == ".safetensors" and file.is_file():
            check_safetensors(file)


def check_needs_no_export(request: SourceRequest, label: str, state: str = "is exported already") -> None:
    for name, effect in _FOR_A_CHECKPOINT.items():
        if getattr(request, name):
            other = ", and convert it with 'wcompress adapter'" if name == "adapter" else ""
            raise WcompressError(f"{label} {state}, so {effect}. Leave out `{name}`{other}.")


def _as_it_is(request: SourceRequest, model: Place, adapter: Place | None) -> Source:
    if adapter and not request.adapter:
        raise WcompressError(f"The base model {model.label} is exported already, so {adapter.label} cannot be merged.")
    check_needs_no_export(request, model.label)
    model.fetch_settings()
    model.fetch_weights()
    files = exported_files(model.path)
    assert files is not None
    return Source(files, model.label)


def _built(request: SourceRequest, model: Place, adapter: Place | None, work: Path) -> Source:
    if request.exporter == OPTIMUM:
        raise NotUnderstood("it was asked for")
    if model.kind != "gguf":
        _check_description(request, model)
    for place in filter(None, (adapter, model)):
        place.fetch_settings()
        _fetch_weights(place)
    for folder in (unpacked := work / "checkpoint", built := work / "built"):
        folder.mkdir()
    checkpoint = open_checkpoint(model.path, unpacked, adapter.path if adapter else None, model.variant)
    files, notes = build(checkpoint, built, task_of(checkpoint.folder, request.task))
    for note in complete_export(checkpoint.folder, built):
        warn(note)
    return Source(files, model.label, _export_of(model, DIRECT), (*checkpoint.notes, *notes))


def _check_description(request: SourceRequest, model: Place) -> None:
    """All that can be known before the weights are fetched."""
    if "model_index.json" in model.names:
        raise NotUnderstood("it is a diffusion pipeline")
    if "config.json" not in model.names:
        raise NotUnderstood("it has no config.json")
    model.fetch([name for name in model.names if name == "modules.json"])
    model_of(config := read_config(model.path / "config.json"), task_of(model.path, request.task))
    if request.trust_remote_code and config.get("auto_map") and request.exporter != DIRECT:
        raise NotUnderstood("it has code of its own, which was allowed to run")
    if any(".safetensors" not in form for form in model.forms):
        raise NotUnderstood("its weights are not in safetensors files")


def _check_optimum_may(request: SourceRequest, model: Place, adapter: Place | None, reason: str) -> None:
    cannot = f"{model.label} cannot be built directly, since {reason}"
    if adapter or model.kind == "gguf":
        limit = f"optimum does not merge {adapter.label}" if adapter else "optimum does not read GGUF files"
        if request.exporter == OPTIMUM:
            raise WcompressError(f"{limit}. Leave out `exporter`.") from None
        way_out = "Merge it with PEFT's merge_and_unload first" if adapter else "Compress the original checkpoint"
        raise WcompressError(f"{cannot}, and {limit}. {way_out}.") from None
    if request.exporter == DIRECT:
        raise WcompressError(f"{cannot}. Leave out `exporter`, and optimum exports it.") from None
    if "model_index.json" in model.names and has_optimum() and not has_diffusers():
        raise WcompressError(
            f"{cannot}, so it needs diffusers, which is not installed. Run: pip install diffusers"
        ) from None
    if not (has_optimum() or request.isolated_export):
        need = "optimum was asked for" if request.exporter else f"{cannot}, so it needs optimum"
        raise WcompressError(
            f'{need}, which is not installed. Run: pip install "wcompress[hf]" '
            "(or add `isolated_export`, which has uv install it apart from your packages)."
        ) from None


def _exported(request: SourceRequest, model: Place, reason: str, folder: Path) -> Source:
    """Given an id, optimum takes the task from the Hub, and fetches the files of other libraries than transformers.

    It would take the tokenizer from another revision than the weights, though, so for any other it is given a folder.
    """
    model.fetch_settings(code=request.trust_remote_code)
    if model.hub_id is None:
        _fetch_weights(model)
    folder.mkdir()
    in_variant = replace(request, variant=model.variant)
    export_model(model.hub_id or str(model.path), model.label, folder, in_variant, links=True)
    return Source(folder_files(folder, linked=True), model.label, replace(_export_of(model, OPTIMUM), reason=reason))


def _export_of(model: Place, exporter: str) -> Export:
    return Export(exporter, commit=model.repository.commit if model.repository else None)
