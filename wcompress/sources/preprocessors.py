"""Gives an export the checkpoint's own tokenizer, template and processor files: all of them, and no others.

optimum saves only what transformers' Auto classes load, as those have understood it, and passes over their failures.
"""

import shutil
from pathlib import Path

from ..ir.companions import TOKENIZER_IR
from ..ir.loader_files import TEMPLATES_FOLDER, has_vocabulary, read_by_loaders, tokenizer_files
from ..system.text import parse_json, read_text

_OF_A_TOKENIZER = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_FEWEST_WORDS = 10  # a tokenizer that is made from no files has a word or two besides its special tokens


def complete_export(folder: Path, output: Path) -> list[str]:
    """Returns what the user should be told."""
    is_pipeline, notes = (folder / "model_index.json").is_file(), []
    places = [Path(), *(Path(each.name) for each in output.glob("tokenizer*") if is_pipeline and each.is_dir())]
    without = [place for place in places if _has_no_tokenizer(folder / place, output / place)]
    for place in places:
        _remove_tokenizer(output / place)
    for name in sorted(read_by_loaders(folder)):
        if not (output / name).exists() and not _is_of_an_exported_part(name, output):
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, output / name)
    for place in without:
        for name in (*_OF_A_TOKENIZER, *TOKENIZER_IR):
            (output / place / name).unlink(missing_ok=True)
        if (folder / place / "tokenizer_config.json").exists():
            notes.append(
                f"{folder / place} has a tokenizer_config.json but no vocabulary, so the output has no tokenizer. "
                "Put the model's tokenizer.json beside it."
            )
    return notes


def _is_of_an_exported_part(name: str, output: Path) -> bool:
    """The exporter writes the configs of a pipeline's models, and gives a part with a decoder other folders."""
    part, _, rest = name.partition("/")
    return bool(rest) and (output / f"{part}_decoder").is_dir()


def _remove_tokenizer(folder: Path) -> None:
    for name in tokenizer_files(folder):
        (folder / name).unlink()
    shutil.rmtree(folder / TEMPLATES_FOLDER, ignore_errors=True)


def _has_no_tokenizer(original: Path, exported: Path) -> bool:
    """With no vocabulary to read, transformers 5 makes an empty tokenizer. One that works on bytes needs none."""
    if original.is_dir() and has_vocabulary(original):
        return False
    saved = exported / "tokenizer.json"
    return _is_empty(saved) if saved.exists() else not (exported / "tokenizer_config.json").exists()


def _is_empty(file: Path) -> bool:
    tokenizer = parse_json(read_text(file, 1_000_000_000), str(file))
    vocabulary = tokenizer["model"].get("vocab", ())
    words = set(vocabulary) if isinstance(vocabulary, dict) else {word for word, _score in vocabulary}
    return len(words - {token["content"] for token in tokenizer["added_tokens"]}) < _FEWEST_WORDS
