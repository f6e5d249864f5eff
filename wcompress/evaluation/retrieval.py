"""Judges an embedder by what its searches find, and a reranker by the order that it gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..core.measures import Ranking, Retrieval
from ..data.dataset import Data
from ..data.media import Feeds
from ..data.queries import Query
from ..data.retrieval import passages_of, queries_of
from ..data.tokens import BUILT_IN, builtin_passages
from ..ir.pooling import Pooling, pooling_in
from ..primitives.errors import WcompressError
from ..runtime.examples import check_kind, text_feeds, window_length
from .metrics import rank_correlation
from .outputs import OutputComparison, Outputs
from .pair import Compared, Pair

Vectors = NDArray[np.float32]  # [the two models, texts, width], each of length one

_TEXTS, _QUERIES, _PASSAGES_OF_EACH = 128, 64, 3  # for an embedder
_RANKED_QUERIES, _RANKED_PASSAGES = 32, 8
_TOKENS = 256
_TOP = 10
_POOLED = "sentence_embedding"
_SEEN_FOR_QUERIES = 16  # records


@dataclass(frozen=True)
class _Search:
    source: str
    passages: Sequence[str]
    queries: Sequence[str] = ()  # with none, each passage searches the others


def compare_embedders(pair: Pair, part: str, data: Data | None) -> Compared:
    loaded, comparison, pooling = pair.original, OutputComparison(pair, part), pooling_in(pair.original.folder)
    search = _search_in(_text_or_built_in(pair, data), pair.request.samples)
    before_passages = pooling.prompts.get("document") or pooling.prompts.get("passage", "")
    texts = [before_passages + text for text in search.passages]
    texts += [pooling.prompts.get("query", "") + text for text in search.queries]
    limit, model = window_length(loaded, pair.request.tokens, pooling.max_tokens or _TOKENS), comparison.model
    results = comparison.run((text_feeds(loaded, model, limit, text) for text in texts), len(texts))
    vectors = np.stack([[vector_of(model, pooling, feeds, each) for each in outputs] for feeds, *outputs in results], 1)
    retrieval = _retrieval(_pooling_name(pair, model, pooling), vectors, len(search.passages))
    return comparison.result(search.source, retrieval=retrieval)


def _text_or_built_in(pair: Pair, data: Data | None) -> Data:
    check_kind(data, "text")
    if data is not None:
        return data
    pair.notes.append("The built-in text has few passages. A dataset of your own gives figures to rely on.")
    return Data("text", BUILT_IN, builtin_passages("evaluation"))


def _with_queries(data: Data) -> tuple[Data, bool]:
    """The same data, and whether it has queries of its own."""
    rest = iter(data.items)
    first = list(islice(rest, _SEEN_FOR_QUERIES))
    return replace(data, items=chain(first, rest)), any(isinstance(record, Query) for record in first)


def _search_in(data: Data, samples: int | None) -> _Search:
    data, has_queries = _with_queries(data)
    if not has_queries:
        return _Search(f"{data.name}, where each text searches the others", passages_of(data, samples or _TEXTS))
    found = queries_of(data, samples or _QUERIES, _PASSAGES_OF_EACH)
    passages = dict.fromkeys(passage for query in found.queries for passage in query.passages)
    return _Search(found.source, list(passages), [query.question for query in found.queries])


def output_named(model: ov.Model, *names: str) -> int | None:
    return next((index for index, port in enumerate(model.outputs) if port.get_names() & set(names)), None)


def vector_of(model: ov.Model, pooling: Pooling, feeds: Feeds, outputs: Outputs) -> NDArray[np.float32]:
    if (index := output_named(model, _POOLED)) is not None:
        vector = np.asarray(outputs[index][0], np.float32)
    else:
        states = outputs[output_named(model, "last_hidden_state", "token_embeddings") or 0]
        vector = pooling(states, feeds.get("attention_mask", np.ones(states.shape[:2])))[0]
    return vector / max(float(np.linalg.norm(vector)), 1e-30)


def _pooling_name(pair: Pair, model: ov.Model, pooling: Pooling) -> str:
    if output_named(model, _POOLED) is not None:
        return "the model's own pooling"
    name = f"{' and '.join(pooling.modes)} pooling"
    if not pooling.is_stated:
        pair.notes.append(f"The model's folder names no pooling, so {name} is assumed, as in sentence-transformers.")
    if pooling.left_out:
        pair.notes.append(f"The vectors are compared before {', '.join(pooling.left_out)}, which is in no graph.")
    return name


def _retrieval(pooling: str, vectors: Vectors, passages: int) -> Retrieval:
    cosines = np.minimum(np.einsum("tw,tw->t", *vectors), 1)
    searches_itself = passages == vectors.shape[1]
    choices, best = passages - searches_itself, np.array(list(_best_passages(vectors, passages)))
    top1 = float(np.mean(best[:, 0, 0] == best[:, 1, 0])) if choices > 1 else None
    top10 = float(np.mean([np.isin(*each).mean() for each in best])) if choices >= 2 * _TOP else None
    return Retrieval(pooling, float(cosines.mean()), float(cosines.min()), len(best), passages, top1, top10)


def _best_passages(vectors: Vectors, passages: int) -> Iterator[NDArray[Any]]:
    """For each query, both models' best ones. The texts after the passages are the queries, or else all are."""
    for query in range(passages, vectors.shape[1]) or range(passages):
        scores = np.einsum("mpw,mw->mp", vectors[:, :passages], vectors[:, query])
        scores[:, query : query + 1] = -np.inf
        yield np.argsort(-scores, kind="stable")[:, :_TOP]


def compare_rerankers(pair: Pair, part: str, data: Data | None) -> Compared:
    loaded, comparison = pair.original, OutputComparison(pair, part)
    found = queries_of(_text_or_built_in(pair, data), pair.request.samples or _RANKED_QUERIES, _RANKED_PASSAGES)
    if not (queries := [query for query in found.queries if len(query.passages) > 1]):
        raise WcompressError(f"The dataset {found.source} has nothing to rank. Give two passages or more.")
    limit = window_length(loaded, pair.request.tokens, _TOKENS)
    pairs = [(query.question, passage) for query in queries for passage in query.passages]
    results = comparison.run((text_feeds(loaded, comparison.model, limit, *each) for each in pairs), len(pairs))
    index = output_named(comparison.model, "logits") or 0
    scores = np.array([[outputs[index].flat[0] for outputs in both] for _, *both in results])
    by_query = np.split(scores, np.cumsum([len(query.passages) for query in queries])[:-1])
    correlation = np.mean([rank_correlation(*each.T) for each in by_query])
    same_winner = np.mean([np.equal(*each.argmax(0)) for each in by_query])
    return comparison.result(
        found.source, ranking=Ranking(len(queries), len(pairs), float(correlation), float(same_winner))
    )
