"""Rewrites a tokenizer's files so that every version of transformers loads it as its own vocabulary defines it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...data.template import named_tokens
from ...system.text import read_config
from .pieces import SPACE, Json, framing, steps_of_sentencepiece
from .reference import Reference, added_tokens, is_sentencepiece, sentencepiece_in

_GENERIC_CLASS = "PreTrainedTokenizerFast"  # it takes tokenizer.json as it is
_OF_A_CLASS = ("legacy", "add_prefix_space", "from_slow", "sp_model_kwargs")  # each has that file rebuilt
_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
_NORMAL, _USER_DEFINED, _BPE = 1, 4, 2


def mend(folder: Path, reference: Reference, loaded: Any | None) -> bool:
    """False if the files allow no mending. `loaded` is transformers' tokenizer, whose class has defaults of its own."""
    of_the_class = {name: text for name, text in getattr(loaded, "special_tokens_map", {}).items() if name in _ROLES}
    named = {name: text for name, text in of_the_class.items() if text in reference.vocabulary} | named_tokens(folder)
    config = named | read_config(folder / "tokenizer_config.json")
    if (folder / "tokenizer.json").is_file():
        definition = json.loads((folder / "tokenizer.json").read_bytes())
        is_changed = _frame_as_configured(definition, config, named, reference)
    elif is_sentencepiece(folder / "tokenizer.model") and (definition := _of_sentencepiece(folder, reference, named)):
        config = {"add_bos_token": "bos_token" in named, **config}  # as Llama's and Gemma's classes do
        _frame_as_configured(definition, config, named, reference)
        is_changed = True
    else:
        return False
    if is_changed:
        write_json(folder / "tokenizer.json", definition, indent=None)
    config = {name: value for name, value in config.items() if name not in _OF_A_CLASS}
    inputs = getattr(loaded, "model_input_names", ["input_ids", "attention_mask"])
    config |= {"tokenizer_class": _GENERIC_CLASS, "model_input_names": inputs}
    write_json(folder / "tokenizer_config.json", config)
    return True


def write_json(file: Path, content: Json, indent: int | None = 2) -> None:
    file.write_text(json.dumps(content, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8", newline="\n")


def _frame_as_configured(definition: Json, config: Json, texts: Mapping[str, str], reference: Reference) -> bool:
    """The generic class takes the start and end tokens from tokenizer.json alone. Says whether that was changed."""
    wanted = {role: texts.get(f"{role}_token", "") for role in ("bos", "eos") if config.get(f"add_{role}_token")}
    added = {role: (text, reference.vocabulary[text]) for role, text in wanted.items() if text in reference.vocabulary}
    present = reference.framed("a") if reference.framed else []
    if all(index in present for _, index in added.values()):
        return False
    definition["post_processor"] = framing(added)
    return True


def _of_sentencepiece(folder: Path, reference: Reference, named: Mapping[str, str]) -> Json | None:
    model = sentencepiece_in(folder)
    rules = model.normalizer_spec
    if model.trainer_spec.model_type != _BPE or rules.precompiled_charsmap:
        return None
    scores = {each.piece: each.score for each in model.pieces if each.type in (_NORMAL, _USER_DEFINED)}
    config = read_config(folder / "tokenizer_config.json")
    adds_space = rules.add_dummy_prefix
    steps = steps_of_sentencepiece(scores, adds_space)
    if adds_space and config.get("legacy") is False:  # the space goes before a text, and not after each special token
        first = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "first", "split": False}
        steps |= {"normalizer": None, "pre_tokenizer": first}
    elif rules.remove_extra_whitespaces:
        squeezing = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
        steps["normalizer"]["normalizers"].insert(0, squeezing)
    pieces = {each.piece: index for index, each in enumerate(model.pieces)}
    unknown = model.pieces[model.trainer_spec.unk_id].piece
    steps["model"] |= {"type": "BPE", "vocab": pieces, "unk_token": unknown}
    steps["model"]["byte_fallback"] = model.trainer_spec.byte_fallback
    whole = {each.piece: False for each in model.pieces if each.type == _USER_DEFINED and SPACE not in each.piece}
    stated = {token["content"]: token for token in added_tokens(folder).values()}
    matching = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    specials = whole | dict(reference.added) | dict.fromkeys([unknown, *named.values()], True)
    added = [
        {**matching, **stated.get(text, {}), "id": reference.vocabulary[text], "content": text, "special": is_special}
        for text, is_special in specials.items()
        if text in reference.vocabulary
    ]
    return {"version": "1.0", "added_tokens": sorted(added, key=lambda token: token["id"]), **steps}
