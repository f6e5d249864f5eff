import pytest

from wcompress import WcompressError
from wcompress.core.evaluation import Evaluation
from wcompress.core.gate import checked_against
from wcompress.core.measures import Latency, Predictions
from wcompress.core.requirements import checked_requirements
from wcompress.core.scores import Score
from wcompress.core.speed import Speedup


def evaluation(score):
    timing = Latency("each further token", 12.3, 10.0, Speedup(1.23, 0.6, 1.3, 6))
    return Evaluation(
        "a", "CPU", 400, 100, Predictions(99, 0.12, None, 1, 0.8, 20, 21), (), (timing,), (), scores=(score,)
    )


FALLEN = evaluation(Score("calls", "accuracy", 40, 0.85, 0.7, -0.29, -0.05, 6, 0))


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("accuracy>=-2%", False),
        (" Accuracy \u2265 \u221215 % ", True),
        ("accuracy>-0.15", False),
        ("accuracy>=70%", True),
        ("calls:score>0.7", False),
        ("other:accuracy>0", False),
        ("kl<0.1", False),
        ("kl<=0.12", True),
        ("perplexity<+6%", True),
        ("perplexity<+0.5", False),
        ("size<=-75%", True),
        ("size<0.1kB", False),
        ("speed>=1.1x", False),
        ("speed>=1", True),
        ("f1>=0", False),
    ],
)
def test_a_requirement_is_a_level_or_with_a_sign_a_change(text, passes):
    assert [each.passed for each in checked_against(FALLEN, checked_requirements(text, False))] == [passes]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("accuracy", "put it in quotes"),
        ("acuracy>=-2%", "Nearest: accuracy"),
        ("accuracy>=-2", "write -2%"),
        ("accuracy>=90", "write 90%"),
        ("kl<0,1", "written with a point"),
        ("kl<+0.1", "has no kl"),
        ("size<50%", "a size or a change"),
    ],
)
def test_an_unclear_requirement_is_refused(text, message):
    with pytest.raises(WcompressError, match=message):
        checked_requirements([text], False)


def test_the_verdict_leads_with_the_score_and_admits_too_little_data():
    assert str(FALLEN.verdict()) == "The loss is large: accuracy 70.0% against the original's 85.0% on 40 items."
    unsure = evaluation(Score("calls", "accuracy", 40, 0.85, 0.8, -0.17, 0.04, 2, 0))
    assert str(unsure.verdict()).startswith(
        "The loss has no grade, since the data is too small to tell: accuracy 80.0%"
    )
    assert str(unsure.verdict()).endswith("By KL 0.12, same next token 80%, it would be moderate.")
    assert "It takes about 880 items" in " ".join(str(unsure).split())
    assert "1.23" not in str(unsure)
