"""What the caller says about a model that is named and not yet loaded."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path, PurePosixPath
from typing import Any, TypedDict

from ..primitives.errors import WcompressError, one_of, switch

DIRECT, OPTIMUM = "direct", "optimum"
_IN_THE_CACHE = re.compile(r"models--(?P<id>[\w.-]+)/snapshots/[0-9a-f]{40}", re.ASCII)


class SourceOptions(TypedDict, total=False):
    task: str | None
    trust_remote_code: bool
    revision: str | None
    subfolder: str | None
    variant: str | None
    adapter: str | PathLike[str] | None
    exporter: str | None
    isolated_export: bool


@dataclass(frozen=True)
class SourceRequest:
    location: str  # a path, or a Hugging Face id
    task: str | None = None
    trust_remote_code: bool = False
    revision: str | None = None
    subfolder: str | None = None  # of a repository; that of a folder is part of the location
    adapter: str | None = None  # a path, or a Hugging Face id
    exporter: str | None = None
    isolated_export: bool = False
    variant: str | None = None  # such as fp16, for model.fp16.safetensors

    @classmethod
    def checked(cls, source: str | PathLike[str], options: Mapping[str, Any] | None = None) -> "SourceRequest":
        """Of the `options`, it reads those of `SourceOptions`."""
        given = options or {}
        location, subfolder = _location(source, "The model's path"), _subfolder(given.get("subfolder"))
        revision, adapter, exporter = _text(given.get("revision"), "revision"), *map(given.get, ("adapter", "exporter"))
        if os.path.exists(path := os.path.expanduser(location)):
            if revision:
                raise WcompressError(f"`revision` is for a model on Hugging Face, and {location} is on this machine.")
            if subfolder and not os.path.isdir(location := os.path.join(path, subfolder)):
                raise WcompressError(f"There is no folder {location}. Check `subfolder`.")
            subfolder = None
        request = cls(
            location,
            given.get("task"),
            bool(switch(given.get("trust_remote_code"), "trust_remote_code")),
            revision,
            subfolder,
            None if adapter is None else _location(adapter, "The path in `adapter`"),
            None if exporter is None else one_of(exporter, (DIRECT, OPTIMUM), "`exporter`"),
            bool(switch(given.get("isolated_export"), "isolated_export")),
            _text(given.get("variant"), "variant"),
        )
        if request.isolated_export and request.exporter == DIRECT:
            raise WcompressError("`isolated_export` is for optimum, which `exporter` direct rules out. Give one.")
        return request

    @property
    def path(self) -> Path:
        return Path(self.location).expanduser()

    @property
    def name(self) -> str:
        """A folder may be shared, so its record holds no path."""
        if self.path.exists():
            return public_name(self.path)
        return "/".join(filter(None, (self.location, self.subfolder)))


def id_in_the_cache(path: Path) -> str | None:
    """Of the model that a path in Hugging Face's cache belongs to."""
    found = _IN_THE_CACHE.search(Path(os.path.abspath(path)).as_posix())
    return found["id"].replace("--", "/") if found else None


def public_name(path: Path) -> str:
    """A file's or folder's own name. In Hugging Face's cache, where that is a commit, it is the model's id."""
    whole = Path(os.path.abspath(path)) if path.is_file() else path.resolve()
    if (found := _IN_THE_CACHE.search(whole.as_posix())) is None:
        return whole.name
    return found["id"].replace("--", "/") + whole.as_posix()[found.end() :]


def _location(given: object, what: str) -> str:
    if not isinstance(given, str | PathLike):
        raise TypeError(f"Expected a path or a Hugging Face id, not {type(given).__name__}.")
    if not (location := str(fspath(given))):
        raise WcompressError(f"{what} is empty.")
    return location


def _text(given: object, name: str) -> str | None:
    if given is not None and not (isinstance(given, str) and given.strip()):
        raise WcompressError(f"`{name}` must be a name, not {given!r}.")
    return given


def _subfolder(given: object) -> str | None:
    """transformers spells the top level as an empty name."""
    text = _text(fspath(given) if isinstance(given, PathLike) else given or None, "subfolder")
    path = PurePosixPath((text or "").replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise WcompressError(f"`subfolder` must lie inside the model's folder or repository, and {text} does not.")
    return path.as_posix() if path.parts else None
