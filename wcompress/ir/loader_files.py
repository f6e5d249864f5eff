"""The files beside a model that its loaders read: by their exact names, or because a config names them.

Nothing is matched by a part of its name, since a model's folder also holds keys, logs and data.
"""

import ast
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from ..primitives.errors import WcompressError
from ..system.text import parse_json, read_config, read_text

VOCABULARIES = frozenset(
    """
    tokenizer.json tokenizer.model tekken.json vocab.json vocab.txt merges.txt spiece.model spm.model spm_char.model
    sentencepiece.model sentencepiece.bpe.model source.spm target.spm target_vocab.json vocab-src.json vocab-tgt.json
    entity_vocab.json bpe.codes dict.txt byte_maps.json emoji.json prophetnet.tokenizer word_pronunciation.json
    word_shape.json qwen.tiktoken tiktoken.model cl100k_base.tiktoken tokenizer.model.v1 tokenizer.model.v2
    tokenizer.model.v3 tokenizer.model.v7 tokenizer.model.v7m1
    """.split()  # noqa: SIM905
)
TEMPLATES_FOLDER = "additional_chat_templates"
WEIGHTLESS_MODULES = ("Pooling", "Normalize", "Dropout")
DETECTOR_SETTINGS = ("metadata.yaml", "inference.yml", "infer_cfg.yml")  # Ultralytics' and Paddle's
_BESIDE_A_VOCABULARY = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_TEMPLATES = ("chat_template.jinja", "chat_template.json")
_SETTINGS = frozenset(
    """
    config.json generation_config.json model_index.json scheduler_config.json preprocessor_config.json
    processor_config.json video_preprocessor_config.json audio_tokenizer_config.json normalizer.json alphabet.json
    open_clip_config.json modules.json config_sentence_transformers.json sentence_bert_config.json
    sentence_roberta_config.json sentence_distilbert_config.json sentence_camembert_config.json
    sentence_albert_config.json sentence_xlm-roberta_config.json sentence_xlnet_config.json router_config.json
    custom_generate/generate.py custom_generate/requirements.txt
    """.split()  # noqa: SIM905
)
_EXACT = VOCABULARIES.union(_BESIDE_A_VOCABULARY, _TEMPLATES, _SETTINGS, DETECTOR_SETTINGS)
# No loader reads these, but a licence asks that they go with every copy.
_LEGAL = re.compile(r"(licen[cs]e([-_.](model|code|weights|apache|mit))?|notice|copying|use_policy)(\.(txt|md|rst))?")
# transformers keeps a processor's further tokenizers in folders of these names.
_TOKENIZER_FOLDERS = tuple(
    f"{name}_tokenizer" for name in ("qformer", "char", "bpe", "wp", "decoder", "question_encoder", "generator")
)
_NAMING_CODE = ("config.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json")
_PART_WEIGHTS = ("model.safetensors", "model.fp16.safetensors", "pytorch_model.bin")
_PARTS_LEFT_IN_TORCH = ("safety_checker",)
_MAX_CHARACTERS = 8_000_000


def names_near(folder: Path) -> set[str]:
    """The files in a folder, and in those of its subfolders that loaders read."""
    named, names = _folders_read(folder), set[str]()
    is_pipeline = (folder / "model_index.json").is_file()
    for entry in folder.iterdir():
        is_read = entry.name in named or (is_pipeline and any(entry.glob("openvino_*.xml")))
        files = entry.rglob("*") if is_read and entry.is_dir() else [entry]
        names |= {file.relative_to(folder).as_posix() for file in files if file.is_file()}
    return names


def read_by_loaders(folder: Path, names: Collection[str] | None = None) -> set[str]:
    """Those of the folder's files that are read beside the model's own weights and graphs.

    `names` lists a repository. Its configs name more files once they are in `folder`.
    """
    names = names_near(folder) if names is None else names
    places = {"", *_folders_read(folder)}
    if (folder / "model_index.json").is_file():  # optimum gives a part's encoder and decoder a folder each
        places |= {f"{part}_{half}" for part in parts_of_a_pipeline(folder) for half in ("encoder", "decoder")}
    found = {name for name in names if "/" not in name and _LEGAL.fullmatch(name.lower())}
    for prefix in (f"{place}/" if place else "" for place in places):
        inside = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        found |= {prefix + name for name in _read_in(folder / prefix, inside)}
    for part in parts_with_weights(folder):
        found.update([f"{part}/{name}" for name in _PART_WEIGHTS if f"{part}/{name}" in names][:1])
    return found


