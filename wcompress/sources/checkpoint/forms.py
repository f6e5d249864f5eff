"""The forms in which a folder may hold a checkpoint's weights, and which of them is read."""

import fnmatch
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PureWindowsPath

from ...primitives.errors import WcompressError
from ...system.text import read_config
from .tensors import damaged

# In the order that loaders try.
_STEMS = (
    ("model", "safetensors"),
    ("diffusion_pytorch_model", "safetensors"),
    ("pytorch_model", "bin"),
    ("diffusion_pytorch_model", "bin"),
)
_VARIANT = r"(?:\.(?P<variant>(?!index\.)\w+))?"
_FORMS = [
    re.compile(pattern)
    for stem, kind in _STEMS
    for pattern in (rf"{stem}{_VARIANT}\.{kind}", rf"{stem}\.{kind}\.index{_VARIANT}\.json")
]


def is_form(name: str) -> bool:
    """Whether it is the one file of a checkpoint's weights, or the index of their shards, in any variant."""
    return any(form.fullmatch(name) for form in _FORMS)


def is_index(name: str) -> bool:
    return name.endswith(".json")


def forms_among(names: Collection[str], part: str = "", variant: str | None = None) -> list[str]:
    """In the order that loaders try. A part that lacks the variant has its plain weights, as in diffusers.

    `part` is a pipeline's folder, with its slash.
    """
    found = _by_variant(names, part)
    named_by_settings = fnmatch.filter(names, f"{part}gptq_model-*.safetensors")  # as early AutoGPTQ did
    return found.get(variant) or found.get(None) or (named_by_settings if len(named_by_settings) == 1 else [])


def variant_for(label: str, names: Collection[str], parts: Iterable[str], asked: str | None) -> str | None:
    """Unasked, one is taken only where some weights come in that one form alone."""
    each = [found.keys() for part in parts if (found := _by_variant(names, part))]
    known = sorted({variant for variants in each for variant in variants if variant})
    if asked is not None and asked not in known:
        raise WcompressError(f"{label} has no weights in the `variant` {asked}. It has: {', '.join(known) or 'none'}.")
    if asked is not None or all(None in variants for variants in each):
        return asked
    if len(known) > 1:
        raise WcompressError(f"{label} has its weights only in variants ({', '.join(known)}). Name one as `variant`.")
    return known[0]


def shards_of(index: Path) -> dict[str, str]:
    """The name of each, with a tensor that it holds."""
    places = read_config(index).get("weight_map")
    if not places or not isinstance(places, dict) or not all(isinstance(shard, str) for shard in places.values()):
        raise damaged(index, "it has no weight_map from tensors to files")
    first_tensors = {shard: tensor for tensor, shard in reversed(places.items())}
    for shard in first_tensors:
        # Windows' rules take either separator, so they serve on every system.
        if PureWindowsPath(shard).anchor or ".." in PureWindowsPath(shard).parts:
            raise WcompressError(f"{index} names {shard}, which is outside its folder. Put the shards beside it.")
    return first_tensors


def files_of_form(form: Path) -> list[Path]:
    """The file itself, or the shards of an index, which must all be there."""
    if not is_index(form.name):
        return [form]
    shards = shards_of(form)
    for shard, tensor in shards.items():
        if not (form.parent / shard).is_file():
            raise WcompressError(f"{form.parent / shard}, which holds {tensor}, is missing. Copy it again.")
    return sorted({form.parent / shard for shard in shards})


def safetensors_in(folder: Path, variant: str | None) -> list[Path]:
    """The files of the weights that a loader reads there. There are none if those are in another format."""
    names = [file.name for file in folder.glob("*") if file.is_file()]
    forms = forms_among(names, variant=variant)
    return files_of_form(folder / forms[0]) if forms and ".safetensors" in forms[0] else []


def _by_variant(names: Collection[str], part: str) -> dict[str | None, list[str]]:
    inside = sorted(name.removeprefix(part) for name in names if name.startswith(part))
    found: dict[str | None, list[str]] = {}
    for form in _FORMS:
        for match in filter(None, map(form.fullmatch, inside)):
            found.setdefault(match["variant"], []).append(part + match[0])
    return found
