"""How a source's own files split text. transformers 5 may differ: it rebuilds a tokenizer by its class's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...data.template import named_tokens
from ...primitives.errors import WcompressError
from ...system.text import read_config

_MATCHING = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class Reference:
    file: str  # that decides
    encode: Callable[[str], list[int]]  # with no special tokens around the text
    decode: Callable[[Sequence[int]], str]
    vocabulary: Mapping[str, int]
    added: Mapping[str, bool]  # the tokens that are matched whole, and whether each is special
    framed: Callable[[str], list[int]] | None = None  # with those special tokens, if the file says which
    reads_added: bool = True  # whether `encode` knows them


def reference_in(folder: Path, load: Callable[[], Any]) -> Reference:
    """`load` gives transformers' tokenizer, which decides if it has code of its own, or if no one file does."""
    if not has_own_code(folder):
        if (folder / "tokenizer.json").is_file():
            return _of_tokenizers(folder)
        if is_sentencepiece(folder / "tokenizer.model"):
            return _of_sentencepiece(folder)
    return _of_transformers(load())


def has_own_code(folder: Path) -> bool:
    return bool(read_config(folder / "tokenizer_config.json").get("auto_map"))


def is_sentencepiece(file: Path) -> bool:
    """tiktoken's vocabularies go by that name too, and are text."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(1) == b"\n"


def sentencepiece_in(folder: Path) -> Any:
    """Its tokenizer.model, which puts a space before a text unless the config says otherwise."""
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString((folder / "tokenizer.model").read_bytes())
    if read_config(folder / "tokenizer_config.json").get("add_prefix_space") is False:
        model.normalizer_spec.add_dummy_prefix = False
    return model


def added_tokens(folder: Path) -> dict[int, dict[str, Any]]:
    """By id, those that the configs add to the vocabulary."""
    plain = read_config(folder / "added_tokens.json")
    described = read_config(folder / "tokenizer_config.json").get("added_tokens_decoder") or {}
    return {index: {"content": text} for text, index in plain.items()} | {int(k): v for k, v in described.items()}


def special_texts(folder: Path) -> list[str]:
    config, older = (read_config(folder / name) for name in ("tokenizer_config.json", "special_tokens_map.json"))
    lists = (
        each.get(name) for each in (config, older) for name in ("additional_special_tokens", "extra_special_tokens")
    )
    more = [token for tokens in lists if isinstance(tokens, list) for token in tokens]
    return [*named_tokens(folder).values(), *(each["content"] if isinstance(each, dict) else each for each in more)]


def _of_tokenizers(folder: Path) -> Reference:
    from tokenizers import AddedToken, Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # the library raises no narrower kind
        raise WcompressError(f"its tokenizer.json is damaged ({error})") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    specials = special_texts(folder)
    for _, token in sorted(added_tokens(folder).items()):
        if token["content"] not in known:
            matching = {"special": token["content"] in specials}
            matching |= {key: token[key] for key in _MATCHING if key in token}
            tokenizer.add_tokens([AddedToken(token["content"], **matching)])
            known.add(token["content"])
    tokenizer.add_special_tokens([text for text in specials if text not in known])
    added = tokenizer.get_added_tokens_decoder().values()
    return Reference(
        "tokenizer.json",
        encode=lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        decode=partial(tokenizer.decode, skip_special_tokens=False),
        vocabulary=tokenizer.get_vocab(),
        added={token.content: token.special or token.content in specials for token in added},
        framed=lambda text: tokenizer.encode(text).ids,
    )


def _of_sentencepiece(folder: Path) -> Reference:
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_proto=sentencepiece_in(folder).SerializeToString())
    vocabulary = {model.id_to_piece(index): index for index in range(model.get_piece_size())}
    specials, stated = special_texts(folder), added_tokens(folder)
    vocabulary |= {token["content"]: index for index, token in stated.items()}
    added = {token["content"]: bool(token.get("special")) for token in stated.values()}
    added |= {text: True for text in specials if text in vocabulary}
    return Reference("tokenizer.model", model.encode, model.decode, vocabulary, added, reads_added=False)


def _of_transformers(tokenizer: Any) -> Reference:
    specials = set(tokenizer.all_special_tokens)
    return Reference(
        "tokenizer",
        encode=partial(tokenizer.encode, add_special_tokens=False),
        decode=partial(tokenizer.decode, clean_up_tokenization_spaces=False),
        vocabulary=tokenizer.get_vocab(),
        added={text: text in specials for text in tokenizer.get_added_vocab()},
        framed=tokenizer.encode,
    )
