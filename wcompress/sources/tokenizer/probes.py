"""Compares a tokenizer with its reference, on texts that have shown converters' faults."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ...data.template import ChatTemplate, named_tokens
from ...primitives.errors import WcompressError
from ...system.text import read_config
from .reference import Reference

CHAT = (
    {"role": "user", "content": "What is the capital of France?"},
    {"role": "assistant", "content": "It is Paris"},
    {"role": "user", "content": "And that of Peru?"},
)
_LEADING_SPACE = " a leading space"
_TEXTS = (
    "What is the capital of France?",
    "It's 3.14159, isn't it? We DON'T know: 1,000,000 or 12345678.",
    "two  spaces and   three, a  a",
    _LEADING_SPACE,
    "a trailing space ",
    "def f(x):\n    if x:\n        return 1\n\treturn x . y\n",
    "one\n\ntwo\r\nthree",
    "Größe, café, naïve, ñandú",
    "Привет, мир! Καλημέρα",
    "你好，世界。こんにちは 안녕하세요",  # noqa: RUF001
    "مرحبا بالعالم नमस्ते สวัสดี",
    "emoji 🙂 → €5",
)
_NEWEST_ADDED = 3
_TIDIED = re.compile(r" (?=[.,!?']|n't)|(?<=') ")  # what clean_up_tokenization_spaces takes out


@dataclass(frozen=True)
class Tried:
    """A tokenizer that is to be compared."""

    encode: Callable[[str], list[int]]
    framed: Callable[[str], list[int]]
    decode: Callable[[Sequence[int]], str] | None


class Probes:
    """The texts, and what the source's files make of them before any is mended."""

    def __init__(self, reference: Reference, folder: Path, reads_captions: bool = False) -> None:
        """A tokenizer that `reads_captions` gets no special token within a text, unless it has a template."""
        self._reference, self._config = reference, read_config(folder / "tokenizer_config.json")
        self._named, self._template = named_tokens(folder), ChatTemplate.in_folder(folder)
        # The forms of a tokenizer that drops spaces disagree on one at either end of a text.
        self._keeps_spaces = reference.encode("a  b") != reference.encode("a b")
        self._added = self._some_added(with_special=not reads_captions or self._template is not None)

    def difference(self, tried: Tried) -> str | None:
        """The first that is found, as a clause."""
        return next(chain(self._in_encoding(tried), self._in_decoding(tried)), None)

    def _in_encoding(self, tried: Tried) -> Iterator[str]:
        reference = self._reference
        for text in (*self._plain_texts(), *self._marked_texts()):
            if tried.encode(text) != reference.encode(text):
                yield f"splits {text!r:.60} otherwise than its {reference.file} does"
        for token in self._added:
            if reference.vocabulary[token] not in tried.encode(token):
                yield f"does not read {token!r} as one token"
        if not self._is_framed_rightly(tried.framed(_TEXTS[0])):
            yield "puts other special tokens around a text than its files say"

    def _in_decoding(self, tried: Tried) -> Iterator[str]:
        if tried.decode is None:
            return
        reference, may_tidy = self._reference, self._config.get("clean_up_tokenization_spaces") is not False
        for ids in map(reference.encode, self._plain_texts()):
            got, wanted = tried.decode(ids), reference.decode(ids)
            if _comparable(got, may_tidy) != _comparable(wanted, may_tidy) and _is_known(ids, reference):
                yield f"writes {got!r:.60} where its {reference.file} writes {wanted!r:.60}"

    def _plain_texts(self) -> list[str]:
        if not self._keeps_spaces:
            return [text.strip() for text in _TEXTS]
        # Such a config asks that a text which begins with a space get no second one, and SentencePiece would add it.
        departs = self._config.get("legacy") is False and not self._reference.reads_added
        return [text for text in _TEXTS if not (departs and text == _LEADING_SPACE)]

    def _marked_texts(self) -> Iterator[str]:
        if not self._reference.reads_added:
            return
        for token in self._added:
            yield f"a{token}b"
            yield from (f"a {token} b", f"{token}\nuser\nHello{token}\n") if self._keeps_spaces else ()
        if self._keeps_spaces and self._template:
            with suppress(WcompressError):
                yield self._template.render(CHAT, prompts=True)

    def _some_added(self, with_special: bool) -> list[str]:
        """Those of the template, those with a role, and the newest of the others."""
        added = [
            token for token, special in self._reference.added.items() if token.strip() and (with_special or not special)
        ]
        used = [token for token in added if self._template and token in self._template.source]
        newest = sorted(added, key=self._reference.vocabulary.__getitem__)[-_NEWEST_ADDED:]
        named = [token for token in self._named.values() if token in added]
        return list(dict.fromkeys([*used, *named, *newest]))

    def _is_framed_rightly(self, ids: list[int]) -> bool:
        """Where the config and tokenizer.json may disagree, the loaders do too, so only a missing start counts."""
        config, framed = self._config, self._reference.framed
        start = self._reference.vocabulary.get(self._named.get("bos_token", ""))
        if config.get("add_bos_token") and start is not None:
            return ids[:1] == [start]
        is_stated_twice = "add_bos_token" in config or "add_eos_token" in config
        return is_stated_twice or framed is None or ids == framed(_TEXTS[0])


def _is_known(ids: Sequence[int], reference: Reference) -> bool:
    """Each library has its own way to write the token for unknown text."""
    specials = {reference.vocabulary[token] for token, is_special in reference.added.items() if is_special}
    return specials.isdisjoint(ids) and "\N{DOUBLE QUESTION MARK}" not in reference.decode(ids)


def _comparable(text: str, may_tidy: bool) -> str:
    return (_TIDIED.sub("", text) if may_tidy else text).strip(" ")
