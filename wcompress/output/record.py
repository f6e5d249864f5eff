"""The record as JSON. docs/report.md specifies it."""

import json
import platform
import types
from dataclasses import asdict, dataclass, fields, is_dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from ..core.evaluation import Evaluation
from ..core.measures import Answer
from ..core.report import Curve, Report
from ..primitives.errors import WcompressError
from ..sources.origin import Export
from ..system.atomic import write_text
from ..system.text import parse_json, read_text
from ..version import __version__

NAME = "wcompress.json"
FORMAT = "wcompress record"
VERSION = 1
MAX_BYTES = 128_000_000  # a few hundred thousand weights
# These are left out when they are empty.
_OPTIONAL = (
    *("ranks", "decomposition", "notes", "export", "measurement", "reference"),
    *("tokens", "items", "classes_are_guessed", "cache_precision", "speed", "tokens_per_second"),
)


@dataclass(frozen=True)
class Record:
    model: str
    versions: dict[str, Any]
    original_bytes: int  # of the weights' files
    file_bytes: int
    report: Report
    evaluation: Evaluation | None = None
    curve: Curve | None = None
    answers: tuple[Answer, ...] = ()
    export: Export | None = None  # if the source was a checkpoint


def versions() -> dict[str, Any]:
    packages = {name: metadata.version(name) for name in ("openvino", "numpy")}
    return {"wcompress": __version__, **packages, "python": platform.python_version()}


def write_record(folder: Path, record: Record) -> None:
    document: dict[str, Any] = {"format": FORMAT, "version": VERSION, **asdict(record, dict_factory=_without_unused)}
    for later in fields(Evaluation) if record.evaluation else ():
        if getattr(record.evaluation, later.name) == later.default:
            document["evaluation"].pop(later.name, None)
    write_text(folder / NAME, json.dumps(document, indent=1, allow_nan=False) + "\n")


def _without_unused(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in pairs if value or name not in _OPTIONAL}


def read_record(path: Path) -> Record:
    """From the file, or from the folder that holds it."""
    path = path / NAME if path.is_dir() else path
    document = parse_json(read_text(path, MAX_BYTES), str(path))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise WcompressError(f"{path} is not a {FORMAT}.")
    if document.get("version") != VERSION:
        raise WcompressError(
            f"{path} has version {document.get('version')!r}, and this wcompress reads version {VERSION}."
        )
    record: Record = _typed(document, Record, f"{path}: record")
    return record


def _typed(value: Any, kind: Any, place: str) -> Any:
    """JSON as the type that the dataclasses declare. Fields that they do not know are passed over."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _typed(value, inner[0], place)
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        hints = get_type_hints(kind)
        known = {
            f.name: _typed(value[f.name], hints[f.name], f"{place}.{f.name}") for f in fields(kind) if f.name in value
        }
        try:
            return kind(**known)
        except TypeError:
            raise WcompressError(f"{place} has no {next(name for name in hints if name not in known)}.") from None
    if origin is tuple and isinstance(value, list):
        return tuple(_typed(item, inner[0], f"{place}[{index}]") for index, item in enumerate(value))
    if kind in (int, float):
        if type(value) in (int, kind) and abs(value) < (1e305 if kind is float else 2**63):
            return value
    elif type(value) is (origin or kind):
        return value
    raise WcompressError(f"{place} cannot be {json.dumps(value)[:40]}.")
