"""How byte-level tokenizers split text before they merge. A GGUF file gives only the rule's name."""

from dataclasses import dataclass
from typing import Any

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_MARKED = r"\p{L}\p{M}"  # letters, and their accents
_ONE_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"


@dataclass(frozen=True)
class Splitting:
    pre_tokenizer: dict[str, Any]
    prefers_whole_words: bool = False  # a word that is in the vocabulary is not merged from its letters
    adds_start: bool = False
    composes: bool = False  # text is brought into Unicode's form NFC


def _by(*alternatives: str) -> dict[str, Any]:
    split = {"type": "Split", "pattern": {"Regex": "|".join(alternatives)}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, {**BYTE_LEVEL, "use_regex": False}]}


def _by_words(digits: str, letters: str = r"\p{L}") -> dict[str, Any]:
    return _by(_CONTRACTION, f"{_LEAD}[{letters}]+", digits, rf" ?[^\s{letters}\p{{N}}]+[\r\n]*", _SPACES)


def _by_letter_case(digits: str, ending: str) -> dict[str, Any]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}", f"{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return _by(*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", _SPACES)


_DIGITS_FIRST = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL]}

# Numbers are cut out first, then runs of Chinese and Japanese, and then words.
_DEEPSEEK = {
    "type": "Sequence",
    "pretokenizers": [
        *(_by(pattern)["pretokenizers"][0] for pattern in (_THREE_DIGITS, "[\u4e00-\u9fa5\u3040-\u30ff]+")),
        *_by(
            r"[!-/:-@\[-`{-~][A-Za-z]+",
            rf"[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[{_MARKED}]+",
            r" ?[\p{P}\p{S}]+[\r\n]*",
            _SPACES,
        )["pretokenizers"],
    ],
}
SPLITTINGS = {
    name: splitting
    for names, splitting in (
        (("gpt-2", "phi-2"), Splitting(BYTE_LEVEL)),
        (("smollm", "starcoder", "refact"), Splitting(_DIGITS_FIRST)),
        (("llama-bpe", "llama3", "llama-v3", "lfm2"), Splitting(_by_words(_THREE_DIGITS), True, True)),
        (("dbrx", "smaug-bpe"), Splitting(_by_words(_THREE_DIGITS))),
        (("qwen2", "deepseek-r1-qwen"), Splitting(_by_words(_ONE_DIGIT), composes=True)),
        (("qwen35",), Splitting(_by_words(_ONE_DIGIT, _MARKED), composes=True)),
        (("deepseek-v3",), Splitting(_DEEPSEEK)),
        (("tekken", "pixtral"), Splitting(_by_letter_case(_ONE_DIGIT, ""), True, True)),
        (("gpt-4o",), Splitting(_by_letter_case(_THREE_DIGITS, f"{_CONTRACTION}?"))),
    )
    for name in names
}
