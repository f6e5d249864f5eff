"""Parts of a tokenizer.json that splits text as SentencePiece does."""

from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def steps_of_sentencepiece(scores: Mapping[str, float], adds_space: bool) -> Json:
    """It joins the neighbours that make the piece of the highest score, so that is the merges' order."""
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    encoding: list[Json] = [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE}]
    decoding: list[Json] = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}]
    decoding += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if adds_space:
        encoding.insert(0, {"type": "Prepend", "prepend": SPACE})
        decoding.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": encoding},
        "pre_tokenizer": None,
        "model": {"merges": merges, "byte_fallback": True, "fuse_unk": True},
        "decoder": {"type": "Sequence", "decoders": decoding},
    }


def framing(added: dict[str, tuple[str, int]]) -> Json:
    """Puts the start and end tokens around a text, if it gets them."""

    def framed(text: str, kind: int) -> list[Json]:
        around = {role: [{"SpecialToken": {"id": name, "type_id": kind}}] for role, (name, _) in added.items()}
        return [*around.get("bos", []), {"Sequence": {"id": text, "type_id": kind}}, *around.get("eos", [])]

    special = {name: {"id": name, "ids": [index], "tokens": [name]} for name, index in added.values()}
    single, second = framed("A", 0), framed("B", 1)
    return {"type": "TemplateProcessing", "single": single, "pair": single + second, "special_tokens": special}
