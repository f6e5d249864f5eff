"""Compares a model that a run makes with its source."""

from dataclasses import replace

from ..algorithms.intervals import items_to_show
from ..core.evaluation import Evaluation
from ..core.requirements import checked_requirements
from ..core.scores import leading, rounded_up
from ..core.target import Target
from ..data.dataset import Data
from ..data.request import DataRequest
from ..data.tasks.apart import without
from ..data.tasks.rows import POOL
from ..evaluation.compare import compare
from ..evaluation.request import EvaluationRequest
from ..evaluation.scoring.scorer import Scorer
from ..frameworks.openvino.target import GraphTarget
from ..ir.files import ModelFiles
from ..output.record import Record
from ..primitives.errors import WcompressError, warn
from ..runtime.model import LoadedModel
from .outputs import OutputRequest

_USUALLY_CHANGED = 0.05  # of the items, by a compression that costs little


class Judge:
    def __init__(self, outputs: OutputRequest, source: ModelFiles, max_drop: float | None = None) -> None:
        """It reads the answers at once, so that a fault in them is found before the long work."""
        assert outputs.judging is not None
        judging, self._trusted, self._max_drop = outputs.judging, outputs.source.trust_remote_code, max_drop
        self._original = LoadedModel.of_files(source, self._trusted, judging.data.tokenizer)
        self._data, seen_by = judging.data.open(), "the search for a size" if max_drop else judging.seen_by
        self._request = EvaluationRequest(
            None if max_drop else judging.data.samples,
            judging.data.tokens,
            judging.device,
            judging.prompts,
            max_memory=judging.max_memory,
            answers_anyway=bool(outputs.page and judging.compares_answers),
            scoring=judging.scoring,
            requirements=judging.requirements,
        )
        if max_drop:
            scoring = replace(judging.scoring, reading=replace(judging.scoring.reading, usual=POOL))
            implied = checked_requirements(f"score>=-{100 * max_drop:.9g}%", any_name=False)
            self._request = replace(self._request, scoring=scoring, requirements=(*implied, *judging.requirements))
        self._scorer = Scorer(self._original, self._data, self._request)
        if self._data is not None and seen_by:
            self._data = replace(self._data, name=f"{self._data.name} (which {seen_by} saw too)")
        if max_drop:
            self._check_it_can_show(max_drop)

    def _check_it_can_show(self, drop: float) -> None:
        if not self._scorer.has_answers:
            said = " ".join(["", *self._scorer.notes])
            raise WcompressError(
                f"`max_drop` needs items with their right answers, in `eval_dataset` or `tasks`.{said}"
            )
        least, likely = items_to_show(drop), rounded_up(items_to_show(drop, _USUALLY_CHANGED))
        for name, count in self._scorer.sizes.items():
            if count < least:
                raise WcompressError(
                    f"{name} has {count:,} items, which cannot show a drop as small as {100 * drop:g}%. That takes "
                    f"{least:,} if no answer changes, and about {likely:,} if one in twenty does. Give more items, or "
                    "allow a larger `max_drop`."
                )

    def apart(self, calibration: DataRequest) -> DataRequest:
        """The data to calibrate on, without the items that are scored."""
        data: Data | None = calibration.open()
        return replace(calibration, dataset=without(data, self._scorer.items)) if data else calibration

    def drop_of(self, candidate: Target) -> float:
        """The worst among the tasks."""
        assert isinstance(candidate, GraphTarget)
        scored = self._scorer.scored(replace(self._original, parts=candidate.parts, files=None, file_bytes=None))
        if not (scores := [each for each in leading(scored.scores) if each.is_share and each.higher_is_better]):
            raise WcompressError(" ".join(["`max_drop` needs a score in percent, and there is none.", *scored.notes]))
        return max(score.drop for score in scores)

    def judged(self, record: Record, written: ModelFiles) -> Record:
        """The record, with its evaluation and its answers."""
        after = LoadedModel.of_files(written, self._trusted, self._original.given_tokenizer)
        (evaluation,) = compare(self._original, [after], self._data, self._request, self._scorer)
        # Answers to the built-in prompts are for the page alone.
        is_asked = self._request.prompts or (self._data is not None and self._data.kind in ("images", "audio"))
        shown = replace(evaluation, answers=evaluation.answers if is_asked else (), notes=self._notes(evaluation))
        return replace(record, evaluation=shown, answers=evaluation.answers)

    def _notes(self, evaluation: Evaluation) -> tuple[str, ...]:
        doubts = []
        for score in leading(evaluation.scores):
            if self._max_drop and score.drop <= self._max_drop < score.most_drop:
                needed = rounded_up(max(score.items_to_show(self._max_drop), score.items + 1))
                doubts.append(
                    f"The {score.items:,} items of {score.task} cannot show that the drop is within "
                    f"{100 * self._max_drop:g}%: it may be up to {score.most_drop:.1%}. It takes about {needed:,} "
                    "items to see so small a drop."
                )
                warn(doubts[-1])
        return (*evaluation.notes, *doubts)
