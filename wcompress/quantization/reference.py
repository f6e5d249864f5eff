"""The original's outputs on some inputs. It runs once, however many results are compared with it."""

import math
from dataclasses import replace

import numpy as np

from ..algorithms.comparison import Classes, compare
from ..core.solution import WeightStore
from ..core.target import Target
from ..core.verdict import Measurement
from ..primitives.errors import WcompressError
from ..system.terminal import Advance, progress
from .calibration.calibrate import adapter_for
from .calibration.observer import Inputs, Outputs


class Reference:
    def __init__(self, original: Target, inputs: Inputs, after_step: Advance) -> None:
        self._inputs = inputs
        self._expected = adapter_for(original).outputs_of(original, inputs, after_step, tries_cache=False)

    @property
    def is_usable(self) -> bool:
        return all(np.isfinite(rows).all() and rows.any() for rows in self._expected.rows())

    def compare(self, result: Target, store: WeightStore | None, *, tries_cache: bool) -> Measurement:
        """`store` holds the result's weights, if they are on disk. A figure is NaN if its output is not finite."""
        expected = self._expected
        actual = outputs_of(result, self._inputs, store, tries_cache=tries_cache)
        if actual.shapes != expected.shapes:
            return Measurement(missing="the shape of the output depends on its values")
        by_kl = expected.predicts_tokens or self._inputs.in_kl
        found = compare(expected.rows(), actual.rows(), by_kl=by_kl)
        source = self._inputs.source
        if by_kl:
            return Measurement(source, found.rows, found.kl, found.agreement, cache_kl=cache_kl_of(actual))
        measurement = Measurement(source, relative_error=found.relative_error)
        if expected.classes and expected.shapes[0][-1] > 1:
            is_classifier = expected.classes == Classes.YES
            return replace(measurement, top1_agreement=found.agreement, items=found.rows, is_classifier=is_classifier)
        if expected.is_by_token:
            return replace(measurement, tokens=found.rows)
        return replace(measurement, items=sum(shape[0] if shape[1:] else 1 for shape in expected.shapes))


def outputs_of(model: Target, inputs: Inputs, store: WeightStore | None, *, tries_cache: bool) -> Outputs:
    def after_step(share: float) -> None:
        advance(share)
        if store is not None:
            store.release()

    with progress("Measuring the result", 1) as advance:
        return adapter_for(model).outputs_of(model, inputs, after_step, tries_cache=tries_cache)


def cache_kl_of(outputs: Outputs) -> float | None:
    """What a KV cache of 8 bits adds, if that was tried."""
    if outputs.first_with_cache_in_bytes is None:
        return None
    kl = compare(outputs.first, outputs.first_with_cache_in_bytes, by_kl=True).kl
    return kl if math.isfinite(kl) else None


def refuse_if_not_finite(measurement: Measurement) -> None:
    if not math.isfinite(measurement.kl or measurement.relative_error or 0):
        raise WcompressError(
            "The compressed model's output is not finite on held-out data, where the original's is. Choose a mode with "
            "more bits, or a lower `effort`."
        )
