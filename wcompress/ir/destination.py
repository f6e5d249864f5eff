"""The rules for writing a model into a folder. docs/outputs.md gives them in words."""

import filecmp
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..primitives.errors import WcompressError, warn
from ..system.atomic import check_replaceable, check_writable
from ..system.leftovers import is_workspace
from ..system.places import inode, is_real_folder, is_within, names_in, real
from .ownership import (
    RECORD,
    add_listing,
    is_model_name,
    listing_in,
    model_folders,
    own_files,
    weights_of_another_model,
)


@dataclass(frozen=True)
class Destination:
    path: Path
    force: bool = False
    source: str | Path | None = None  # the model that is read
    inputs: Sequence[str | Path] = ()  # datasets and plans
    also_own: Callable[[Path], Collection[str]] = lambda _: ()  # files there that count as the model's too
    is_unfinished: Callable[[Path], bool] = lambda _: False  # of a file that a stopped run of this command wrote

    def check(self) -> None:
        """Refuses, before any work is done, an output that would destroy something or cannot be written."""
        self.outgoing()
        check_writable(self.path)

    def outgoing(self) -> set[str]:
        """The files that a new model replaces, as the folder is now."""
        folder = real(self.path)
        if self.source is not None and any(is_within(place, folder) for place in _places_of(self.source)):
            raise WcompressError(f"Writing to {self.path} would replace the input. Choose another folder.")
        if not os.path.exists(folder):
            return set()
        if not folder.is_dir():
            raise WcompressError(f"{self.path} is a file. The output is a folder.")
        if all(map(is_workspace, folder.iterdir())):
            return set()
        named = set(self.also_own(folder))
        old = own_files(folder) | named
        if not named and not any(name.endswith((".xml", "model_index.json")) for name in old):
            raise WcompressError(f"{self.path} is not empty, and is not a model's folder to replace. Choose another.")
        self._check_inputs(folder, old)
        if weights := weights_of_another_model(folder, old):
            raise WcompressError(
                f"{self.path} holds {weights.name}, which needs the config and the tokenizer beside it. A new model "
                "would replace those, so choose another folder."
            )
        if not self.force and not all(self.is_unfinished(folder / name) for name in old - {RECORD}):
            raise WcompressError(f"{self.path} exists. Pass `force` to replace the model in it.")
        for name in sorted(old):
            check_replaceable(folder / name)
        return old

    def make_way(self, draft: Path) -> set[str]:
        """As `outgoing`. Where the draft and the user have a file of one name, the draft gives up its own."""
        folder, old = real(self.path), self.outgoing()
        taken = [name for name in names_in(draft) if (draft / name).is_file() and _is_taken(folder, name, old)]
        differing = [name for name in taken if not _is_same(folder / name, draft / name)]
        for name in filter(is_model_name, differing):
            raise WcompressError(
                f"The model needs the name {name}, but what {self.path} has there is not a model's. Move that away."
            )
        for name in taken:
            (draft / name).unlink()
            for parent in Path(name).parents[:-1]:
                if not any((draft / parent).iterdir()):
                    (draft / parent).rmdir()
        if (listing := listing_in(draft)).keys() & taken:
            add_listing(draft, {name: digest for name, digest in listing.items() if name not in taken})
        if differing:
            message = f"{self.path} has its own {', '.join(differing)}, so the model's was not written."
            warn(message)
        return old

    def _check_inputs(self, folder: Path, old: Collection[str]) -> None:
        replaced = {inode(folder / name): name for name in sorted(old)}
        read = [*_files_of(self.source), *(file for given in self.inputs for file in _files_under(real(given)))]
        for file in read:
            if (found := inode(file)) and found in replaced:
                raise WcompressError(
                    f"Writing to {self.path} would replace the input: its {replaced[found]} is the same file as "
                    f"{file}. Choose another folder."
                )


def _is_taken(folder: Path, name: str, old: Collection[str]) -> bool:
    for parent in reversed(Path(name).parents[:-1]):
        if parent.as_posix() in old:
            return False
        if os.path.lexists(folder / parent) and not is_real_folder(folder / parent):
            return True
    return name not in old and os.path.lexists(folder / name)


def _is_same(theirs: Path, ours: Path) -> bool:
    return theirs.is_file() and filecmp.cmp(theirs, ours, shallow=False)


def _places_of(source: str | Path) -> list[Path]:
    """None for a model on the Hub."""
    path = real(source)
    return list(model_folders(path)) if os.path.isdir(path) else [path] if os.path.exists(path) else []


def _files_of(source: str | Path | None) -> Iterator[Path]:
    """A model that is named by one file has its weights and configs beside that, or beside the link to it."""
    if source is None:
        return
    path = Path(os.path.expanduser(source))
    if os.path.isfile(path) and path.suffix.lower() == ".wcz":
        yield path
    elif os.path.isfile(path):
        yield from (file for folder in (path.parent, real(path).parent) for file in folder.glob("*") if file.is_file())
    else:
        for place in _places_of(source):
            yield from (place, *filter(Path.is_file, place.glob("*")))


def _files_under(path: Path) -> Iterator[Path]:
    yield path
    yield from (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
