"""Runs the original and each compressed model on the same data, in the way that suits their kind."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..core.evaluation import Evaluation
from ..core.gate import checked_against
from ..data.dataset import Data
from ..data.request import DataRequest
from ..ir.kinds import Kind
from ..primitives.errors import WcompressError
from ..runtime.language import Roles, language_roles
from ..runtime.model import LoadedModel
from .answers import Opening, answers, openings
from .encoded import compare_encoded
from .language import compare_continuations
from .outputs import compare_outputs
from .pair import COMPRESSED, Compared, Pair
from .performance import with_performance
from .pictures import compare_on_pictures
from .request import EvaluationRequest
from .retrieval import compare_embedders, compare_rerankers
from .scoring.scorer import Scored, Scorer
from .speech import compare_ctc


def compare(
    before: LoadedModel,
    builds: Sequence[LoadedModel],
    data: Data | None,
    request: EvaluationRequest,
    scorer: Scorer | None = None,
) -> list[Evaluation]:
    """A `scorer` of this original and data may have its replies already."""
    remembered: dict[str, Any] | None = {} if len(builds) > 1 else None
    pairs = [replace(Pair.matched(before, build, request), remembered=remembered) for build in builds]
    for pair in pairs:
        pair.check_memory()
        _prompts_of(pair, data)
    scorer = scorer or Scorer(pairs[0].original, data, request)
    scored = [
        scorer.scored(replace(pair.models[COMPRESSED], folder=build.folder))
        for build, pair in zip(builds, pairs, strict=True)
    ]
    data, samples = scorer.for_distances(data)
    for pair in pairs:
        pair.request = replace(request, samples=samples)
    compared = list(map(_compared, pairs, (each.open() for each in DataRequest(data).copies(len(pairs)))))
    evaluations = [each.evaluation for each in compared]
    if not request.quick:
        evaluations = with_performance(evaluations, pairs, compared[0].stages)
    return [
        _finished(evaluation, own, [*scorer.notes, *own.notes, *pair.notes], request)
        for evaluation, own, pair in zip(evaluations, scored, pairs, strict=True)
    ]


def _finished(evaluation: Evaluation, scored: Scored, notes: Sequence[str], request: EvaluationRequest) -> Evaluation:
    evaluation = replace(
        evaluation, scores=scored.scores, faults=scored.faults, broken=scored.broken, notes=tuple(dict.fromkeys(notes))
    )
    return replace(evaluation, requirements=checked_against(evaluation, request.requirements))


def _prompts_of(pair: Pair, data: Data | None) -> Sequence[tuple[str, Opening]]:
    """It refuses what does not suit the model, and so comes before the long work too."""
    roles = language_roles(pair.original.parts)
    sees = _pictures_in(roles, data) is not None
    if pair.request.context is not None and (roles is None or roles.encoder or sees):
        raise WcompressError("`context` is for a model that continues a text, when it is judged on text. Leave it out.")
    return () if sees else openings(pair, roles)


def _pictures_in(roles: Roles | None, data: Data | None) -> Data | None:
    return data if roles and roles.embedder and data and data.kind == "images" else None


def _compared(pair: Pair, data: Data | None) -> Compared:
    roles, prompts = language_roles(pair.original.parts), _prompts_of(pair, data)
    pictures = _pictures_in(roles, data)
    compared = compare_on_pictures(pair, roles, pictures) if roles and pictures else _by_parts(pair, roles, data)
    if roles and prompts:
        return replace(compared, evaluation=replace(compared.evaluation, answers=answers(pair, roles, prompts)))
    return compared


def _by_parts(pair: Pair, roles: Roles | None, data: Data | None) -> Compared:
    """A part beside the language model, or in a pipeline that has none, is compared alone."""
    parts = pair.original.parts
    if roles is None and len(parts) == 1:
        return _one_graph(pair, next(iter(parts)), data)
    found, left = list[Compared](), list[str]()
    if roles is not None:
        found.append((compare_continuations if roles.encoder is None else compare_encoded)(pair, roles, data))
        data = None
    if roles is not None and roles.embedder is not None:
        pair.notes.append("The KL divergence is on text alone. A folder of pictures as the dataset gives it on those.")
    for part in sorted(parts.keys() - (roles.parts if roles else ())):
        try:
            found.append(compare_outputs(pair, part, data))
        except WcompressError as error:
            left.append(f"{part}: {error}")
    if not found:
        raise WcompressError(f"No part of the model could be compared. {left[0]}")
    evaluation = replace(
        found[0].evaluation,
        data=" and ".join(dict.fromkeys(each.evaluation.data for each in found)),
        outputs=tuple(output for each in found for output in each.evaluation.outputs),
        not_compared=tuple(left),
    )
    return Compared(evaluation, [stage for each in found for stage in each.stages])


def _one_graph(pair: Pair, part: str, data: Data | None) -> Compared:
    if pair.original.tokenizer is not None and (data is None or data.kind != "inputs"):
        if pair.kind == Kind.EMBEDDER:
            return compare_embedders(pair, part, data)
        if pair.kind == Kind.RERANKER:
            return compare_rerankers(pair, part, data)
        if pair.kind == Kind.SPEECH and data is not None and data.kind == "audio":
            return compare_ctc(pair, part, data)
    return compare_outputs(pair, part, data)
