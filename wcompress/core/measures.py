"""The figures of each kind of model, and how each is graded. docs/evaluating.md states the limits."""

from dataclasses import dataclass, replace

from .speed import Speedup
from .verdict import LEAST_DECISIONS, LEAST_ITEMS, Verdict, scale_text, verdicts_on_an_output

# The upper ends of a negligible, a small, a moderate and a large loss. They are rules of thumb.
_ADDED_WORD_ERRORS = (0.005, 0.02, 0.05, 0.2)
_LOST_NEIGHBOURS = (0.02, 0.07, 0.2, 0.5)
_LOST_COSINE = (0.0005, 0.005, 0.05, 0.25)
_LOST_CORRELATION = (0.005, 0.02, 0.1, 0.3)


def _by_cosine(figures: str, cosine: float, items: int | None) -> Verdict:
    meaning = "The cosine says how nearly the model's vector for an input points the way that the original's does, and "
    meaning += f"1 means exactly. {scale_text(_LOST_COSINE, 'g', falls=True)}"
    return Verdict.graded(figures, 1 - cosine, _LOST_COSINE, meaning).resting_on(items, "item", LEAST_ITEMS)


@dataclass(frozen=True)
class Predictions:
    """How a language model's next-token distribution moved. KL is from the original's, in nats a token."""

    tokens: int
    kl: float
    kl_standard_error: float | None  # None from too few tokens
    kl_p99: float
    top1_agreement: float
    original_perplexity: float
    compressed_perplexity: float

    def verdict(self) -> Verdict:
        return Verdict.of_kl(self.kl, self.top1_agreement, self.tokens)

    @property
    def kl_text(self) -> str:
        return f"{self.kl:.4g}" + ("" if self.kl_standard_error is None else f" +/- {self.kl_standard_error:.2g}")


@dataclass(frozen=True)
class OutputError:
    name: str
    relative_error: float  # the norm of the difference over the norm of the original
    cosine_similarity: float  # the mean over examples; of an output that is one number, that of all the examples
    lowest_cosine_similarity: float
    top1_agreement: float | None  # for logits
    items: int | None = None  # the examples, or with `top1_agreement` the places that have a class
    classes_are_guessed: bool = False  # only the output's shape suggests that it gives classes

    def verdicts(self, on_pictures: bool, is_made_up: bool) -> list[Verdict]:
        """The class of a made-up input says nothing."""
        if on_pictures and self.top1_agreement is None and not is_made_up:
            figures = f"cosine of the features {self.cosine_similarity:.4f}"
            return [_by_cosine(figures, self.cosine_similarity, self.items)]
        agreement = None if is_made_up else self.top1_agreement
        return verdicts_on_an_output(self.relative_error, agreement, self.items, not self.classes_are_guessed)


@dataclass(frozen=True)
class WordErrors:
    """A word error rate is the words that are wrong, missing or added, over the words that should be there."""

    clips: int
    words: int  # of the references, or else of the original's transcripts
    original_rate: float | None  # None if there are no references
    compressed_rate: float  # against the references, or else against the original's transcripts

    def verdict(self) -> Verdict:
        meaning = "The word error rate is the share of the words that are wrong, missing or added. "
        if self.original_rate is None:
            figures = f"word error rate {self.compressed_rate:.1%} against the original's words"
            meaning += "With no references, the original's own words count as right. "
        else:
            figures = f"word error rate {self.compressed_rate:.1%}, where the original's is {self.original_rate:.1%}"
            meaning += "What counts is how much higher it is than the original's. "
        added = self.compressed_rate - (self.original_rate or 0)
        verdict = Verdict.graded(figures, added, _ADDED_WORD_ERRORS, meaning + scale_text(_ADDED_WORD_ERRORS, ".1%"))
        return verdict.resting_on(self.words, "word", LEAST_DECISIONS)


@dataclass(frozen=True)
class Retrieval:
    """How an embedder's pooled vectors moved, and whether its searches find what the original's do."""

    pooling: str
    cosine_similarity: float  # the mean over all the texts
    lowest_cosine_similarity: float
    queries: int
    passages: int
    top1_agreement: float | None  # None unless a query has two passages to choose from
    top10_agreement: float | None  # the share of the original's ten best that are found; None from under 20 passages

    def verdict(self) -> Verdict:
        shares = (("same top 1", self.top1_agreement), ("same top 10", self.top10_agreement))
        figures = f"cosine {self.cosine_similarity:.4f}"
        figures += "".join(f", {name} {share:.0%}" for name, share in shares if share is not None)
        by_cosine = _by_cosine(figures, self.cosine_similarity, max(self.queries, self.passages))
        if self.top10_agreement is None:
            return by_cosine
        meaning = "The top 10 figure is the share of the original's ten best passages for a query that are among the "
        meaning += f"model's ten best too. {scale_text(_LOST_NEIGHBOURS, '.0%', falls=True)}"
        by_search = Verdict.graded(figures, 1 - self.top10_agreement, _LOST_NEIGHBOURS, meaning)
        worst = Verdict.worst_of([by_cosine, by_search.resting_on(self.queries, "item", LEAST_ITEMS)]) or by_cosine
        return replace(worst, figures=figures)


@dataclass(frozen=True)
class Ranking:
    """Whether a reranker puts each query's passages in the order that the original does."""

    queries: int
    pairs: int
    rank_correlation: float  # Spearman's, the mean over queries
    same_winner: float

    def verdict(self) -> Verdict:
        figures = f"rank correlation {self.rank_correlation:.3f}, same winner {self.same_winner:.0%}"
        meaning = "The rank correlation is 1 if the model puts a query's passages in the original's order, and 0 if "
        meaning += f"the two orders are unrelated. {scale_text(_LOST_CORRELATION, 'g', falls=True)}"
        verdict = Verdict.graded(figures, 1 - self.rank_correlation, _LOST_CORRELATION, meaning)
        return verdict.resting_on(self.pairs, "pair", LEAST_DECISIONS)


@dataclass(frozen=True)
class Performance:
    """Of one model, alone in a new process, at the runtime's default settings."""

    peak_memory_bytes: int
    tokens_per_second: float | None = None  # after the first
    first_token_ms: float | None = None
    items_per_second: float | None = None  # of a model that writes no tokens


@dataclass(frozen=True)
class Latency:
    """The time for a token or an item."""

    what: str
    original_ms: float
    compressed_ms: float
    speed: Speedup | None = None  # None unless the models were timed in turns


@dataclass(frozen=True)
class Answer:
    prompt: str  # with the name of any picture or clip
    original: str
    compressed: str
    reference: str | None = None  # what is said in a clip
