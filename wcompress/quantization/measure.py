"""The quick measurement that ends a run: the float model and the result, on a little held-out data."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ..algorithms.distance import Classes, OutputDistance, mean_distance
from ..core.report import Check
from ..core.solution import WeightStore
from ..core.target import Target
from ..core.verdict import Measurement
from ..primitives.errors import WcompressError, WcompressWarning
from ..primitives.parallel import in_the_background
from ..system.terminal import progress
from .calibration.calibrate import Calibration
from .calibration.observer import Judged


class QuickCheck:
    """The float model runs once, however many results are measured against it."""

    def __init__(self, target: Target, calibration: Calibration) -> None:
        self._target, self._calibration = target, calibration
        self._expected: list[OutputDistance] = []
        self._missing: str | None = None

    @contextmanager
    def running_original(self) -> Iterator[None]:
        """Runs the float model beside the block, whose work leaves the cores idle in turns. It must not edit that."""
        has_failed = threading.Event()

        def stop_if_needless(share: float) -> None:
            if has_failed.is_set():
                raise WcompressError("the run was stopped")

        with in_the_background() as behind:
            with suppress(WcompressError):  # `run_original` meets it again
                if self._why_not() is None:
                    behind(partial(self._expect, stop_if_needless))
            try:
                yield
            except BaseException:
                has_failed.set()
                raise

    def run_original(self) -> None:
        """It must be called while the target is still the float model."""
        if self._calibration.has_failed or not (self._expected or self._missing):
            with progress("Running the original", 1) as advance:
                self._expect(advance)

    def _expect(self, after_step: Callable[[float], object]) -> None:
        try:
            self._missing = self._why_not()
            outputs = [] if self._missing else self._outputs(self._target, after_step)
        except WcompressError as error:  # the result is still worth having
            self._missing, outputs = str(error).rstrip("."), []
        if not all(np.isfinite(output.values).all() and output.values.any() for output in outputs):
            self._missing, outputs = "the original's output is zero or not finite on the held-out data", []
        self._expected = [OutputDistance(each.values, each.predicts_tokens, each.mask) for each in outputs]

    def _why_not(self) -> str | None:
        if self._calibration.has_failed:
            return "the model could not be run"
        if self._calibration.verdict_inputs is None:
            return "there is no data to measure on, which takes a dataset of 8 items or more, or else a tokenizer"
        return None

    def measure(self, result: Target, store: WeightStore | None = None) -> Measurement:
        """`store` holds the result's weights, if they are on disk."""
        if not self._expected or (inputs := self._calibration.verdict_inputs) is None:
            return Measurement(missing=self._missing)
        try:
            outputs = self._measured(result, "Measuring the result", store)
        except WcompressError as error:
            return _failed(str(error).rstrip("."))
        pairs = [(expected, output.values) for expected, output in zip(self._expected, outputs, strict=True)]
        if any(not expected.fits(actual) for expected, actual in pairs):
            return Measurement(missing="the shape of the output depends on its values")
        distance, rows = mean_distance(pairs)
        if not math.isfinite(distance):
            raise WcompressError(
                "The compressed model's output is not finite on held-out data, where the original's is. Choose a mode "
                "with more bits, or a lower `effort`."
            )
        same = sum(expected.agreement(actual) * expected.count for expected, actual in pairs) / rows
        if self._expected[0].is_logits:
            return Measurement(inputs.source, rows, distance, same, cache_kl=_cache_kl(outputs))
        return _of_other_outputs(Measurement(inputs.source, relative_error=math.sqrt(distance)), outputs, rows, same)

    def beside(self, check: Check, store: WeightStore | None) -> Callable[[], Measurement]:
        """For a run that has a KL divergence already. A chat model is measured on chats too, and the worse counts."""
        held = Measurement(check.data, check.tokens, check.kl)
        if not self._calibration.judges_chats:
            return lambda: replace(held, cache_kl=self.cache_kl(self._target, store))
        self.run_original()

        def worse() -> Measurement:
            on_chats = self.measure(self._target, store)
            return on_chats if (on_chats.kl or 0) > check.kl else replace(held, cache_kl=on_chats.cache_kl)

        return worse

    def cache_kl(self, model: Target, store: WeightStore | None = None) -> float | None:
        """What an 8-bit KV cache changes in the model. None if it has no such choice, or cannot be run."""
        with suppress(WcompressError):
            if self._why_not() is None:
                return _cache_kl(self._measured(model, "Measuring the KV cache", store))
        return None

    def _measured(self, model: Target, label: str, store: WeightStore | None) -> list[Judged]:
        def after_step(share: float) -> None:
            advance(share)
            if store is not None:
                store.release()

        with progress(label, 1) as advance:
            return self._outputs(model, after_step, tries_cache=True)

    def _outputs(self, model: Target, after_step: Callable[[float], object], tries_cache: bool = False) -> list[Judged]:
        assert self._calibration.verdict_inputs is not None
        return self._calibration.outputs(model, self._calibration.verdict_inputs, after_step, tries_cache)


def _cache_kl(outputs: Sequence[Judged]) -> float | None:
    tried = [(each.values[0], each.with_cache_in_bytes) for each in outputs if each.with_cache_in_bytes is not None]
    if not tried:
        return None
    kl = mean_distance((OutputDistance(exact, is_logits=True), rounded) for exact, rounded in tried).distance
    return kl if math.isfinite(kl) else None


def _of_other_outputs(found: Measurement, outputs: Sequence[Judged], rows: int, agreement: float) -> Measurement:
    """`rows` are the vectors along the outputs' last axis, of which so great a share has its largest value in place."""
    first = outputs[0]
    if first.classes and first.values.shape[-1] > 1:
        return replace(found, top1_agreement=agreement, items=rows, is_classifier=first.classes == Classes.YES)
    if first.mask is not None and first.values.shape[:-1] == first.mask.shape:
        return replace(found, tokens=rows)
    return replace(found, items=sum(len(np.atleast_2d(each.values)) for each in outputs))


def _failed(cause: str) -> Measurement:
    warnings.warn(f"The compressed model fails on held-out data: {cause}.", WcompressWarning, stacklevel=2)
    return Measurement(missing=f"the compressed model fails: {cause}")
