"""Embeds texts, or ranks them for a query."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.genai import embedding_settings, most_tokens_in
from ..ir.pooling import pooling_in
from ..primitives.errors import WcompressError, warn
from ..system.terminal import WIDTH, progress
from .outcome import Work
from .pipelines import Loader, genai
from .request import RunRequest, lines_of

_BATCH = 8
_SHOWN_VALUES = 6


def embed(load: Loader, request: RunRequest) -> Work:
    """A text that is typed before others is a query. Each is shown with its cosine to the first."""
    given = request.of_kinds(["text"], "embeds texts, or each line of a file")
    texts, pooling, kind = lines_of(given), pooling_in(load.folder), genai().TextEmbeddingPipeline
    settings = embedding_settings(pooling, load.folder)
    if not pooling.is_stated:
        message = f"{load.label} does not say how it pools, so {pooling.modes[0]} pooling is used."
        warn(message)
    config = kind.Config(**settings | {"pooling_type": getattr(kind.PoolingType, settings["pooling_type"])})
    pipeline, queries = load("TextEmbeddingPipeline", config), int(len(given) > 1 and given[0].file is None)
    with load.explaining():
        _warn_of_long_ones(load, texts, settings.get("max_length"))
        started = time.perf_counter()
        found = [*map(pipeline.embed_query, texts[:queries]), *_in_batches(pipeline.embed_documents, texts[queries:])]
    seconds, vectors = time.perf_counter() - started, np.array(found)
    if len(texts) == 1:
        values = ", ".join(f"{value:.4f}" for value in vectors[0, :_SHOWN_VALUES])
        request.show(f"[{values}, ...] of {vectors.shape[1]:,} values, which --json gives in full\n")
    else:
        lengths = np.maximum(np.linalg.norm(vectors, axis=1), 1e-12)
        _show_scores(request, "cosine", vectors @ vectors[0] / lengths / lengths[0], texts)
    return Work([{"text": text, "embedding": vector} for text, vector in zip(texts, found, strict=True)], seconds)


def rerank(load: Loader, request: RunRequest) -> Work:
    takes = "ranks passages for a query"
    query, *passages = lines_of(request.of_kinds(["text"], takes))
    if not passages:
        raise WcompressError(f"This model {takes}. After the query, give the passages, or a file of them.")
    limit = most_tokens_in(load.folder)
    config = genai().TextRerankPipeline.Config(top_n=_BATCH, **{"max_length": limit} if limit else {})
    pipeline = load("TextRerankPipeline", config)
    with load.explaining():
        _warn_of_long_ones(load, [f"{query} {passage}" for passage in passages], limit)
        started = time.perf_counter()
        scores = _in_batches(lambda some: [score for _, score in sorted(pipeline.rerank(query, some))], passages)
    seconds, order = time.perf_counter() - started, sorted(range(len(scores)), key=lambda index: -scores[index])
    _show_scores(request, "score", [scores[index] for index in order], [passages[index] for index in order])
    return Work([{"index": index, "text": passages[index], "score": scores[index]} for index in order], seconds)


def _in_batches(work: Callable[[list[str]], Sequence[Any]], texts: list[str]) -> list[Any]:
    results: list[Any] = []
    with progress("Reading texts", len(texts)) as advance:
        for start in range(0, len(texts), _BATCH):
            results += work(batch := texts[start : start + _BATCH])
            advance(len(batch))
    return results


def _warn_of_long_ones(load: Loader, texts: Sequence[str], limit: int | None) -> None:
    """A token is at least a byte, so most texts need no counting."""
    if limit and (doubtful := [text for text in texts if len(text.encode()) + 2 >= limit]):
        tokenizer = genai().Tokenizer(load.folder)
        if count := sum(tokenizer.encode(text).input_ids.size >= limit for text in doubtful):
            message = f"The model reads only the first {limit:,} tokens of {count:,} of the texts."
            warn(message)


def _show_scores(request: RunRequest, name: str, scores: Any, texts: Sequence[str]) -> None:
    request.show(f"{name:>7}  text\n")
    for score, text in zip(scores, texts, strict=True):
        line = " ".join(text.split())
        request.show(f"{score:7.4f}  {line if len(line) <= WIDTH - 9 else line[: WIDTH - 12] + '...'}\n")
