"""Marks classifiers, embedders and rerankers, at the runtime's default settings."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...algorithms.comparison import Classes
from ...data.dataset import Data
from ...data.media import Feeds, Media
from ...data.tasks.task import Item, Task
from ...ir.kinds import classes_in
from ...ir.pooling import pooling_in
from ...primitives.errors import WcompressError
from ...runtime.examples import examples, text_feeds, window_length
from ...runtime.model import LoadedModel
from ...runtime.runner import Runner
from ...system.terminal import progress
from ..request import EvaluationRequest
from ..retrieval import output_named, vector_of
from .sheets import Metric, Question, Sheet, label_metrics

_TOKENS = 512
_DEPTH, _RIVALS = 10, 7
_MOST_OF_A_QUERY = 20  # passages that do not answer it


def class_output(loaded: LoadedModel) -> tuple[int, dict[int, str]] | None:
    """Of a classifier: which output has its scores, and its classes' names."""
    model, *others = loaded.parts.values()
    for index, port in enumerate(() if others else model.outputs):
        shape = port.partial_shape
        if classes_in(model, port) != Classes.NO and shape.rank.is_static and len(shape) == 2 and shape[1].is_static:
            named = loaded.config.get("id2label") or {}
            classes = {each: str(named.get(str(each), each)) for each in range(shape[1].get_length())}
            return (index, classes) if len(classes) > 1 else None
    return None


def _outputs(
    loaded: LoadedModel, inputs: Iterable[Feeds], count: int, device: str, label: str
) -> Iterator[tuple[Feeds, list[NDArray[Any]]]]:
    runner = Runner(next(iter(loaded.parts.values())), device, exact=False)
    with progress(f"Scoring the {label}", count) as advance:
        for feeds in inputs:
            outputs = runner(feeds)
            if not all(np.isfinite(each).all() for each in outputs):
                raise WcompressError(f"The {label} gives NaN or infinite outputs at the runtime's default settings.")
            yield feeds, outputs
            advance(1)


def classified(loaded: LoadedModel, task: Task, request: EvaluationRequest, label: str) -> Sheet:
    (model,), items, found = loaded.parts.values(), task.items, class_output(loaded)
    if found is None:
        raise WcompressError(f"The {label} gives no score for each class.")
    index, classes = found
    if pictures := [Media(item.picture) for item in items if item.picture]:
        inputs = examples(loaded, model, Data("images", task.name, pictures), len(items), 0, "evaluation").feeds
    else:
        limit = window_length(loaded, request.tokens, _TOKENS)
        inputs = (text_feeds(loaded, model, limit, str(item.prompt), item.second) for item in items)
    given = [int(own[index][0].argmax()) for _, own in _outputs(loaded, inputs, len(items), request.device, label)]
    questions = [Question(item.number, item.asked, classes[item.expected], classes[item.expected]) for item in items]
    metrics = label_metrics([item.expected for item in items], given)
    return Sheet(task.name, questions, [classes[each] for each in given], metrics)


def _passages(items: Sequence[Item]) -> list[str]:
    return list(dict.fromkeys(text for item in items for text in (*item.expected, *item.choices[:_MOST_OF_A_QUERY])))


def searched(loaded: LoadedModel, task: Task, request: EvaluationRequest, label: str) -> Sheet:
    """Each query searches the passages of all the queries."""
    (model,), pooling, passages = loaded.parts.values(), pooling_in(loaded.folder), _passages(task.items)
    texts = [pooling.passage_prompt + text for text in passages]
    texts += [pooling.prompts.get("query", "") + str(item.prompt) for item in task.items]
    limit = window_length(loaded, request.tokens, pooling.max_tokens or _TOKENS)
    results = _outputs(
        loaded, (text_feeds(loaded, model, limit, text) for text in texts), len(texts), request.device, label
    )
    vectors = np.array([vector_of(model, pooling, feeds, outputs) for feeds, outputs in results])
    return _ranked(task, ((passages, vectors[: len(passages)] @ query) for query in vectors[len(passages) :]))


def reranked(loaded: LoadedModel, task: Task, request: EvaluationRequest, label: str) -> Sheet:
    """A query with no wrong passages of its own gets those of the queries after it."""
    (model,), items, candidates = loaded.parts.values(), task.items, []
    for at, item in enumerate(items):
        following = (items[(at + step) % len(items)].expected[0] for step in range(1, len(items)))
        rivals = islice((text for text in following if text not in item.expected), _RIVALS)
        candidates.append(list(dict.fromkeys((*(item.choices[:_MOST_OF_A_QUERY] or rivals), *item.expected))))
    pairs = [(str(item.prompt), text) for item, own in zip(items, candidates, strict=True) for text in own]
    limit, index = window_length(loaded, request.tokens, _TOKENS), output_named(model, "logits") or 0
    results = _outputs(
        loaded, (text_feeds(loaded, model, limit, *each) for each in pairs), len(pairs), request.device, label
    )
    scores = iter([float(outputs[index].flat[0]) for _, outputs in results])
    return _ranked(task, ((own, np.array(list(islice(scores, len(own))))) for own in candidates))


def _ranked(task: Task, scored: Iterable[tuple[Sequence[str], NDArray[Any]]]) -> Sheet:
    """Among equal scores the wrong passages come first, or a model that tells none apart might look perfect."""
    gains, rows, replies, fewest = 1 / np.log2(np.arange(_DEPTH) + 2), [], [], 1 << 30
    for item, (passages, scores) in zip(task.items, scored, strict=True):
        right = set(item.expected)
        is_right = np.array([text in right for text in passages])
        order = np.lexsort((is_right, -scores))
        hits, first = is_right[order[:_DEPTH]], int(is_right[order].argmax())
        ndcg = (hits * gains[: len(hits)]).sum() / gains[: len(right)].sum()
        rows.append((ndcg, (first < _DEPTH) / (first + 1), hits.sum() / len(right), hits[0] / len(right)))
        replies.append(f"It ranks a right passage {first + 1:,} of {len(passages):,}. Its first: {passages[order[0]]}")
        fewest = min(fewest, len(passages))
    ndcgs, reciprocals, deep, shallow = np.array(rows).T
    recall = Metric(f"recall@{_DEPTH}", deep) if fewest >= 2 * _DEPTH else Metric("recall@1", shallow)
    questions = [Question(item.number, item.asked, "\n\n".join(item.expected)) for item in task.items]
    return Sheet(
        task.name, questions, replies, [Metric(f"nDCG@{_DEPTH}", ndcgs), Metric(f"MRR@{_DEPTH}", reciprocals), recall]
    )
