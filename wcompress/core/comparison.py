"""Several builds of one model, beside its original."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..system.terminal import size_text, table
from .evaluation import Evaluation, as_lines, in_ms, rate_text, remarks, score_title
from .measures import Latency
from .scores import FAULTS, what_broke_most

Cells = list[str]  # a row's title, the original's figure, and each build's


@dataclass(frozen=True)
class Comparison:
    """What each build cost and gained, on the same items. Print it for one table.

    Attributes:
        original: The original's name.
        builds: The `Evaluation` of each build, by its name.
    """

    original: str
    builds: dict[str, Evaluation]

    @property
    def passed(self) -> bool:
        """Whether every build meets every requirement."""
        return all(each.passed for each in self.builds.values())

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, for JSON."""
        builds = {name: each.to_dict() for name, each in self.builds.items()}
        return {"original": self.original, "builds": builds, "passed": self.passed}

    def rows(self) -> list[Cells]:
        """A figure that a build lacks is a dash."""
        found: dict[tuple[str, str], Cells] = {}
        for column, evaluation in enumerate(self.builds.values(), 2):
            above = ""
            for title, before, after in _figures(evaluation):
                above = above if title.startswith(" ") else title
                cells = found.setdefault((above, title), [title, before, *["-"] * len(self.builds)])
                cells[column] = after
        return list(found.values())

    def remarks(self) -> list[str]:
        """One that does not hold for every build names its own."""
        each_ones = {name: remarks(evaluation) for name, evaluation in self.builds.items()}
        shared = [line for line in next(iter(each_ones.values())) if all(line in own for own in each_ones.values())]
        return [*(f"{name}: {line}" for name, own in each_ones.items() for line in own if line not in shared), *shared]

    def __str__(self) -> str:
        header, endings = ("", "original", *self.builds), []
        for name, each in self.builds.items():
            most = what_broke_most(each.broken)
            said = filter(None, (each.verdict(), most and f"{most}.", *each.requirements))
            endings.append(as_lines(f"{name}: {line}" for line in said))
        return "\n\n".join([table(header, self.rows(), right=header[1:]), as_lines(self.remarks()), *endings])


def _figures(evaluation: Evaluation) -> Iterator[tuple[str, str, str]]:
    """A title that starts with a space goes on from the row above."""
    for score in evaluation.scores:
        yield score_title(score, evaluation), score.text(score.original), score.text(score.compressed)
        yield "  change (95% interval)", "", score.with_interval
        if score.broke is not None:
            yield "  broke, mended", "", f"{score.broke:,}, {score.mended:,}"
    for fault in evaluation.faults:
        counts = [f"{round(share * fault.items):,}" for share in (fault.original, fault.compressed)]
        yield f"of {fault.items:,} replies, {FAULTS[fault.metric]}", counts[0], counts[1]
    if errors := evaluation.word_errors:
        yield "word error rate", f"{errors.original_rate or 0:.1%}", f"{errors.compressed_rate:.1%}"
    if p := evaluation.predictions:
        yield "KL divergence", "", f"{p.kl:.3g}"
        yield "same next token", "", f"{p.top1_agreement:.1%}"
    if found := evaluation.retrieval:
        yield "cosine", "", f"{found.cosine_similarity:.4f}"
    if order := evaluation.ranking:
        yield "rank correlation", "", f"{order.rank_correlation:.3f}"
    for output in () if evaluation.retrieval or evaluation.ranking else evaluation.outputs:
        yield f"relative error of {output.name}", "", f"{output.relative_error:.3g}"
        if output.top1_agreement is not None:
            yield "  same top class", "", f"{output.top1_agreement:.1%}"
    yield "size", size_text(evaluation.original_bytes), size_text(evaluation.compressed_bytes)
    if own := evaluation.compressed_performance:
        before = evaluation.original_performance
        yield "peak memory", size_text(before.peak_memory_bytes) if before else "-", size_text(own.peak_memory_bytes)
    for timing in evaluation.latency:
        yield from _timing(timing, in_ms)
    for timing in evaluation.throughput:
        yield from _timing(timing, lambda ms: rate_text(1e3 / ms))


def _timing(timing: Latency, text: Callable[[float], str]) -> Iterator[tuple[str, str, str]]:
    yield timing.what, text(timing.original_ms), text(timing.compressed_ms)
    if speed := timing.speed:
        yield "  times as fast", "", f"{'noise' if speed.is_noise else f'{speed.ratio:.2f}'} ({speed.interval})"
