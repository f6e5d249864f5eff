"""Holds an evaluation against requirements. A figure that was not measured fails."""

from collections.abc import Callable, Iterator, Sequence

from ..system.terminal import size_text
from .evaluation import Evaluation
from .requirements import SIZES, Checked, Requirement, metric_key
from .scores import Score, leading

_ALSO = {"accuracy": ("acc", "exact_match")}  # as lm-evaluation-harness names it


def checked_against(evaluation: Evaluation, requirements: Sequence[Requirement]) -> tuple[Checked, ...]:
    """A requirement that names no task is held against each task that has its metric."""
    return tuple(each for requirement in requirements for each in _checked(evaluation, requirement))


def _checked(evaluation: Evaluation, wanted: Requirement) -> Iterator[Checked]:
    if scores := _scores_for(evaluation, wanted):
        yield from (_of_score(score, wanted) for score in scores)
    elif wanted.task is None and (figure := _figures(evaluation).get(wanted.name)):
        yield _of_figure(wanted, *figure)
    else:
        scored = (f"{each.task}:{metric_key(each.metric)}" for each in (*evaluation.scores, *evaluation.faults))
        yield Checked(
            wanted.text, False, f"it was not measured. There is: {', '.join([*scored, *_figures(evaluation)])}"
        )


def _scores_for(evaluation: Evaluation, wanted: Requirement) -> list[Score]:
    if wanted.name == "score":
        named = leading(evaluation.scores)
    else:
        names = (wanted.name, *_ALSO.get(wanted.name, ()))
        every = (*evaluation.scores, *evaluation.faults)
        named = [each for each in every if any(key in names for key in _keys(each.metric))]
    return [each for each in named if wanted.task is None or each.task.lower() == wanted.task.lower()]


def _keys(metric: str) -> tuple[str, str]:
    """With and without the filter that the harness puts after a comma."""
    return metric_key(metric), metric_key(metric).partition(",")[0]


def _of_score(score: Score, wanted: Requirement) -> Checked:
    """The measured figure decides. Where the interval reaches past the limit, that is said."""
    unit = max(abs(score.original), 1e-12) if wanted.is_percent and wanted.is_change and not score.is_share else 1
    base = 0 if wanted.is_change else score.original
    passed, *at_the_ends = (wanted.holds_for(base + each / unit) for each in (score.difference, score.low, score.high))
    found = f"{score.figures} on {score.task}, a change of {score.with_interval}"
    doubt = "" if at_the_ends == [passed] * 2 else f". With {score.items:,} items, that may be chance"
    return Checked(wanted.text, passed, found + doubt)


def _of_figure(wanted: Requirement, before: float | None, after: float, text: Callable[[float], str]) -> Checked:
    if not wanted.is_change:
        return Checked(wanted.text, wanted.holds_for(after), f"{wanted.name} is {text(after)}")
    if before is None:
        return Checked(wanted.text, False, "the original's was not measured")
    is_relative = wanted.is_percent and wanted.name in (*SIZES, "perplexity")
    change = (after - before) / (max(before, 1e-12) if is_relative else 1)
    found = f"{wanted.name} is {text(after)} against the original's {text(before)}"
    return Checked(wanted.text, wanted.holds_for(change), found)


def _figures(evaluation: Evaluation) -> dict[str, tuple[float | None, float, Callable[[float], str]]]:
    """The original's, the compressed model's, and how to write them."""
    number, percent = "{:.4g}".format, "{:.1%}".format
    found: dict[str, tuple[float | None, float, Callable[[float], str]]] = {}
    found["size"] = evaluation.original_bytes, evaluation.compressed_bytes, size_text
    if outputs := evaluation.outputs:
        found["relative_error"] = None, max(each.relative_error for each in outputs), number
        found["cosine"] = None, min(each.cosine_similarity for each in outputs), number
        if shares := [each.top1_agreement for each in outputs if each.top1_agreement is not None]:
            found["top1"] = None, min(shares), percent
    if retrieval := evaluation.retrieval:
        found["cosine"] = None, retrieval.cosine_similarity, number
    if p := evaluation.predictions:
        found["kl"], found["top1"] = (None, p.kl, number), (None, p.top1_agreement, percent)
        found["perplexity"] = p.original_perplexity, p.compressed_perplexity, number
    if errors := evaluation.word_errors:
        found["wer"] = errors.original_rate or 0, errors.compressed_rate, percent
    if own := evaluation.compressed_performance:
        before = evaluation.original_performance
        found["memory"] = before.peak_memory_bytes if before else None, own.peak_memory_bytes, size_text
    for name, timing in (("speed", evaluation.main_latency), ("throughput", next(iter(evaluation.throughput), None))):
        if timing and (speed := timing.speed):
            found[name] = None, speed.shown, f"{speed}".format
    return found
