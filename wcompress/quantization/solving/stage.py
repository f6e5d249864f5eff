"""The refining stage of a job, which the pipeline and the allocator share."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from ...algorithms.layer import Method
from ...algorithms.rotation import Rotated
from ...core.solution import ResidualStream, SharedInput, Solution
from ...core.target import Target
from ...core.weight import WeightInfo
from ...primitives.engine import Engine
from ...primitives.errors import WcompressWarning
from ...primitives.formats import Scheme
from ...resources.encoding import code_digest, encode
from ...resources.job import Resources
from ...resources.store import DiskWeightStore
from ...system.digest import digest
from ..calibration.calibrate import Calibration
from ..calibration.observer import Observer
from .harm import Harm, harm_done, without_boldest
from .journal import Journal
from .peaks import Peaks
from .refine import Refiner
from .rotation import rotated_groups, rotation_bytes, rotation_pays

_NO_DATA = "With no data to prove a gain on, the weights are rounded by min/max. A dataset would lose less."


class RefiningStage:
    def __init__(self, target: Target, calibration: Calibration) -> None:
        self._target, self._calibration, self._peaks = target, calibration, Peaks(target)
        self.usual: Mapping[WeightInfo, Scheme] = {}  # the schemes to beat, where they are not those that are solved
        self.has_gained = False
        self._rotates: list[bool] | None = None
        self.notes: list[str] = []  # on the last solution
        self.lacks_data = False  # so that all of it was left to min/max

    def refine(
        self, resources: Resources, schemes: Mapping[WeightInfo, Scheme], store: DiskWeightStore | None
    ) -> Solution:
        """The weights that can be rounded better than min/max does."""
        proves = self._calibration.proves_gain

        def refined(observers: Sequence[Observer]) -> Solution:
            effort = self._calibration.effort  # which is settled once the inputs are read
            parts = {each.part for each in observers if each.has_data}
            if effort.method.gptq and not self._calibration.has_failed and not parts:
                message = "GPTQ is left out: this model takes no tokens, so it needs a dataset."
                warnings.warn(message, WcompressWarning, stacklevel=2)
            # A step that lowers a weight's own error may raise the model's, and only data can tell.
            chosen = {weight: each for weight, each in schemes.items() if weight.part in parts or not effort.adapts}
            observers = [each for each in observers if each.has_data or not effort.adapts]
            rotated = self._rotated(resources.engine, observers, schemes)
            method, harms = replace(effort.method, rotate=any(rotated)), dict[str, Harm]()
            while chosen and not method.is_plain:
                solution, rotated = Solution(store=store), [each and method.rotate for each in rotated]
                journal = self._journal(resources, store, (method, rotated, list(schemes.values())), bool(parts))
                refiner = Refiner(self._target, resources, method, chosen, solution, journal, self._peaks)
                refiner.run(observers, rotated)
                provers = self._calibration.provers(schemes, observers)
                harm = harm_done(
                    self._target, resources.engine, provers, method, solution, proves, self.usual, self._peaks
                )
                if harm is None:
                    refiner.warn(of_few_tokens=not effort.adapts)
                    break
                method, step = without_boldest(method)
                harms[step] = harm
            else:
                solution = Solution(store=store)
            self.lacks_data, self.has_gained = not chosen, bool(solution.weights)
            self.notes = [_NO_DATA] if self.lacks_data else _told(harms, quietly=effort.adapts)
            return solution

        return self._calibration.observing(schemes, refined)

    def _journal(
        self,
        resources: Resources,
        store: DiskWeightStore | None,
        steps: tuple[Method, list[bool], list[Scheme]],
        has_data: bool,
    ) -> Journal | None:
        if store is None or resources.disk is None:
            return None
        parts = self._calibration.inputs.batches.values() if has_data and self._calibration.inputs else ()
        known = code_digest(), np.__version__, resources.disk.model_digest(), (*steps, resources.engine.input_dtype)
        return Journal(store, digest(map(encode, chain([known], *parts))))

    def _rotated(
        self, engine: Engine, observers: Sequence[Observer], schemes: Mapping[WeightInfo, Scheme]
    ) -> list[bool]:
        """For each part. It is decided once, so that every solve of one model adds the same bytes."""
        method = self._calibration.effort.method
        if not method.rotate:
            return [False] * len(observers)
        if self._rotates is None:
            self._rotates = [rotation_pays(self._target, engine, method, each, schemes) for each in observers]
        return [rotates and observer.has_data for rotates, observer in zip(self._rotates, observers, strict=True)]

    def rotated_groups(
        self, engine: Engine, observers: Sequence[Observer], schemes: Mapping[WeightInfo, Scheme]
    ) -> dict[SharedInput, Rotated]:
        """Those that will be rotated in a model of about these schemes."""
        streams = self._streams(engine, observers, schemes)
        return {group: rotated for stream in streams for group, rotated in rotated_groups(stream).items()}

    def _streams(
        self, engine: Engine, observers: Sequence[Observer], schemes: Mapping[WeightInfo, Scheme]
    ) -> list[ResidualStream]:
        rotated = compress(observers, self._rotated(engine, observers, schemes))
        return [stream for observer in rotated if (stream := observer.stream())]

    def rotation_bytes(self, engine: Engine, schemes: Mapping[WeightInfo, Scheme]) -> int:
        """What rotation will add to a model of about these schemes."""

        def added(observers: Sequence[Observer]) -> int:
            return sum(map(rotation_bytes, self._streams(engine, observers, schemes)))

        return self._calibration.observing(schemes, added) if self._calibration.effort.method.rotate else 0


def _told(harms: Mapping[str, Harm], quietly: bool) -> list[str]:
    """It is a warning if the steps were asked for, or if a weight is to blame. Otherwise it is a note."""
    if not harms:
        return []
    first = next(iter(harms.values()))
    message = f"Steps that did not help are left out: {', '.join(harms)}. {first}"
    if quietly and first.outlier is None:
        return [message]
    warnings.warn(message, WcompressWarning, stacklevel=2)
    return []
