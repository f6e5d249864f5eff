"""The top of the page: the verdict and what it means, and a card each for size, accuracy, speed and memory."""

from ..core.evaluation import Evaluation, rate_text, remarks
from ..core.speed import Speedup
from ..core.verdict import Verdict
from ..system.terminal import size_text
from .markup import Markup, tag
from .record import Record

_TO = "\N{NO-BREAK SPACE}→\N{NO-BREAK SPACE}"
_HOW_TO_MEASURE = "compress with --report or --evaluate"


def summary_of(record: Record) -> Markup:
    cards = [_share("Size", record.original_bytes, record.file_bytes), _accuracy(record), _speed(record)]
    cards += [_memory(record.evaluation)] if record.evaluation and record.evaluation.compressed_performance else []
    notes = [*str(record.report.decomposition or "").splitlines(), *record.report.notes]
    notes += remarks(record.evaluation) if record.evaluation else []
    below = [tag("p", note, class_="note") for note in notes]
    return tag("section", _verdict(record), tag("div", cards, class_="cards"), below)


def _verdict(record: Record) -> Markup:
    verdict, basis = _graded(record)
    if verdict is None:
        return tag("div", tag("b", "The loss was not measured."), tag("p", basis), class_="verdict")
    lines = [tag("p", line) for line in (verdict.meaning, verdict.advice, basis) if line]
    return tag("div", tag("b", verdict.headline), lines, class_=f"verdict {verdict.grade or ''}".strip())


def _graded(record: Record) -> tuple[Verdict | None, str | None]:
    """From the most thorough measurement that there is, with what it rests on, or why there is none."""
    quick, check, made = record.report.measurement, record.report.check, record.report.decomposition
    if record.evaluation and (verdict := record.evaluation.verdict(quick.remedies if quick else ())):
        return verdict, None
    if quick and quick.verdict:
        return quick.verdict, f"This is a quick measurement, on {quick.basis}."
    if check:
        return Verdict.of_kl(check.kl, None), f"It was measured on {check.data}."
    if made and made.error is not None:
        return Verdict.of_error(made.error), f"This is of the float factors, on a held-out part of {made.data}."
    cause = f"The run measured nothing: {quick.missing}. " if quick and quick.missing else ""
    return None, f"{cause}To compare the result with the original, {_HOW_TO_MEASURE}."


def _card(name: str, value: str, detail: str) -> Markup:
    return tag("div", tag("small", name), tag("b", value), tag("span", detail), class_="card")


def _share(name: str, before: int, after: int) -> Markup:
    return _card(name, size_text(after), f"{after / max(before, 1):.0%} of the original's {size_text(before)}")


def _accuracy(record: Record) -> Markup:
    quick, check, made = record.report.measurement, record.report.check, record.report.decomposition
    if record.evaluation and (card := _task_card(record.evaluation)):
        return card
    if quick and quick.kl is not None:
        return _card("KL divergence", f"{quick.kl:.2g}", f"on {quick.basis}")
    if quick and quick.is_classifier and quick.top1_agreement is not None:
        return _card("Same top class", f"{quick.top1_agreement:.1%}", f"on {quick.basis}")
    if quick and quick.relative_error is not None:
        return _card("Relative error", f"{quick.relative_error:.1%}", f"on {quick.basis}")
    if check:
        return _card("KL divergence", f"{check.kl:.3g}", f"on {check.data}")
    if made and made.error is not None:
        return _card("Relative error", f"{made.error:.1%}", "of the float factors")
    return _card("Accuracy", "not measured", _HOW_TO_MEASURE)


def _task_card(evaluation: Evaluation) -> Markup | None:
    for score in evaluation.scores[:1]:
        detail = f"the original's is {score.text(score.original)}; change {score.with_interval}"
        return _card(
            score.metric[0].upper() + score.metric[1:] if score.metric.islower() else score.metric,
            score.text(score.compressed),
            detail,
        )
    if errors := evaluation.word_errors:
        own = errors.original_rate
        detail = "against the original's words" if own is None else f"the original's is {own:.1%}"
        return _card("Word error rate", f"{errors.compressed_rate:.1%}", detail)
    if found := evaluation.retrieval:
        return _card("Cosine similarity", f"{found.cosine_similarity:.4f}", f"after {found.pooling}")
    if order := evaluation.ranking:
        return _card("Rank correlation", f"{order.rank_correlation:.3f}", f"same winner {order.same_winner:.1%}")
    if p := evaluation.predictions:
        perplexity = f"perplexity {p.original_perplexity:.4g}{_TO}{p.compressed_perplexity:.4g}"
        return _card("KL divergence", f"{p.kl:.3g}", f"same top token {p.top1_agreement:.1%}, {perplexity}")
    if not evaluation.outputs:
        return None
    for each in evaluation.outputs:
        if each.top1_agreement is not None and not (each.classes_are_guessed or evaluation.data_is_made_up):
            amount = f"of {each.items:,} items" if each.items else f"in {each.name}"
            return _card("Same top class", f"{each.top1_agreement:.1%}", amount)
    worst = max(evaluation.outputs, key=lambda output: output.relative_error)
    top1 = "" if worst.top1_agreement is None else f", same top class {worst.top1_agreement:.1%}"
    return _card("Relative error", f"{worst.relative_error:.1%}", f"of {worst.name}{top1}")


def _speed(record: Record) -> Markup:
    """A ratio is given only with its interval, and only if that shows a difference."""
    evaluation, made = record.evaluation, record.report.decomposition
    if made and made.speedup:  # timed for longer than an evaluation is
        times = f"one inference {made.original_ms:.3g}{_TO}{made.decomposed_ms:.3g} ms"
        return _speed_card(made.speed, times if made.speed else f"{times}, or {made.speedup:.2f}× as fast")
    own, rate = evaluation and evaluation.compressed_performance, None
    if own and (count := own.tokens_per_second or own.items_per_second):
        rate = f"{rate_text(count)} {'tokens' if own.tokens_per_second else 'items'} a second"
    if evaluation is None or (main := evaluation.main_latency) is None:
        if rate:
            return _card("Speed", rate, "the original was not timed")
        return _card("Speed", "not measured", "see below" if evaluation else _HOW_TO_MEASURE)
    details = rate or f"{main.what} {main.original_ms:.3g}{_TO}{main.compressed_ms:.3g} ms"
    if evaluation.timed_on is None:  # a record of an earlier release has only the ratio
        details += f", or {main.original_ms / max(main.compressed_ms, 1e-9):.2f}× as fast"
    return _speed_card(main.speed, details)


def _speed_card(speed: Speedup | None, details: str) -> Markup:
    if speed is None:
        return _card("Speed", "not confirmed", f"{details}, timed with no interval")
    return _card(
        "Speed",
        "within the noise" if speed.is_noise else f"{speed.ratio:.2f}× as fast",
        f"{details}; 95% interval {speed.interval}",
    )


def _memory(evaluation: Evaluation) -> Markup:
    before, after, name = evaluation.original_performance, evaluation.compressed_performance, "Peak memory at run time"
    assert after is not None
    if before is None:
        return _card(name, size_text(after.peak_memory_bytes), "the original's was not measured")
    return _share(name, before.peak_memory_bytes, after.peak_memory_bytes)
