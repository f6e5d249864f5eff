"""Text records to windows of token ids."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, lru_cache
from importlib import resources
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..primitives.errors import WcompressError
from ..system.quiet import for_text_only, import_transformers
from .chats import Chat
from .dataset import Data
from .fields import Record
from .records import Passage, in_passages
from .template import ChatTemplate
from .variety import fresh_tokens, warns_if_poor

Ids = NDArray[np.int64]

BUILT_IN = "the built-in text"
POOL_TOKENS = 2_000_000  # windows are spread over this much of a dataset, from its start
_LONE_VOCABULARIES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "vocab.json", "vocab.txt")
_BATCH_CHARACTERS = 1 << 16


class Tokenizer:
    """A model folder's tokenizer, or one of transformers' that the caller holds."""

    def __init__(self, source: Any, trust_remote_code: bool = False) -> None:
        self._source, self._trust = Path(source) if isinstance(source, str) else source, trust_remote_code

    @classmethod
    def in_folder(cls, folder: Path | None, trust_remote_code: bool = False) -> "Tokenizer | None":
        return cls(folder, trust_remote_code) if folder and has_tokenizer(folder) else None

    @cached_property
    def _fast(self) -> Any:
        """Loads in a tenth of a second, where importing transformers takes several."""
        if not isinstance(self._source, Path) or not (file := self._source / "tokenizer.json").is_file():
            return None
        return _read_fast(file.resolve(), file.stat().st_mtime_ns, threading.get_ident())

    @cached_property
    def _full(self) -> Any:
        if not isinstance(self._source, Path):
            return self._source
        may_need_more = self._trust or any(self._source.glob("*processor_config.json"))
        with nullcontext() if may_need_more else for_text_only():
            return import_transformers().AutoTokenizer.from_pretrained(self._source, trust_remote_code=self._trust)

    def encode(self, text: str, special: bool = False) -> list[int]:
        text = text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
        if self._fast is not None:
            return list(self._fast.encode(text, add_special_tokens=special).ids)
        return list(self._full(text, add_special_tokens=special, verbose=False).input_ids)

    def encode_item(self, limit: int, text: str, second: str | None = None) -> dict[str, Ids]:
        """A text or a pair of them as an encoder takes it, cut to `limit` tokens. Each array is one row."""
        texts = [each.encode(errors="replace").decode() for each in (text, second) if each is not None]
        if self._fast is None:
            found = self._full(*texts, truncation=True, max_length=limit, return_token_type_ids=True)
            ids, types = found.input_ids, found.token_type_ids
        else:
            self._fast.enable_truncation(limit)
            try:
                found = self._fast.encode(*texts)
            finally:
                self._fast.no_truncation()
            ids, types = found.ids, found.type_ids
        return {"input_ids": np.array([ids], np.int64), "token_type_ids": np.array([types], np.int64)}

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before and after a text."""
        bare, framed = self.encode("a"), self.encode("a", special=True)
        start = framed.index(bare[0]) if bare and bare[0] in framed else 0
        return framed[:start], framed[start + len(bare) :]

    def decode(self, ids: list[int], special: bool = False) -> str:
        return str((self._fast or self._full).decode(ids, skip_special_tokens=not special))

    def spelling(self, token: int) -> str:
        return str((self._fast or self._full).decode([token], skip_special_tokens=False))

    @cached_property
    def _template(self) -> ChatTemplate | None:
        if isinstance(self._source, Path):
            return ChatTemplate.in_folder(self._source)
        if not getattr(self._source, "chat_template", None):
            return None
        tokens = {name: str(text) for name, text in self._source.special_tokens_map.items() if name.endswith("_token")}
        return ChatTemplate(self._source.get_chat_template(), tokens)

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def render(self, chat: Chat, prompts: bool = False, tools: Sequence[Any] = ()) -> str:
        """With `prompts`, it ends where the model's answer is to begin."""
        if not chat or self._template is None:
            return "\n".join(f"{message['role']}: {message['content']}" for message in chat)
        return self._template.render(chat, prompts, tools)


def has_tokenizer(folder: Path) -> bool:
    """With no config of its own, a tokenizer's class follows from the model's."""
    if any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json")):
        return True
    return (folder / "config.json").is_file() and any((folder / name).is_file() for name in _LONE_VOCABULARIES)


