"""What a job measures on data that calibration does not see: the verdict, a KL limit, and the KV cache's cost."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

from ..core.report import Check
from ..core.solution import WeightStore
from ..core.target import Target
from ..core.verdict import Measurement
from ..primitives.errors import WcompressError, warn
from ..primitives.parallel import in_the_background
from ..system.terminal import Advance, progress
from .calibration.calibrate import adapter_for
from .job import Job
from .reference import Reference, cache_kl_of, outputs_of, refuse_if_not_finite
from .strategy import cache_may_be_bytes


class Validation:
    def __init__(self, job: Job) -> None:
        self._job, self._data = job, job.calibration.held_out
        self._reference: Reference | None = None  # for the verdict
        self._missing = job.strategy.unmeasured

    @contextmanager
    def running_original(self) -> Iterator[None]:
        """Runs the original for the verdict: beside the block if the strategy says so, and else after it."""
        has_failed = threading.Event()

        def stop_if_needless(share: float) -> None:
            if has_failed.is_set():
                raise WcompressError("the run was stopped")

        with in_the_background() as behind:
            with suppress(WcompressError):  # it is met again after the block
                if self._job.strategy.overlaps and self._data.for_verdict is not None:
                    behind(partial(self._run_original, stop_if_needless))
            try:
                yield
            except BaseException:
                has_failed.set()
                raise
        if self._job.calibration.has_failed:
            self._missing = "the model could not be run"
        elif self._reference is None and self._missing is None:
            with progress("Running the original", 1) as advance:
                self._run_original(advance)

    def _run_original(self, after_step: Advance) -> None:
        try:
            if (inputs := self._data.for_verdict) is None:
                raise WcompressError("there is no data to measure on")
            self._reference = Reference(self._job.target, inputs, after_step)
            if not self._reference.is_usable:
                raise WcompressError("the original's output is zero or not finite on the held-out data")
        except WcompressError as error:  # the result is still worth having
            self._missing = str(error).rstrip(".")

    def verdict(self, store: WeightStore | None, check: Check | None) -> Measurement:
        """Of the target, once the result is in it. A `check` stands, unless the model does worse on chats."""
        found = self._measured(store)
        refuse_if_not_finite(found)
        if check is not None and not (self._data.judges_chats and (found.kl or 0) > check.kl):
            found = Measurement(check.data, check.tokens, check.kl, cache_kl=found.cache_kl)
        if found.kl is None or found.cache_kl is None:
            return found
        if not self._may_be_bytes(found):
            return replace(found, cache_precision="f16")
        return replace(found, kl=found.kl + found.cache_kl, cache_precision="u8")  # small, unrelated errors add up

    def keeps_cache_in_bytes(self, verdict: Measurement) -> bool:
        return verdict.cache_precision == "u8" or self.plans_cache_in_bytes

    @cached_property
    def plans_cache_in_bytes(self) -> bool:
        """For `fit_memory`, which must know it before any weight is rounded. It goes by the float model."""
        budget = self._job.recipe.budget
        with suppress(WcompressError):
            if budget and budget.kind == "fit_memory" and not self._missing and (inputs := self._data.for_verdict):
                return cache_may_be_bytes(cache_kl_of(outputs_of(self._job.target, inputs, None, tries_cache=True)))
        return False

    def _may_be_bytes(self, found: Measurement) -> bool:
        budget = self._job.recipe.budget
        if budget and budget.kind == "fit_memory":
            return self.plans_cache_in_bytes
        if budget and budget.kind == "max_drop":  # the model must stay as it was scored
            return False
        max_kl = budget.limit if budget and budget.kind == "max_kl" else math.inf
        return cache_may_be_bytes(found.cache_kl, found.kl or 0, max_kl)

    def _measured(self, store: WeightStore | None) -> Measurement:
        if self._missing or self._reference is None:
            return Measurement(missing=self._missing)
        try:
            return self._reference.compare(self._job.target, store, tries_cache=True)
        except WcompressError as error:
            cause = str(error).rstrip(".")
            warn(f"The compressed model fails on held-out data: {cause}.")
            return Measurement(missing=f"the compressed model fails: {cause}")

    def check_measures_kl(self) -> None:
        if (inputs := self._data.for_kl) is None:
            raise WcompressError("Measuring KL divergence needs a dataset, since this model takes no tokens.")
        if not adapter_for(self._job.target).gives_logits(self._job.target, inputs):
            raise WcompressError("KL divergence needs a model whose first output is named logits. Ask for a size.")

    def divergence(self, result: Target, store: WeightStore | None) -> Check:
        found = self._kl_reference.compare(result, store, tries_cache=False)
        return Check(math.nan if found.kl is None else found.kl, str(found.data), found.tokens)

    @cached_property
    def _kl_reference(self) -> Reference:
        assert self._data.for_kl is not None
        with progress("Running the original", 1) as advance:
            return Reference(self._job.target, self._data.for_kl, advance)
