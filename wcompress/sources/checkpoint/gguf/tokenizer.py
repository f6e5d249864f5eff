"""A GGUF file's vocabulary, as the files of a Hugging Face tokenizer that splits text as llama.cpp does."""

import re
from dataclasses import dataclass
from typing import Any

from ...tokenizer.pieces import framing, steps_of_sentencepiece
from ..tensors import damaged
from .fields import Fields
from .splitting import BYTE_LEVEL, SPLITTINGS

Json = dict[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
# A file names one token that ends the text, but a chat model may stop at another. llama.cpp knows them by their text.
_ENDINGS = (
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>"),
    *("<end_of_turn>", "<eos>", "<|end_of_turn|>", "<end_of_utterance>", "<EOT>", "<|EOT|>"),
    *("<turn|>", "<|tool_response>", "<|return|>", "<|call|>"),
)
_OPENINGS = ("<start_of_turn>", "<|im_start|>", "<|start_header_id|>", "<|end_header_id|>")
_MARK = re.compile(r"<\|\w+\|>")
_NEVER_STRIPPING = ("<unk>", "<s>", "<|endoftext|>")


@dataclass(frozen=True)
class Tokenizer:
    files: dict[str, Json]
    token_ids: Json  # for the config and the generation config


def tokenizer_of(fields: Fields, strips_after_special_tokens: bool, context: int, embedded: int) -> Tokenizer:
    """`fields` are those under "tokenizer", and `embedded` is how many tokens the model has."""
    if (model := fields.get("ggml.model", "none")) in ("none", "no_vocab"):
        return Tokenizer({}, {f"{role}_token_id": None for role in ("bos", "eos", "pad")})
    if model not in _STEPS:
        raise fields.file.refusal(f"its tokenizer is of the kind {model}")
    tokens, is_piecewise = fields.items("ggml.tokens", str), model == "llama"
    if len(tokens) > embedded:
        raise damaged(fields.file.path, f"its tokenizer has {len(tokens)} tokens, and its embedding {embedded}")
    stated = fields.items("ggml.token_type", int, len(tokens))
    kinds = _with_control_tokens(tokens, stated, fields.optional("chat_template", str) or "")
    vocabulary: dict[str, int] = {}
    for index, token in enumerate(tokens):
        vocabulary.setdefault(token, index)
    steps, adds_start = _STEPS[model](fields, tokens, kinds, vocabulary)
    ids = _special_ids(fields, len(tokens), {"unk": 0, "bos": 1, "eos": 2} if is_piecewise else {})
    names = {role: tokens[index] for role, index in ids.items()}
    adds = {"bos": fields.get("ggml.add_bos_token", adds_start), "eos": fields.get("ggml.add_eos_token", False)}
    added = {role: (names[role], ids[role]) for role in adds if adds[role] and role in ids}
    strips = is_piecewise and strips_after_special_tokens
    whole = {
        token: _added_token(token, index, kind != _USER_DEFINED, strips and token not in _NEVER_STRIPPING)
        for index, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if token and vocabulary[token] == index and kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    }
    steps["model"] |= {"type": "BPE", "vocab": vocabulary, "unk_token": names.get("unk") if is_piecewise else None}
    definition = {"version": "1.0", "added_tokens": list(whole.values()), "post_processor": framing(added), **steps}
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": context,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **{f"{role}_token": name for role, name in names.items()},
        **{f"add_{role}_token": role in added for role in adds},
        **_chat_templates(fields),
    }
    named = [ids.get("eos"), *(fields.optional(f"ggml.{role}_token_id", int) for role in ("eot", "eom"))]
    # In gpt-oss's format, <|end|> only closes the thoughts that come before the answer.
    endings = [each for each in _ENDINGS if each in whole and not (each == "<|end|>" and "<|return|>" in whole)]
    ends = [*(each for each in named if each is not None), *(vocabulary[each] for each in endings)]
    ends = [each for each in dict.fromkeys(ends) if each in range(len(tokens))]
    token_ids = {
        "bos_token_id": ids.get("bos"),
        "eos_token_id": ends if len(ends) > 1 else next(iter(ends), None),
        "pad_token_id": ids.get("pad"),
    }
    return Tokenizer({"tokenizer.json": definition, "tokenizer_config.json": settings}, token_ids)