def is_template(name: str) -> bool:
    path = PurePosixPath(name)
    return name in _TEMPLATES or (path.parent.as_posix() == TEMPLATES_FOLDER and path.suffix == ".jinja")


def tokenizer_files(folder: Path) -> set[str]:
    """Those at the folder's top level, with the templates."""
    names = read_by_loaders(folder) if folder.is_dir() else set()
    return {name for name in names if name in VOCABULARIES or name in _BESIDE_A_VOCABULARY or is_template(name)}


def has_vocabulary(folder: Path, names: Collection[str] | None = None) -> bool:
    """At its top level. A tokenizer with code of its own may call it anything."""
    names = names_near(folder) if names is None else names
    named = (name for name in _named_in_config(folder / "tokenizer_config.json") if name in names)
    return any(named) or not VOCABULARIES.isdisjoint(names)


def parts_of_a_pipeline(folder: Path) -> list[str]:
    """Each is given as its library and its class."""
    entries = read_config(folder / "model_index.json").items()
    return [name for name, entry in entries if isinstance(entry, list) and len(entry) == 2 and _are_names(entry)]


def modules_in(folder: Path) -> dict[str, str]:
    """The class in each subfolder of a sentence-transformers model."""
    file = folder / "modules.json"
    modules = parse_json(read_text(file, 1_000_000), str(file)) if file.is_file() else []
    if not isinstance(modules, list) or not all(isinstance(module, dict) for module in modules):
        raise WcompressError(f"{file} must hold a list of objects, as sentence-transformers writes it.")
    return {str(each["path"]): str(each.get("type")).rpartition(".")[2] for each in modules if each.get("path")}


def _are_names(entry: list[object]) -> bool:
    return all(isinstance(each, str) for each in entry)


def _folders_read(folder: Path) -> set[str]:
    fixed = (TEMPLATES_FOLDER, "custom_generate", *_TOKENIZER_FOLDERS)
    beam_search = ["language_model"] if (folder / "alphabet.json").is_file() else []
    return {*fixed, *beam_search, *parts_of_a_pipeline(folder), *modules_in(folder)}


def parts_with_weights(folder: Path) -> Iterator[str]:
    """Those that no exporter turns into a graph, such as a Dense layer after the pooling."""
    yield from (name for name in parts_of_a_pipeline(folder) if name in _PARTS_LEFT_IN_TORCH)
    yield from (name for name, kind in modules_in(folder).items() if kind not in (*WEIGHTLESS_MODULES, "Transformer"))


def _read_in(place: Path, names: Collection[str]) -> set[str]:
    found = {name for name in names if name in _EXACT or is_template(name)}
    if "attrs.json" in names and "unigrams.txt" in names:  # the n-gram model of a CTC decoder, under any name
        found |= {name for name in names if name in ("attrs.json", "unigrams.txt") or name.endswith((".arpa", ".bin"))}
    pending = [name for config in _NAMING_CODE if config in names for name in _named_in_config(place / config)]
    while pending:
        if (name := pending.pop()) in names and name not in found:
            found.add(name)
            pending += _named_in_code(place / name) if name.endswith(".py") else []
    return found


def _named_in_config(file: Path) -> Iterator[str]:
    """The modules of a model's own code, and a tokenizer's vocabularies."""
    config = read_config(file)
    classes = config.get("auto_map")
    for entry in classes.values() if isinstance(classes, dict) else [classes]:
        references = entry if isinstance(entry, list) else [entry]
        yield from (f"{each.rpartition('.')[0]}.py" for each in references if isinstance(each, str))
    if file.name == "tokenizer_config.json":
        yield from (value for key, value in config.items() if _names_a_vocabulary(key) and isinstance(value, str))


def _named_in_code(file: Path) -> Iterator[str]:
    """The modules that it imports from its own folder, and the vocabularies that it declares. It is not run."""
    try:
        nodes = list(ast.walk(ast.parse(read_text(file, _MAX_CHARACTERS)))) if file.is_file() else []
    except (SyntaxError, ValueError, RecursionError) as error:
        raise WcompressError(f"{file}, which a config names, is not valid Python: {error}.") from None
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            modules = [node.module] if node.module else [alias.name for alias in node.names]
            yield from (f"{module}.py" for module in modules)
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(value, ast.Constant) and _names_a_vocabulary(key.value):
                    yield str(value.value)


def _names_a_vocabulary(key: object) -> bool:
    return isinstance(key, str) and key.endswith("_file") and key.startswith(("vocab", "merges", "tokenizer", "sp"))
