"""Makes a tokenizer and its template fit the model: each token has a row, and the end of a turn stops generation."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...data.template import ChatTemplate, named_tokens
from ...primitives.errors import WcompressError
from ...system.text import read_config
from .mending import write_json
from .probes import CHAT
from .reference import Reference

_SHOWN = 3


def tokens_without_a_row(reference: Reference, folder: Path, rows: int) -> str | None:
    """Those that text or the template can give, as a clause. OpenVINO would read zeros for them."""
    template, config = ChatTemplate.in_folder(folder), read_config(folder / "config.json")
    beyond = {token: index for token, index in reference.vocabulary.items() if index >= rows}
    # A picture's placeholder never reaches the table, since the pipeline puts the picture's states in its place.
    replaced = [
        index for name, index in config.items() if name.startswith(("image_token", "video_token", "audio_token"))
    ]
    around = reference.framed("a") if reference.framed else []
    written = template.source + "".join(_rendered(template)) if template else ""
    given = [
        token
        for token, index in sorted(beyond.items(), key=lambda item: item[1])
        if index not in replaced and (not reference.added.get(token) or index in around or token in written)
    ]
    if not given:
        return None
    more = f" and {len(given) - _SHOWN:,} more" if len(given) > _SHOWN else ""
    return f"its embedding has {rows:,} rows, and none for the tokens {', '.join(map(repr, given[:_SHOWN]))}{more}"


def add_stop_tokens(reference: Reference, folder: Path) -> list[str]:
    """To the folder's generation config. Returns the tokens that it lacked."""
    file, model = folder / "generation_config.json", read_config(folder / "config.json")
    settings = read_config(file)
    stated = _listed(settings.get("eos_token_id"))
    of_the_model = _listed({**(model.get("text_config") or {}), **model}.get("eos_token_id"))
    # With none stated, GenAI stops at the tokenizer's end, and transformers at the config's.
    of_the_tokenizer = _listed(reference.vocabulary.get(named_tokens(folder).get("eos_token", "")))
    usual = stated or list(dict.fromkeys([*of_the_model, *of_the_tokenizer]))
    ending = _end_of_a_turn(reference, folder)
    stops = list(dict.fromkeys([*usual, *_listed(ending)]))
    if set(stops) == set(stated or of_the_tokenizer):
        return []
    write_json(file, settings | {"eos_token_id": stops})
    added = set(stops) - set(stated or of_the_tokenizer)
    return [token for token, index in reference.vocabulary.items() if index in added]


def _listed(ids: object) -> list[int]:
    return [each for each in (ids if isinstance(ids, list) else [ids]) if type(each) is int and each >= 0]


def _rendered(template: ChatTemplate) -> Iterator[str]:
    """A chat that ends with the model's answer, and one that goes on after it."""
    for chat, prompts in ((CHAT[:2], False), (CHAT, True)):
        with suppress(WcompressError):
            yield template.render(chat, prompts)


def _end_of_a_turn(reference: Reference, folder: Path) -> int | None:
    """The mark that follows an answer. Where the last answer has none, it is that which opens the next turn."""
    template = ChatTemplate.in_folder(folder)
    for text in _rendered(template) if template else ():
        _, answer, after = text.partition(CHAT[1]["content"])
        if answer and after.strip():
            marks = [token for token in reference.added if token.strip() and after.lstrip().startswith(token)]
            return reference.vocabulary[max(marks, key=len)] if marks else None
    return None