def _with_control_tokens(tokens: list[str], kinds: list[int], template: str) -> list[int]:
    """Converters have typed the marks of a turn as ordinary pieces. llama.cpp mends the endings as it loads them."""
    marks = {*_ENDINGS, *_OPENINGS, *_MARK.findall(template)}
    return [_CONTROL if kind == _NORMAL and token in marks else kind for token, kind in zip(tokens, kinds, strict=True)]


def _special_ids(fields: Fields, count: int, defaults: dict[str, int]) -> dict[str, int]:
    given = {role: fields.get(f"ggml.{key}_token_id", defaults.get(role, -1)) for role, key in _ROLES.items()}
    return {role: index for role, index in given.items() if index in range(count)}


def _added_token(content: str, index: int, is_special: bool, strips: bool) -> Json:
    matching = {"single_word": False, "lstrip": False, "rstrip": strips, "normalized": False}
    return {"id": index, "content": content, **matching, "special": is_special}


def _byte_level(fields: Fields, tokens: list[str], kinds: list[int], vocabulary: dict[str, int]) -> tuple[Json, bool]:
    """The tokenizer's steps, and whether a text starts with a special token unless the file says otherwise."""
    if (name := fields.get("ggml.pre", "default")) not in SPLITTINGS:
        raise fields.file.refusal(f"its tokenizer splits text by the rule '{name}', which is not known")
    splitting, merges = SPLITTINGS[name], _merges(fields, vocabulary)
    steps = {
        "normalizer": {"type": "NFC"} if splitting.composes else None,
        "pre_tokenizer": splitting.pre_tokenizer,
        "model": {"merges": merges, "ignore_merges": splitting.prefers_whole_words},
        "decoder": BYTE_LEVEL,
    }
    return steps, splitting.adds_start


def _sentencepiece(
    fields: Fields, tokens: list[str], kinds: list[int], vocabulary: dict[str, int]
) -> tuple[Json, bool]:
    if fields.get("ggml.remove_extra_whitespaces", False) or fields.raw("ggml.precompiled_charsmap"):
        raise fields.file.refusal("its tokenizer normalizes text by rules of its own")
    scores, adds_space = fields.items("ggml.scores", float, len(tokens)), fields.get("ggml.add_space_prefix", True)
    pieces = {token: scores[index] for token, index in vocabulary.items() if kinds[index] == _NORMAL}
    return steps_of_sentencepiece(pieces, adds_space), True


def _gemma_4(fields: Fields, tokens: list[str], kinds: list[int], vocabulary: dict[str, int]) -> tuple[Json, bool]:
    """It spells text as SentencePiece does, and lists its merges."""
    steps = steps_of_sentencepiece({}, fields.get("ggml.add_space_prefix", False))
    steps["model"] |= {"merges": [merge.split(" ", 1) for merge in _merges(fields, vocabulary)]}
    return steps, True


def _merges(fields: Fields, vocabulary: dict[str, int]) -> list[str]:
    for merge in (merges := fields.items("ggml.merges", str)):
        left, _, right = merge.partition(" ")
        if left not in vocabulary or right not in vocabulary or left + right not in vocabulary:
            raise damaged(fields.file.path, f"its tokenizer merges {merge!r}, which is not in its vocabulary")
    return merges


_STEPS = {"gpt2": _byte_level, "llama": _sentencepiece, "gemma4": _gemma_4}


def _chat_templates(fields: Fields) -> Json:
    default, others = fields.optional("chat_template", str), fields.under("chat_template.")
    if not others:
        return {"chat_template": default} if default else {}
    named = {"default": default, **others}
    return {"chat_template": [{"name": name, "template": text} for name, text in named.items() if text]}
