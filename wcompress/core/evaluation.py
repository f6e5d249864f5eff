"""What an evaluation found."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any

from ..system.terminal import WIDTH, printable, size_text, table
from .measures import Answer, Latency, OutputError, Performance, Predictions, Ranking, Retrieval, WordErrors
from .requirements import Checked
from .scores import Broken, Score, leading, on_the_faults, what_broke_most
from .verdict import Verdict, counted

_PRINTED_ANSWERS = 4  # about pictures or clips
_PRINTED_BROKEN, _SHOWN = 2, 300  # items, and the characters of each text


@dataclass(frozen=True)
class Evaluation:
    """What compression cost and gained. Print it for a summary. A measure that does not apply to the model is None.

    Attributes:
        data: A description of the data that both models ran on.
        device: The OpenVINO device that ran them.
        original_bytes: The size of the original's weights.
        compressed_bytes: The size of the compressed model's weights.
        predictions: How a language model's next-token distribution moved. It has `kl` in nats a token,
            `kl_standard_error`, `kl_p99`, `top1_agreement`, `original_perplexity`, `compressed_perplexity` and the
            number of `tokens`.
        outputs: The errors of the other outputs. Each has a `name`, `relative_error`, `cosine_similarity`,
            `lowest_cosine_similarity`, the number of `items` and, for logits, `top1_agreement`.
        latency: The timings, if both models were timed. Each says `what` was timed, and has `original_ms`,
            `compressed_ms` and the `speed`: a `ratio` with its 95% interval from `low` to `high`.
        not_compared: The parts of a pipeline that were left out, each with the reason.
        kind: "chat", "speech", "embedder", "reranker", "vision-language", "image" or "other".
        at_default_settings: As `predictions`, with the compressed model at the runtime's default settings.
        long_context: As `predictions`, at the end of one long text.
        context_tokens: The length of that text.
        word_errors: A speech model's `compressed_rate` of word errors, over so many `clips` and `words`. If there are
            references it has the `original_rate` too, and if not, the original's words count as right.
        retrieval: An embedder's `cosine_similarity` and `lowest_cosine_similarity` after its `pooling`, and its
            `top1_agreement` and `top10_agreement` when so many `queries` search so many `passages`.
        ranking: A reranker's `rank_correlation` and `same_winner`, over so many `queries` and `pairs`.
        original_performance: The original's `peak_memory_bytes`, with `tokens_per_second` and `first_token_ms`, or
            else `items_per_second`.
        compressed_performance: The same of the compressed model.
        answers: Each `prompt`, picture or clip, with the words of the `original` and the `compressed` model, and any
            `reference`.
        notes: What else was not measured and why, and what the figures do not show.
        data_is_made_up: Whether the inputs were random, or made-up pictures or audio, for lack of a dataset.
        scores: Both models' scores against the right answers. Each has its `task`, `metric` and number of `items`, the
            `original` and the `compressed` figure, their `difference` with its 95% interval from `low` to `high`, and
            how many items `broke` and how many were `mended`.
        faults: In the same form, the shares of the replies that have "loops", are "unfinished" or are "invalid_json".
        broken: The items that broke, each with its `prompt`, what was `expected`, and both models' replies.
        throughput: As `latency`, for each token or item of a batch.
        timed_on: The processor and the precision of the timings.
        requirements: For each `requirement`, whether it `passed`, and what was `found`.
    """

    data: str
    device: str
    original_bytes: int
    compressed_bytes: int
    predictions: Predictions | None
    outputs: tuple[OutputError, ...]
    latency: tuple[Latency, ...]
    not_compared: tuple[str, ...]  # parts of a pipeline, each with the reason
    kind: str | None = None
    at_default_settings: Predictions | None = None
    long_context: Predictions | None = None
    context_tokens: int | None = None
    word_errors: WordErrors | None = None
    retrieval: Retrieval | None = None
    ranking: Ranking | None = None
    original_performance: Performance | None = None
    compressed_performance: Performance | None = None
    answers: tuple[Answer, ...] = ()
    notes: tuple[str, ...] = ()
    data_is_made_up: bool = False
    scores: tuple[Score, ...] = ()
    faults: tuple[Score, ...] = ()
    broken: tuple[Broken, ...] = ()
    throughput: tuple[Latency, ...] = ()
    timed_on: str | None = None
    requirements: tuple[Checked, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether every requirement is met."""
        return all(each.passed for each in self.requirements)

    @property
    def main_latency(self) -> Latency | None:
        """That of a further token, or else the first."""
        return next((each for each in self.latency if "further" in each.what), next(iter(self.latency), None))

    def headline(self) -> str:
        """The main figures in a few plain words, such as "KL 0.13, same next token 82%"."""
        verdict = self.verdict()
        return verdict.figures if verdict else "nothing was measured"

    def verdict(self, remedies: Sequence[str] = ()) -> Verdict | None:
        """Those `figures`, with the `grade` of the worst figure measured, and that figure's `meaning`.

        The grade is None where there are too few items to tell.
        """
        verdict = Verdict.worst_of(self._verdicts(), remedies)
        if verdict and verdict.grade is None and self.scores:
            other = replace(self, scores=()).verdict()
            aside = f". By {other.figures}, it would be {other.grade}" if other and other.grade else ""
            return replace(verdict, figures=verdict.figures + aside)
        return verdict

    def _verdicts(self) -> Iterator[Verdict]:
        """The main one first. A task's own figures take the place of the raw outputs that they are made from."""
        by_loss = sorted(leading(self.scores), key=lambda score: (not score.is_telling, -score.drop))
        yield from (each.verdict().under(f"on {each.task},") if by_loss[1:] else each.verdict() for each in by_loss)
        task = self.word_errors or self.retrieval or self.ranking
        yield from (each.verdict() for each in (task, self.predictions) if each)
        for where, predictions in _under_other_conditions(self):
            yield predictions.verdict().under(f"{where[0].lower()}{where[1:]},")
        outputs = sorted(
            () if task else self.outputs, key=lambda each: (each.top1_agreement is None, -each.relative_error)
        )
        for output in outputs:
            verdicts = output.verdicts(self.kind == "image", self.data_is_made_up)
            is_one_of_several = self.predictions is not None or (len(outputs) > 1 and output is not outputs[0])
            yield from (each.under(f"in {output.name},") if is_one_of_several else each for each in verdicts)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, for JSON."""
        return asdict(self) | ({"passed": self.passed} if self.requirements else {})

    def __str__(self) -> str:
        shown = self.answers if self.kind not in ("speech", "vision-language") else self.answers[:_PRINTED_ANSWERS]
        blocks = list(map(_in_two_columns, shown))
        if len(self.answers) > len(shown):
            blocks.append(f"The JSON and the report have {len(self.answers) - len(shown)} more.")
        columns = ("original", "compressed", "change")
        lines = [*findings(self), *filter(None, [what_broke_most(self.broken)]), *remarks(self)]
        blocks += [_in_two_columns(_as_answer(each)) for each in self.broken[:_PRINTED_BROKEN]]
        if (more := len(self.broken) - _PRINTED_BROKEN) > 0:
            blocks.append(f"The JSON and the report have {counted(more, 'more item')} that broke.")
        blocks.append(table(("", *columns), evaluation_rows(self), right=columns))
        return "\n\n".join([*blocks, as_lines([*lines, self.verdict() or "", *self.requirements])])


def as_lines(lines: Iterable[object]) -> str:
    return "\n".join(piece for line in lines for piece in _wrapped(str(line), WIDTH))


def _as_answer(broken: Broken) -> Answer:
    texts = (broken.prompt, broken.original, broken.compressed, broken.expected)
    prompt, *replies, expected = (text if len(text) <= _SHOWN else f"…{text[-_SHOWN:]}" for text in texts)
    return Answer(f"Item {broken.item:,} broke: {prompt}", replies[0], replies[1], expected or None)


def evaluation_rows(evaluation: Evaluation) -> Iterator[tuple[str, str, str, str]]:
    """What each model has a figure of: its name, the original's, the compressed model's, and the change."""

    def row(name: str, text: Callable[[float], str], before: float | None, after: float) -> tuple[str, str, str, str]:
        return name, "-" if before is None else text(before), text(after), f"{after / before:.2f}x" if before else "-"

    for score in evaluation.scores:
        yield (
            score_title(score, evaluation),
            score.text(score.original),
            score.text(score.compressed),
            score.with_interval,
        )
    yield row("size", size_text, evaluation.original_bytes, evaluation.compressed_bytes)
    if own := evaluation.compressed_performance:
        before = evaluation.original_performance
        yield row("peak memory", size_text, before.peak_memory_bytes if before else None, own.peak_memory_bytes)
        if not evaluation.latency and (rate := own.tokens_per_second or own.items_per_second):
            yield row(f"{'tokens' if own.tokens_per_second else 'items'} a second", rate_text, None, rate)
    for each in evaluation.latency:
        yield each.what, in_ms(each.original_ms), in_ms(each.compressed_ms), str(each.speed or "-")
    for each in evaluation.throughput:
        yield each.what, rate_text(1e3 / each.original_ms), rate_text(1e3 / each.compressed_ms), str(each.speed or "-")
    if p := evaluation.predictions:
        yield row("perplexity", "{:.2f}".format, p.original_perplexity, p.compressed_perplexity)
    if (errors := evaluation.word_errors) and errors.original_rate is not None:
        yield row("word error rate", "{:.1%}".format, errors.original_rate, errors.compressed_rate)


def score_title(score: Score, evaluation: Evaluation) -> str:
    return f"{score.metric} on {score.task}" if leading(evaluation.scores)[1:] else score.metric


def in_ms(milliseconds: float) -> str:
    return f"{rate_text(milliseconds)} ms"


def rate_text(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def _under_other_conditions(evaluation: Evaluation) -> Iterator[tuple[str, Predictions]]:
    if evaluation.at_default_settings:
        yield "At the runtime's default settings", evaluation.at_default_settings
    if evaluation.long_context:
        yield f"At the end of a context of {evaluation.context_tokens or 0:,} tokens", evaluation.long_context


def findings(evaluation: Evaluation) -> Iterator[str]:
    """How far the two models are apart, a line for each measure."""
    yield from (score.finding() for score in evaluation.scores)
    yield from on_the_faults(evaluation.faults)
    if errors := evaluation.word_errors:
        against = "the original's words" if errors.original_rate is None else "the references"
        amount = f"{errors.words:,} words in {counted(errors.clips, 'clip', 'clips')}"
        yield f"Word error rate {errors.compressed_rate:.1%} against {against}, of {amount}"
    if p := evaluation.predictions:
        yield f"KL divergence {p.kl_text} nats a token, 99th percentile {p.kl_p99:.3g}"
        yield f"Same top token at {p.top1_agreement:.1%} of {p.tokens:,} positions"
    for where, p in _under_other_conditions(evaluation):
        yield f"{where}: KL {p.kl_text}, same top token {p.top1_agreement:.1%} of {p.tokens:,} positions"
    if found := evaluation.retrieval:
        yield f"After {found.pooling}: {_cosines(found)}, over {counted(found.passages, 'passage')}"
        if found.top1_agreement is not None:
            top10 = "" if found.top10_agreement is None else f", same top 10 {found.top10_agreement:.1%}"
            search = f"Searching {found.passages:,} passages with {counted(found.queries, 'query', 'queries')}"
            yield f"{search}: same top 1 {found.top1_agreement:.1%}{top10}"
    if order := evaluation.ranking:
        amount = f"{counted(order.queries, 'query', 'queries')} with {order.pairs:,} passages in all"
        yield f"Rank correlation {order.rank_correlation:.4f}, same winner for {order.same_winner:.1%} of {amount}"
    for output in evaluation.outputs:
        line = f"{output.name}: relative error {output.relative_error:.3g}"
        top1 = "" if output.top1_agreement is None else f", same top class {output.top1_agreement:.1%}"
        amount = f", over {counted(output.items, 'item')}" if output.items else ""
        yield (line if found or order or errors else f"{line}, {_cosines(output)}{top1}") + amount


def remarks(evaluation: Evaluation) -> list[str]:
    """What the figures rest on, and what they leave out."""
    left_out = [f"Not compared: {reason}" for reason in evaluation.not_compared]
    doubt = ["Made-up inputs are far from real ones. A dataset gives figures to rely on."] * evaluation.data_is_made_up
    doubt += filter(None, (score.doubt() for score in leading(evaluation.scores)))
    doubt += filter(None, [_if_no_faster(evaluation)])
    basis = f"Measured on {evaluation.data}, on {evaluation.device}."
    return [*left_out, *evaluation.notes, *doubt, basis, *filter(None, [on_the_timing(evaluation)])]


def _if_no_faster(evaluation: Evaluation) -> str | None:
    main = evaluation.main_latency
    if main is None or main.speed is None or main.speed.shown > 1:
        return None
    fastest = "static int8" if evaluation.predictions is None else "symmetric 4-bit weights"
    helps = f"Such a model runs fastest with {fastest}: use --prefer speed."
    return f"On this machine it is {'no faster' if main.speed.is_noise else 'slower'} than the original. {helps}"


def on_the_timing(evaluation: Evaluation) -> str | None:
    if evaluation.timed_on is None:
        return None
    if (main := evaluation.main_latency) is None or main.speed is None:
        return f"Timed on {evaluation.timed_on}. The models took too few turns, or none, so no ratio is given."
    reading = "Times are for a batch of 1, and each ratio has its 95% interval."
    return f"Timed in {main.speed.turns} turns on {evaluation.timed_on}. {reading}"


def _cosines(measure: OutputError | Retrieval) -> str:
    return f"cosine similarity {measure.cosine_similarity:.5f} (lowest {measure.lowest_cosine_similarity:.5f})"


def _wrapped(text: str, width: int) -> list[str]:
    """By the terminal's cells, of which some characters take two."""
    from rich.console import Console
    from rich.text import Text

    lines = Text("\n".join(map(printable, text.expandtabs(4).splitlines()))).wrap(Console(), width)
    return [line.plain.rstrip() for line in lines]


def _in_two_columns(answer: Answer) -> str:
    from rich.cells import set_cell_size

    width = (WIDTH - 5) // 2
    sides = (("original", answer.original), ("compressed", answer.compressed))
    columns = (_wrapped(f"{side}:\n{text.strip()}", width) for side, text in sides)
    rows = [f"  {set_cell_size(left, width)} | {right}".rstrip() for left, right in zip_longest(*columns, fillvalue="")]
    reference = [] if answer.reference is None else _wrapped(f"reference: {answer.reference}", WIDTH - 2)
    return "\n".join([*_wrapped(answer.prompt, WIDTH), *(f"  {line}" for line in reference), *rows])
