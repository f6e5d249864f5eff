"""A decomposition says what it cost, and a speedup that costs a large loss is refused."""

import re

import numpy as np
import openvino.opset13 as op
import pytest

from wcompress import WcompressError, decompose

from ..graphs import fingerprint, run
from .models import decomposed, images, residual_net


def classes_of(model, pictures):
    return run(model, [np.concatenate(pictures)])[0].argmax(1)


def classifier():
    """Its head sees the features less their mean, so that each class is chosen now and then."""
    model = residual_net()
    result = model.get_results()[0]
    mean = run(model, [np.concatenate(images(64, seed=5))])[0].mean(0)
    centred = op.subtract(result.input_value(0), mean)
    result.input(0).replace_source_output(centred.output(0))
    centred.output(0).get_tensor().set_names({"logits"})
    return model


def test_a_classifier_is_judged_by_its_top_class(device):
    model, pictures = classifier(), images(256)
    report = decomposed(model, ratio=0.3, dataset=pictures)
    same = np.mean(classes_of(model, pictures[1::8]) == classes_of(classifier(), pictures[1::8]))
    assert (report.measurement.items, report.measurement.top1_agreement) == (32, same)
    assert same < 1
    assert f"same top class {same:.0%} ({round(32 * same)} of 32)" in " ".join(str(report).split())


@pytest.mark.parametrize("data", [{"dataset": images(256)}, {}], ids=["dataset", "made-up"])
@pytest.mark.first_case
def test_a_costly_speedup_is_refused_unless_its_error_is_accepted(device, data):
    model = classifier()
    before = fingerprint(model)
    with pytest.raises(WcompressError, match="`speedup` 3 costs too much") as raised:
        decompose(model, speedup=3, **data)
    assert fingerprint(model) == before
    accepted = float(re.search(r"pass `max_error` ([\d.]+)", str(raised.value))[1])
    report = decomposed(model, speedup=3, max_error=accepted, **data)
    assert (report.decomposition.speedup >= 3, report.measurement.verdict.is_large) == (True, True)


@pytest.mark.slow
def test_the_speedup_that_a_refusal_offers_can_be_had(device):
    options = {"dataset": images(256), "max_error": 0.02}
    with pytest.raises(WcompressError, match=r"Within `max_error` 0\.02, `speedup` [\d.]+ can be had") as raised:
        decompose(residual_net(), speedup=4, **options)
    offered = float(re.search(r"`speedup` ([\d.]+) can be had", str(raised.value))[1])
    assert decomposed(residual_net(), speedup=offered, **options).measurement.relative_error <= 0.02
