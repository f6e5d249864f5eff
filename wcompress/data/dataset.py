"""Finds out what kind of data the user has named."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, tee
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from ..primitives.errors import WcompressError, WcompressWarning, import_extra, warn
from ..system.text import content_suffix
from .fields import Placed, Record, records_of, text_key
from .media import Media
from .metadata import described, is_metadata
from .queries import Query
from .records import TEXT_SUFFIXES, UNREAD_SUFFIXES, Passage, Row, file_items, file_records

Kind = Literal["text", "images", "audio", "inputs"]

MEDIA, FOLDER = "<file>", "<folder>"  # in the row of a picture or a clip
_PIECE = 6000  # characters
HELD_OUT_EVERY, _HELD_OUT_FROM = 8, 2048  # items; those read for one part wait in memory for the other
SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "images": (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff"),
    "audio": (".wav", ".flac", ".ogg", ".mp3", ".opus", ".aiff"),
    "text": TEXT_SUFFIXES,
}
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|dataset_infos?|dataset_dict)(\..*)?", re.IGNORECASE)
_CONVERT = "Unpack or convert it to .txt, .jsonl or .csv, which may be in .gz."
_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*(/[\w.-]+)?)(:(?P<config>[\w.-]*))?(:(?P<split>[\w.-]+))?")


@dataclass(frozen=True)
class Data:
    """Items that can be read once: text records, `Media` for images or clips, or a model's inputs."""

    kind: Kind
    name: str
    items: Iterable[Any]
    rows: Iterable[Placed] = ()  # the same items with all their fields, for any answers among those


def open_dataset(dataset: Any, text_field: str | None = None) -> Data:
    if isinstance(dataset, Data):
        return dataset
    if not isinstance(dataset, str | PathLike):
        return _from_objects(dataset, text_field)
    path = Path(dataset).expanduser()
    if path.is_dir():
        return _from_folder(path, text_field)
    if (
        path.is_file()
        and is_metadata(path)
        and (beside := _media_in(path.parent, _files_in(path.parent), text_field, path))
    ):
        return beside
    if path.exists():
        for kind, suffixes in SUFFIXES.items():
            if kind != "text" and path.suffix.lower() in suffixes:
                return Data(kind, path.name, [Media(path)])
        if (suffix := content_suffix(path)) in UNREAD_SUFFIXES:
            raise WcompressError(f"{path} is a {suffix} file, which is not read. {_CONVERT}")
        return Data("text", path.name, file_records(path, text_field), file_items(path, text_field))
    named = _HUB_NAME.fullmatch(str(dataset))
    if named is None or any(content_suffix(path) in suffixes for suffixes in (*SUFFIXES.values(), UNREAD_SUFFIXES)):
        raise WcompressError(f"There is no file or folder {dataset}.")
    return Data("text", str(dataset), records_of(_hub_rows(named), text_field), _hub_rows(named))


def with_held_out(data: Data) -> tuple[Data, Data]:
    """The data less every eighth item, and those items. A long text counts as several."""
    rest, again = tee(_in_pieces(data.items) if data.kind == "text" else data.items)
    if len(start := list(islice(again, 2))) < 2:
        raise WcompressError(f"The dataset {data.name} is too small to hold a part of it out, to measure KL on.")
    held = chain(start[1:], islice(again, HELD_OUT_EVERY - 1, _HELD_OUT_FROM, HELD_OUT_EVERY))
    kept = (item for index, item in enumerate(rest) if index % HELD_OUT_EVERY != 1 or index > _HELD_OUT_FROM + 1)
    return replace(data, items=kept), Data(data.kind, f"a held-out part of {data.name}", held)


def counted(data: Data) -> tuple[Data, int]:
    """The same data, and the number of its items, as far as it takes to hold an eighth out."""
    rest = iter(_in_pieces(data.items) if data.kind == "text" else data.items)
    start = list(islice(rest, HELD_OUT_EVERY))
    return replace(data, items=chain(start, rest)), len(start)


def _in_pieces(records: Iterable[Record]) -> Iterator[Record]:
    """Without those that are empty, since one of them might be all that is held out."""
    for record in records:
        if record == "" or (type(record) is str and record.isspace()):
            continue
        if not isinstance(record, str) or isinstance(record, Query | Row) or len(record) <= _PIECE:
            yield record
        else:
            for start in range(0, len(record), _PIECE):
                yield (Passage if start else type(record))(record[start : start + _PIECE])


def _files_in(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )


