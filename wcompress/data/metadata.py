"""The metadata.csv or metadata.jsonl beside pictures or clips, as the `datasets` library has them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from ..primitives.errors import WcompressError, warn
from .chats import field_key, fields_of
from .fields import no_field
from .media import Media
from .records import file_rows

_NAMES = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
_FILE_FIELD = "file_name"
# A picture's "text" or "caption" is an answer, and no prompt.
_TEXT_FIELDS = {
    "images": ("prompt", "question", "instruction", "query"),
    "audio": ("transcription", "transcript", "sentence", "text", "reference", "normalized text", "raw text"),
}


def is_metadata(file: Path) -> bool:
    return file.name.lower() in _NAMES


def described(files: Sequence[Path], tables: Sequence[Path], kind: str, field: str | None) -> list[Media]:
    """The files that the tables list, each with its prompt or its reference. With no table, all the files."""
    if not tables:
        if field is not None:
            raise WcompressError(f"`text_field` needs a metadata.csv or metadata.jsonl beside {files[0]}.")
        return [Media(file) for file in files]
    for table, other in pairwise(tables):
        if table.parent == other.parent:
            raise WcompressError(f"{table.parent} holds both {table.name} and {other.name}. Keep one of them.")
    known = {str(file).lower(): file for file in files} | {str(file): file for file in files}
    listed = [item for table in tables for item in _listed(table, known, kind, field)]
    if not listed:
        raise WcompressError(f"{tables[0]} lists no files. Give each a row, or remove the table.")
    if left := sorted(set(files) - {item.path for item in listed}):
        message = f"{tables[0].name} does not list {len(left)} of the files, so they are not used (first: {left[0]})."
        warn(message)
    return sorted(listed, key=lambda item: item.path)


def _listed(table: Path, known: Mapping[str, Path], kind: str, field: str | None) -> Iterator[Media]:
    wanted = (field_key(field),) if field else _TEXT_FIELDS[kind]
    for place, row in file_rows(table, _FILE_FIELD):
        fields = fields_of(row)
        if not isinstance(name := fields.get(field_key(_FILE_FIELD)), str) or not name.strip():
            raise WcompressError(f"{place} names no file. Give each row a {_FILE_FIELD}.")
        path = str(table.parent / name.strip().replace("\\", "/"))
        if (file := known.get(path) or known.get(path.lower())) is None:
            raise WcompressError(f"{place} lists {name!r:.80}, which is not among the folder's {kind}.")
        if field and wanted[0] not in fields:
            raise no_field(place, row, field)
        text = next((fields[key] for key in wanted if fields.get(key) not in (None, "")), None)
        if not isinstance(text, str | None):
            raise WcompressError(f"{place} holds {text!r:.40} where text should be. Quote it.")
        yield Media(file, text and text.strip(), fields)
