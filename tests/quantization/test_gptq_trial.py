"""What allocation expects of GPTQ and rotation."""

import numpy as np

from wcompress.algorithms.layer import Method
from wcompress.algorithms.rotation import Rotated, random_reflection
from wcompress.algorithms.stats import Stats
from wcompress.primitives.engine import Engine
from wcompress.primitives.formats import FORMATS, Scheme
from wcompress.quantization.allocation.gptq_trial import gptq_trials

from ..graphs import gaussian

PROBE, PER_CHANNEL = Scheme(FORMATS["int4_asym"], 32), Scheme(FORMATS["int4_asym"])


def outlook_of(weight, inputs, rotated=None):
    stats = Stats.empty(inputs.shape[1], full=True)
    stats.add(inputs)
    (gptq_trial,) = gptq_trials(Engine.open(), Method(search=True, gptq=True), [weight], PROBE, stats, rotated)
    return gptq_trial


def test_gptq_is_expected_to_gain_where_inputs_are_correlated():
    weight, apart = gaussian(128, 256), gaussian(4096, 256, seed=1)
    together = gaussian(4096, 16) @ gaussian(16, 256) + apart
    assert 0.9 < outlook_of(weight, apart).left < 1.05
    assert outlook_of(weight, together).left < 0.25


def test_rotation_is_expected_to_make_small_groups_matter_less():
    weight = np.random.default_rng(0).standard_t(2.5, (128, 256)).astype(np.float32)
    rotated, inputs = Rotated(random_reflection(256), np.ones(256, np.float32)), gaussian(4096, 256)
    before, after = (outlook_of(weight, inputs, each).over_probe(PER_CHANNEL) for each in (None, rotated))
    assert 1 < after < 0.75 * before
