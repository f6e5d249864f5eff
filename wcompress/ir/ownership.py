"""Which of a folder's files are its model's own. All others are the user's.

They are known by their names, or by the list that the folder's record keeps of what was written with the model.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from hashlib import file_digest
from pathlib import Path
from typing import Any

from ..primitives.errors import WcompressError
from ..system.places import is_direct, is_link, is_real_folder, names_in
from ..system.text import parse_json, read_text

RECORD = "wcompress.json"
CARD = "README.md"
_MAX_JSON_BYTES = 128_000_000
_TEMPLATES = "additional_chat_templates"
_MODEL_FILE = re.compile(
    r"""
    openvino_(\w+_)?(model|model_text|model_vision|tokenizer|detokenizer)\.(xml|bin)
    | wcompress\.json
    | (config|model_index|modules|config_sentence_transformers)\.json
    | (openvino|generation|scheduler|tokenizer|sentence_bert|open_clip|processor|(\w+_)?preprocessor)_config\.json
    | (tokenizer|special_tokens_map|added_tokens|vocab|normalizer|tekken)\.json | (vocab|merges)\.txt
    | (tokenizer|spiece|spm|sentencepiece(\.bpe)?)\.model | (source|target)\.spm | \w+\.tiktoken
    | chat_template\.(jinja|json)
    """,
    re.VERBOSE,
)
_OTHER_PART = re.compile(r"openvino_(?!model_)\w+\.(xml|bin)")  # openvino_model_fp32.xml is somebody's copy
_OTHER_WEIGHTS = {  # their names, and how such files begin
    r".+\.safetensors": rb".{8}\{",
    r"((diffusion_)?pytorch|adapter)_model.*\.bin": rb"PK|\x80",
    r".+\.onnx": rb"\x08",
    r"tf_model.*\.h5|flax_model.*\.msgpack": rb"[\x80-\xff]",
}
_CONFIG_KEYS = {"model_type", "architectures", "architecture", "transformers_version", "_class_name"}

Listing = Mapping[str, str | None]  # by name, a digest of each file that its name does not show to be a model's


def is_model_name(name: str) -> bool:
    """Of a file that loaders look for."""
    path = Path(name)
    is_template = path.parent.name == _TEMPLATES and path.suffix == ".jinja"
    return is_template or bool(_MODEL_FILE.fullmatch(path.name))


def own_files(folder: Path) -> set[str]:
    """A link counts as a file, and is never followed."""
    own = {name for name, digest in listing_in(folder).items() if _is_as_listed(folder, name, digest)}
    for place in model_folders(folder):
        if place != folder and is_link(place):
            own.add(place.name)
        else:
            own |= {file.relative_to(folder).as_posix() for file in place.iterdir() if _is_known(file)}
    return own


def weights_of_another_model(folder: Path, own: Collection[str]) -> Path | None:
    """A file of weights that is not among `own`, and that lies beside a config or a tokenizer that is."""
    for place in filter(is_real_folder, model_folders(folder)):
        names = {file.relative_to(folder).as_posix(): file for file in sorted(place.iterdir())}
        settings = (file.name for name, file in names.items() if name in own and is_model_name(name))
        if any(not name.startswith("openvino_") and name != RECORD for name in settings):
            for name, file in names.items():
                if name not in own and _holds_weights(file):
                    return file
    return None


def _holds_weights(file: Path) -> bool:
    start = next((start for pattern, start in _OTHER_WEIGHTS.items() if re.fullmatch(pattern, file.name.lower())), None)
    if start is None or not file.is_file():
        return False
    with file.open("rb") as opened:
        return bool(re.match(start, opened.read(16), re.DOTALL))


def model_folders(folder: Path) -> Iterator[Path]:
    """The folder, and those in it that its model names: a pipeline's parts, pooling, and further chat templates."""
    yield folder
    index, modules = _json(folder / "model_index.json", dict), _json(folder / "modules.json", list)
    names = [name for name, entry in index.items() if isinstance(entry, list) and any(entry)]
    names += [module.get("path") for module in modules if isinstance(module, dict)]
    yield from (path for path in sorted(folder.iterdir()) if path.name in (*names, _TEMPLATES) and path.is_dir())


def is_own(folder: Path, name: str) -> bool:
    """Whether the record lists the file, as it is now."""
    listing = listing_in(folder)
    return name in listing and _is_as_listed(folder, name, listing[name])


def listing_of(draft: Path) -> Listing:
    """Of a folder that holds a new model and nothing else."""
    files = (name for name in names_in(draft) if name != RECORD and (draft / name).is_file())
    return {name: None if _needs_no_digest(name) else _digest(draft / name) for name in files}


def listing_in(folder: Path) -> Listing:
    listing = _json(folder / RECORD, dict).get("files")
    return listing if isinstance(listing, dict) else {}


def add_listing(draft: Path, listing: Listing) -> None:
    """To the record of a folder that is not yet in its place."""
    record = json.loads((draft / RECORD).read_bytes()) | {"files": listing}
    (draft / RECORD).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8", newline="\n")


def _is_as_listed(folder: Path, name: str, digest: object) -> bool:
    """A copied file that has been edited since is the user's."""
    if not is_direct(folder, name) or any(part.startswith(".") for part in Path(name).parts):
        return False
    file = folder / name
    return os.path.isfile(file) and (_needs_no_digest(name) or _digest(file) == digest)


def _is_known(file: Path) -> bool:
    if is_real_folder(file):
        return False
    if file.name == "config.json":  # any program may have one
        config = _json(file, dict)
        return not config or any(key in _CONFIG_KEYS or key.startswith("pooling_mode") for key in config)
    is_pair = _OTHER_PART.fullmatch(file.name) and all(file.with_suffix(end).exists() for end in (".xml", ".bin"))
    return bool(is_pair) or is_model_name(str(file))


def _needs_no_digest(name: str) -> bool:
    path = Path(name)
    return is_model_name(name) or (path.name.startswith("openvino_") and path.suffix in (".xml", ".bin"))


def _digest(file: Path) -> str:
    with file.open("rb") as data:
        return file_digest(data, "sha256").hexdigest()


def _json(file: Path, kind: type) -> Any:
    """Empty if the file is absent or damaged, since a broken model must be replaceable too."""
    try:
        value = parse_json(read_text(file, _MAX_JSON_BYTES), str(file)) if file.is_file() else None
    except WcompressError:
        return kind()
    return value if isinstance(value, kind) else kind()