@lru_cache(1)
def _read_fast(file: Path, changed: int, thread: int) -> Any:
    """A run asks for it several times. Threads must not share one, since its truncation is switched on and off."""
    import tokenizers

    try:
        fast = tokenizers.Tokenizer.from_file(str(file))
    except Exception as error:  # the library raises no narrower kind
        raise WcompressError(f"Cannot read {file}: {error}.") from None
    fast.no_truncation()
    fast.no_padding()
    return fast


def builtin_passages(name: str) -> list[str]:
    """Short texts of many kinds: "calibration", or "evaluation" and "chats", which share nothing with it."""
    return resources.files(__package__).joinpath(f"{name}.txt").read_text(encoding="utf-8").strip().split("\n%%\n")


def token_pool(records: Iterable[Record], tokenizer: Tokenizer, least: int = 0) -> NDArray[np.int32]:
    """The records' tokens in a row, up to a limit that keeps time and memory apart from the dataset's size."""
    pieces, count, limit = [np.zeros(0, np.int32)], 0, max(least, POOL_TOKENS)
    for text in _batches(records, tokenizer):
        pieces.append(np.array(tokenizer.encode(text), np.int32))
        count += len(pieces[-1])
        if count >= limit:
            break
    return np.concatenate(pieces)[:limit]


def _batches(records: Iterable[Record], tokenizer: Tokenizer) -> Iterator[str]:
    batch, size, started = list[str](), 0, False
    for record in records:
        text = record if isinstance(record, str) else tokenizer.render(record)
        if not text.strip() and not isinstance(record, Passage):
            continue
        batch += ["\n\n"] if started and not isinstance(record, Passage) else []
        for piece in in_passages(text):
            batch.append(piece)
            size, started = size + len(piece), True
            if size >= _BATCH_CHARACTERS // 2:
                yield "".join(batch)
                batch, size = [], 0
    yield "".join(batch)


def spread_windows(pool: NDArray[Any], count: int, length: int) -> Ids:
    """Up to `count` evenly spaced windows that do not overlap. A short pool gives fewer, or one shorter one."""
    length = min(length, len(pool))
    starts = np.linspace(0, len(pool) - length, min(count, len(pool) // length)).astype(int)
    return np.array([pool[start : start + length] for start in starts], np.int64)


def text_windows(tokenizer: Tokenizer | None, data: Data, count: int, length: int, framed: bool) -> Ids:
    """With `framed`, each window has the tokenizer's special tokens around it."""
    if tokenizer is None:
        raise WcompressError("Text needs the model's tokenizer: in its folder, or as tokenizer=.")
    pool = token_pool(data.items, tokenizer, count * length)
    if not len(pool):
        _refuse_empty(data, tokenizer)
    return _windows(pool, tokenizer.frame if framed else ([], []), count, length)


def _refuse_empty(data: Data, tokenizer: Tokenizer) -> NoReturn:
    if not tokenizer.encode("Some text"):
        raise WcompressError("The model's tokenizer turns text into no tokens. Put the real one in the model's folder.")
    raise WcompressError(f"The dataset {data.name} holds no text.")


def _windows(pool: NDArray[Any], frame: tuple[list[int], list[int]], count: int, length: int) -> Ids:
    before, after = frame
    windows = spread_windows(pool, count, max(1, length - len(before) - len(after)))
    return np.array([[*before, *window, *after] for window in windows], np.int64)


def builtin_windows(tokenizer: Tokenizer, purpose: str, count: int, length: int) -> Ids:
    return text_windows(tokenizer, Data("text", BUILT_IN, builtin_passages(purpose)), count, length, framed=True)


def varied_windows(tokenizer: Tokenizer | None, data: Data, count: int, length: int, purpose: str) -> tuple[str, Ids]:
    """Framed windows to fit a model to, and what they are of: the dataset, and the built-in text if that is poor."""
    windows = text_windows(tokenizer, data, count, length, framed=True)
    assert tokenizer is not None
    before, after = tokenizer.frame
    bare = list(windows[:, len(before) : windows.shape[1] - len(after)])
    if not warns_if_poor(data.name, bare, count * (length - len(before) - len(after)), BUILT_IN):
        return data.name, windows
    # Its repeats are left out, or they would outweigh all that is added.
    added = token_pool(builtin_passages(purpose), tokenizer)
    pool = np.concatenate([fresh_tokens(bare)[: len(added)], added])
    return f"{data.name} and {BUILT_IN}", _windows(pool, tokenizer.frame, count, length)