def _of_kind(files: Iterable[Path], kind: Kind) -> list[Path]:
    return [file for file in files if content_suffix(file) in SUFFIXES[kind]]


def _media_in(folder: Path, files: list[Path], text_field: str | None, table: Path | None = None) -> Data | None:
    found = {kind: _of_kind(files, kind) for kind in SUFFIXES}
    if found["images"] and found["audio"]:
        raise WcompressError(f"{folder} holds both images and audio. Give a folder of one kind.")
    tables = [table] if table else list(filter(is_metadata, files))
    for kind in ("images", "audio"):
        if found[kind]:
            media = described(found[kind], tables, kind, text_field)
            return Data(kind, folder.resolve().name, media, map(partial(_row_of, folder), media))
    return None


def _row_of(folder: Path, media: Media) -> Placed:
    """With no table, the folder that it is sorted into may be its label."""
    sorted_into = {} if media.fields or media.path.parent == folder else {FOLDER: media.path.parent.name}
    return str(media.path), {**media.fields, **sorted_into, MEDIA: media}


def _from_folder(folder: Path, text_field: str | None) -> Data:
    """Images or audio come first, since such folders often hold labels or a README too."""
    files, name = _files_in(folder), folder.resolve().name
    if media := _media_in(folder, files, text_field):
        return media
    texts = [file for file in _of_kind(files, "text") if not _ABOUT_THE_DATA.fullmatch(file.name)]
    if unread := next((file for file in files if content_suffix(file) in UNREAD_SUFFIXES), None):
        message = f"{unread} is a {content_suffix(unread)} file, which is not read. {_CONVERT}"
        if not texts:
            raise WcompressError(message)
        warn(message)
    if not (texts := texts or _of_kind(files, "text")):
        raise WcompressError(f"{folder} holds no text, image or audio files.")
    records = chain.from_iterable(file_records(file, text_field) for file in texts)
    rows = chain.from_iterable(file_items(file, text_field) for file in texts)
    return Data("text", name, records, rows)


def _from_objects(dataset: Any, text_field: str | None) -> Data:
    source = dataset.get_inference_data() if hasattr(dataset, "get_inference_data") else dataset
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise WcompressError("dataset must be a path, a Dataset, or a list of texts or of the model's inputs.")
    rest = iter(source)
    for first in rest:
        items: Iterator[Any] = chain([first], rest)
        if _is_labelled_input(first, text_field):
            items = ({name: value for name, value in item.items() if not _is_words(value)} for item in items)
        elif _is_text(first):
            placed, rows = tee((f"Item {number} of the dataset", item) for number, item in enumerate(items, 1))
            return Data("text", "the given texts", records_of(placed, text_field), rows)
        names = dict.fromkeys(first) if isinstance(first, Mapping) else {}
        return Data("inputs", "the given inputs", items, [("Item 1 of the dataset", names)])
    raise WcompressError("The dataset is empty.")


def _is_labelled_input(item: Any, text_field: str | None) -> bool:
    """A model's inputs with an id or a label beside them, which is no text to read in their place."""
    if not isinstance(item, Mapping) or text_field or text_key(item, None) or not any(map(_is_words, item.values())):
        return False
    return "input_ids" in item or any(getattr(value, "ndim", 0) for value in item.values())


def _is_words(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and bool(value) and isinstance(value[0], str))


def _is_text(item: Any) -> bool:
    """A string, or a record or chat with a string in it. A model's inputs hold only numbers."""
    if isinstance(item, Mapping):
        return any(map(_is_text, item.values()))
    return isinstance(item, str) or (
        isinstance(item, list) and any(isinstance(x, Mapping) and _is_text(x) for x in item[:1])
    )


def _hub_rows(named: re.Match[str]) -> Iterator[Placed]:
    name = named["name"]
    datasets = import_extra("datasets", "hf", f"{name} is no file or folder, and loading it from Hugging Face")
    try:
        splits = datasets.load_dataset(name, named["config"] or None, streaming=True)
        split = named["split"] or ("train" if "train" in splits else next(iter(splits)))
        if split not in splits:
            raise WcompressError(f"The dataset {name} has no split {split!r}. It has: {', '.join(splits)}.")
        yield from ((f"Row {number} of {name}", row) for number, row in enumerate(splits[split], 1))
    except (WcompressError, WcompressWarning):
        raise
    except Exception as error:  # the library raises many kinds, from the network and from each file format
        cause = " ".join(str(error).split())[:300]
        raise WcompressError(f"{name} is no file or folder, and it does not load from Hugging Face: {cause}") from None
