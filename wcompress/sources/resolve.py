"""Finds the model and the adapter that a request means. An adapter that is named as the source names its model."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..primitives.errors import WcompressError
from .checkpoint.open import base_model_of
from .place import ADAPTER_CONFIG, Place, locate, on_the_hub
from .request import SourceRequest


def model_and_adapter(request: SourceRequest) -> tuple[Place, Place | None]:
    named = locate(request.location, request.revision, request.subfolder)
    if named.kind != "adapter":
        return _meant(named, request), _adapter(request.adapter) if request.adapter else None
    if request.adapter:
        raise WcompressError(f"{named.label} is an adapter itself, and only one can be merged. Leave out `adapter`.")
    return _meant(_base_of(named), request), named


def _meant(model: Place, request: SourceRequest) -> Place:
    """An exporter is named only for a checkpoint, so that picks one which lies beside an export."""
    if model.kind == "exported" and request.exporter and model.path.is_dir() and model.forms:
        model = replace(model, kind="checkpoint")
    if model.kind == "checkpoint":
        return model.in_variant(request.variant)
    if request.variant is not None:
        raise WcompressError(f"{model.label} is no checkpoint in safetensors files. Leave out `variant`.")
    return model


def other_folders(request: SourceRequest) -> list[Path]:
    """Those on this machine that the model is read from, besides its own."""
    found = [request.adapter] if request.adapter else []
    if (request.path / ADAPTER_CONFIG).is_file():
        with suppress(WcompressError):  # opening it will say what is wrong
            found.append(base_model_of(request.path)[0])
    return [Path(path) for path in map(os.path.expanduser, found) if os.path.exists(path)]


def _adapter(location: str) -> Place:
    path = Path(location).expanduser()
    if path.is_file() and (path.parent / ADAPTER_CONFIG).is_file() and path.name.startswith("adapter_"):
        path = path.parent
    names = frozenset(file.name for file in path.glob("*"))
    found = Place(location, path, "adapter", names) if path.exists() else locate(location)
    if not (found.path / ADAPTER_CONFIG).is_file():
        raise WcompressError(f"{location} is not an adapter's folder as PEFT saves it: it has no {ADAPTER_CONFIG}.")
    return Place(found.label, found.path, "adapter", found.names, found.repository)


def _base_of(adapter: Place) -> Place:
    """An adapter from the Hub never names a folder of this machine."""
    name, revision = base_model_of(adapter.path)
    try:
        base = on_the_hub(name, revision) if adapter.repository else locate(name, revision)
        if base.kind == "adapter":
            raise WcompressError("That is an adapter too.")
    except WcompressError as error:
        raise WcompressError(
            f"{adapter.label} is an adapter of {name}. {error} To use another copy of that model, name it as the "
            "source, and the adapter as `adapter`."
        ) from None
    return base
