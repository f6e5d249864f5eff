"""Takes the paths of the maker's machine out of a model's configs and rt_info, which are published with it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import openvino as ov

from ..ir.loader_files import DETECTOR_SETTINGS, VOCABULARIES
from ..primitives.errors import WcompressError
from ..system.text import parse_json, read_text

_START = r"(?:/[^\s/]+/|~[/\\]|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\\w|file:)"
_PATH = re.compile(_START)
_FOLDERS_IN_A_SENTENCE = re.compile(rf"(?<=\s)(?={_START}).*[/\\]")
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_ORIGINS = ("_name_or_path", "name_or_path")
# What these hold is text for the model, and a class may well be called /m/09x0r.
_OF_TEXT = re.compile(r"label|^names$|token(s|s_decoder)?$|template|^prompts?$|_map$|^simplified")
_MAX_CHARACTERS = 64_000_000


def remove_paths(file: Path) -> None:
    """A file that holds none stays as it is, byte for byte."""
    with suppress(WcompressError):  # one that no loader can read does not cost the user a finished model
        if file.name in DETECTOR_SETTINGS:
            _from_yaml(file)
        elif file.suffix == ".json" and file.name not in VOCABULARIES:
            _from_json(file)


def remove_paths_from_info(model: ov.Model) -> None:
    """Converters note their input there, and a detector the data that it was trained on."""
    for section in ("conversion_parameters", "framework", "model_info"):
        stated = model.get_rt_info(section).value if model.has_rt_info(section) else None
        if isinstance(stated, dict) and (public := _without_paths(stated)) != stated:
            model.set_rt_info(public, section)


def _from_json(file: Path) -> None:
    stated = parse_json(read_text(file, _MAX_CHARACTERS), file.name)
    if (public := _without_paths(stated)) != stated:
        file.write_text(json.dumps(public, indent=2) + "\n", encoding="utf-8", newline="\n")


def _from_yaml(file: Path) -> None:
    import yaml

    with suppress(yaml.YAMLError, RecursionError):
        stated = yaml.safe_load(read_text(file, _MAX_CHARACTERS))
        if (public := _without_paths(stated)) != stated:
            text = yaml.safe_dump(public, sort_keys=False, allow_unicode=True)
            file.write_text(text, encoding="utf-8", newline="\n")


def _without_paths(value: Any, key: object = "") -> Any:
    if _OF_TEXT.search(str(key)):
        return value
    if isinstance(value, dict):
        return {name: _without_paths(each, name) for name, each in value.items() if not _is_a_path(each, name)}
    if isinstance(value, list):
        return [_without_paths(each, key) for each in value if not _is_a_path(each, key)]
    return _FOLDERS_IN_A_SENTENCE.sub("", value) if key == "description" and isinstance(value, str) else value


def _is_a_path(value: object, key: object) -> bool:
    if not isinstance(value, str) or not value or _OF_TEXT.search(str(key)):
        return False
    is_named_so = key in _ORIGINS or str(key).endswith(("_file", "_dir", "_path"))
    return bool(_PATH.match(value) or (is_named_so and not _HUB_ID.fullmatch(value)))
