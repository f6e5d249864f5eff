"""The grade is that of the worst figure, and too few items give none."""

import pytest

from wcompress.core.evaluation import Evaluation, findings
from wcompress.core.measures import OutputError, Predictions, Ranking, Retrieval, WordErrors
from wcompress.core.verdict import Measurement


def predictions(kl, tokens=1000):
    return Predictions(tokens, kl, None, kl, 0.9, 10, 10)


def evaluation(**figures):
    nothing = {"predictions": None, "outputs": (), "latency": (), "not_compared": ()}
    return Evaluation("data", "CPU", 2, 1, **nothing | figures)


@pytest.mark.parametrize(
    ("worse", "said"),
    [
        ({"at_default_settings": predictions(0.3)}, "but at the runtime's default settings, KL 0.3"),
        ({"long_context": predictions(0.3), "context_tokens": 4096}, "but at the end of a context of 4,096 tokens, KL"),
        ({"outputs": (OutputError("states", 0.5, 0.9, 0.9, None, 8),)}, "but in states, relative error"),
    ],
)
def test_the_worst_figure_decides(worse, said):
    verdict = evaluation(predictions=predictions(0.001), **worse).verdict()
    assert (verdict.grade, verdict.figures.startswith("KL 0.001"), said in verdict.figures) == ("large", True, True)


@pytest.mark.parametrize(
    ("error", "agreement", "is_classifier", "grade"),
    [
        (0.2, 0.57, True, "severe"),
        (0.5, 1.0, True, "negligible"),
        (0.5, 1.0, False, "large"),
        (0, 0.99, True, "negligible"),
    ],
)
def test_a_classifier_is_judged_by_its_top_class(error, agreement, is_classifier, grade):
    thorough = evaluation(outputs=(OutputError("logits", error, 0.9, 0.9, agreement, 100, not is_classifier),))
    quick = Measurement("data", None, None, agreement, error, items=100, is_classifier=is_classifier)
    assert thorough.verdict().grade == quick.verdict.grade == grade
    assert "over 100 items" in next(findings(thorough))


@pytest.mark.parametrize(
    ("figures", "rests_on"),
    [
        ({"predictions": predictions(0.001, tokens=7)}, "7 tokens"),
        ({"outputs": (OutputError("logits", 0.01, 1, 1, 0.5, 2),)}, "2 items"),
        ({"outputs": (OutputError("states", 0.01, 1, 1, None, 1),)}, "1 item"),
        ({"word_errors": WordErrors(1, 5, None, 0.0)}, "5 words"),
        ({"ranking": Ranking(1, 3, 1.0, 1.0)}, "3 pairs"),
        ({"retrieval": Retrieval("mean pooling", 1.0, 1.0, 2, 2, None, None)}, "2 items"),
    ],
)
def test_too_few_items_give_no_grade(figures, rests_on):
    verdict = evaluation(**figures).verdict()
    assert verdict.grade is None
    assert verdict.headline.startswith(f"The loss has no grade, since it rests on {rests_on}, and a grade takes")
