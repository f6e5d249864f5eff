"""The builds of a model beside its original, as one self-contained page."""

from collections.abc import Iterator
from pathlib import Path

from ..core.comparison import Comparison
from ..core.evaluation import Evaluation, score_title
from ..core.scores import leading
from ..system.terminal import size_text
from .items import broken_items, requirement_list, side_by_side
from .markup import Markup, section, table, tag
from .page import as_a_page, write_html
from .scatter import Axis, Spot, scatter

Range = tuple[float, float, float]

_ABOUT_BARS = (
    "A bar is the 95% interval of a build's difference from the original, so one that reaches the original's level "
    "is within the noise."
)


def write_comparison(path: Path, comparison: Comparison, force: bool) -> None:
    builds = comparison.builds
    main = tag(
        "main",
        tag("h1", comparison.original),
        [_verdict(name, evaluation) for name, evaluation in builds.items()],
        section(
            "Beside the original",
            table(("", "original", *builds), comparison.rows(), "figures"),
            [tag("p", note, class_="note") for note in comparison.remarks()],
        ),
        section(
            "What each build costs and gains",
            tag("div", list(_charts(comparison)), class_="maps"),
            tag("p", _ABOUT_BARS, class_="note"),
        ),
        broken_items(builds),
        _answers(comparison),
    )
    write_html(path, as_a_page(f"{comparison.original}, compared", main), force)


def _verdict(name: str, evaluation: Evaluation) -> Markup:
    verdict = evaluation.verdict()
    said, grade = (verdict.headline, verdict.grade) if verdict else ("The loss was not measured.", None)
    checks = requirement_list(evaluation.requirements)
    return tag("div", tag("b", name), tag("p", said), checks, class_=f"verdict {grade or ''}".strip())


def _charts(comparison: Comparison) -> Iterator[Markup]:
    builds = comparison.builds
    sizes = {name: _exactly(each.compressed_bytes) for name, each in builds.items()}
    timed = {name: each.main_latency.speed for name, each in builds.items() if each.main_latency}
    speeds = {name: (speed.low, speed.ratio, speed.high) for name, speed in timed.items() if speed}
    original_bytes = next(iter(builds.values())).original_bytes
    by_size = Axis("size", size_text, starts_at_zero=True), _exactly(original_bytes), sizes
    by_speed = Axis("speed", "{:g}×".format), _exactly(1), speeds
    for up, level, qualities in _qualities(comparison):
        for across, start, places in (by_size, by_speed):
            spots = [Spot(name, places[name], quality) for name, quality in qualities.items() if name in places]
            if spots:
                yield scatter([Spot("original", start, _exactly(level), is_original=True), *spots], across, up)


def _exactly(value: float) -> Range:
    return value, value, value


def _qualities(comparison: Comparison) -> Iterator[tuple[Axis, float, dict[str, Range]]]:
    """For each task, or else for the distance from the original: the original's level, and each build's."""
    scored = {name: leading(each.scores) for name, each in comparison.builds.items() if each.scores}
    for name in list(scored)[:1]:
        for index, first in enumerate(scored[name]):
            own = {build: scores[index] for build, scores in scored.items()}
            ranges = {build: (s.original + s.low, s.compressed, s.original + s.high) for build, s in own.items()}
            if first.is_share:
                ranges = {build: (max(low, 0), value, min(high, 1)) for build, (low, value, high) in ranges.items()}
            text = (lambda share: f"{100 * share:.4g}%") if first.is_share else "{:.4g}".format
            yield Axis(score_title(first, comparison.builds[name]), text), first.original, ranges
    if not scored:
        distances = {name: _distance(each) for name, each in comparison.builds.items()}
        title = next(iter(distances.values()))[0]
        yield Axis(title, "{:.3g}".format), 0, {name: _exactly(value) for name, (_, value) in distances.items()}


def _distance(evaluation: Evaluation) -> tuple[str, float]:
    if errors := evaluation.word_errors:
        return "added word errors", errors.compressed_rate - (errors.original_rate or 0)
    if evaluation.predictions:
        return "KL divergence", evaluation.predictions.kl
    return "relative error", max((each.relative_error for each in evaluation.outputs), default=0)


def _answers(comparison: Comparison) -> Markup | None:
    rows: dict[str, dict[str, str | None]] = {}
    for name, evaluation in comparison.builds.items():
        for each in evaluation.answers:
            rows.setdefault(each.prompt, {"reference": each.reference, "original": each.original})[name] = (
                each.compressed
            )
    blocks = [
        tag("article", tag("p", prompt, class_="prompt"), side_by_side(own.items())) for prompt, own in rows.items()
    ]
    return section("Answers", blocks) if blocks else None
