"""The accuracy of `best` on a real model."""

import pytest

from wcompress import INT4_ASYM, IgnoredScope, compress_weights, evaluate
from wcompress.data.tokens import builtin_passages

from ..graphs import CORE

# These layers have 3,072 inputs. They would take most of the time, and GPTQ would need more tokens for them.
WIDEST = IgnoredScope(patterns=[r".*mlp\.c_proj.*"])


@pytest.mark.hub
@pytest.mark.slow
def test_best_keeps_its_lead_on_text_that_calibration_has_not_seen(exported):
    original = exported("distilbert/distilgpt2")

    def kl(**options):
        model = CORE.read_model(original / "openvino_model.xml")
        compress_weights(model, mode=INT4_ASYM, ignored_scope=WIDEST, tokenizer=original, **options)
        return evaluate(original, model, dataset=builtin_passages("evaluation"), tokens=128, quick=True).predictions.kl

    default, best = kl(), kl(effort="best", subset_size=32, tokens=64)
    # Measured: 0.074 by default, 0.044 for best, and 0.063 if GPTQ feeds no error back. Another processor may sample
    # other text to calibrate on. A second sample gave 0.045.
    assert best < 0.052
    assert best < 0.72 * default
