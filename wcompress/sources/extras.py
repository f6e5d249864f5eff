"""The files of a source that no loader reads: those that the caller has asked for, and those that stay behind."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from ..ir.companions import TOKENIZER_IR
from ..ir.ownership import RECORD
from ..primitives.errors import WcompressError
from ..system.places import is_within
from .place import Place

_MOST_FILES = 100_000


def checked_patterns(given: object) -> tuple[str, ...]:
    listed = () if given is None else given if isinstance(given, list | tuple) else (given,)
    patterns = []
    for pattern in listed:
        text = str(pattern).strip().replace("\\", "/") if isinstance(pattern, str | Path) else ""
        path = PurePosixPath(text)
        if not path.parts or path.is_absolute() or ".." in path.parts or ":" in path.parts[0]:
            raise WcompressError(f"`copy` takes patterns within the model's folder, such as *.txt, not {pattern!r}.")
        patterns.append(path.as_posix())
    return tuple(patterns)


def matching(places: Sequence[Place], patterns: Iterable[str], private: Collection[Path]) -> dict[str, Path]:
    """Each file by its name in the output. A later place wins, and the `private` files and folders are never taken."""
    found: dict[str, Path] = {}
    for pattern in patterns:
        files = {name: file for place in places for name, file in _matches(place, pattern).items()}
        if not files:
            raise WcompressError(f"`copy` {pattern} matches no file of {places[-1].label}.")
        public = {name: file for name, file in files.items() if not any(is_within(file, each) for each in private)}
        if not public:
            raise WcompressError(f"`copy` {pattern} matches only what this run reads as data or writes. Leave it out.")
        found |= public
    return found


def left_behind(places: Sequence[Place], copied: Collection[str]) -> list[str]:
    """Files, and folders with a slash. Hidden ones, and those that the output replaces, go without saying."""
    names, entered = set[str](), {name.partition("/")[0] for name in copied if "/" in name}
    for place in places:
        if (folder := place.folder) is None:
            continue
        read = {file.relative_to(folder).as_posix() for file in place.weight_files()}
        entered |= {name.partition("/")[0] for name in read if "/" in name}
        for name in _names_in(place, entered) - read - set(copied):
            top, slash, _ = name.partition("/")
            names.add(name if top in entered else top + slash)
    replaced = (RECORD, "adapter_config.json", *TOKENIZER_IR)
    return sorted(name for name in names if not name.startswith(".") and name not in replaced)


def _names_in(place: Place, entered: Collection[str]) -> set[str]:
    if place.repository is not None:
        return set(place.names)
    assert place.folder is not None
    names = set()
    for entry in place.folder.iterdir():
        if entry.name in entered and entry.is_dir():
            names |= {file.relative_to(place.folder).as_posix() for file in entry.rglob("*") if file.is_file()}
        else:
            names.add(entry.name + "/" * entry.is_dir())
    return names


def _matches(place: Place, pattern: str) -> dict[str, Path]:
    """As a shell matches, where a folder stands for all that is in it."""
    folder, steps = place.folder or place.path.parent, pattern.split("/")
    if place.repository is not None:
        names = [name for name in place.names if _fits(name.split("/"), steps)]
        place.fetch(names)
    else:
        files = (file for found in folder.glob(pattern) for file in (found.rglob("*") if found.is_dir() else [found]))
        names = []
        for file in filter(Path.is_file, files):
            names.append(file.relative_to(folder).as_posix())
            if len(names) > _MOST_FILES:
                raise WcompressError(f"`copy` {pattern} matches more than the limit of {_MOST_FILES:,} files.")
    return {name: folder / name for name in names if _fits(name.split("/"), steps)}


def _fits(parts: Sequence[str], steps: Sequence[str]) -> bool:
    """A hidden name is matched only by a step that begins with a dot."""
    if not steps or not parts:
        return not steps and not any(part.startswith(".") for part in parts)
    is_hidden = parts[0].startswith(".")
    if steps[0] == "**":
        return _fits(parts, steps[1:]) or (not is_hidden and _fits(parts[1:], steps))
    fits_here = fnmatchcase(parts[0], steps[0]) and (not is_hidden or steps[0].startswith("."))
    return fits_here and _fits(parts[1:], steps[1:])
