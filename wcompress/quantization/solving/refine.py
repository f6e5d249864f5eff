"""Improves on min/max, and drops one step after another until the model's output shows a gain."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from ...core.solution import Solution
from ...core.weight import Schemes
from ...primitives.errors import warn
from ...resources.encoding import code_digest, encode
from ...resources.store import DiskWeightStore
from ...system.digest import digest
from ..calibration.observer import Observer
from ..job import Job
from ..strategy import NO_DATA, Strategy
from .harm import Harm, harm_done
from .journal import Journal
from .peaks import Peaks
from .refiner import Refiner


def refined(job: Job, schemes: Schemes, store: DiskWeightStore | None, peaks: Peaks) -> tuple[Solution, list[str]]:
    """The weights that can be rounded better than min/max does, and the notes on that."""
    strategy = job.strategy

    def work(observers: Sequence[Observer]) -> tuple[Solution, list[str]]:
        parts = {each.part for each in observers if each.has_data}
        if strategy.method.gptq and not job.calibration.has_failed and not parts:
            warn("GPTQ is left out: this model takes no tokens, so it needs a dataset.")
        # A step that lowers a weight's own error may raise the model's, and only data can tell.
        chosen = {weight: each for weight, each in schemes.items() if weight.part in parts or not strategy.adapts}
        observers = [each for each in observers if each.has_data or not strategy.adapts]
        if not chosen:
            return Solution(store=store), [NO_DATA]
        harms: dict[str, Harm] = {}
        for attempt, boldest_step in strategy.fallbacks():
            solution = Solution(store=store)
            journal = _journal(job, attempt, schemes, store, has_data=bool(parts))
            refiner = Refiner(job, attempt.method, chosen, solution, journal, peaks)
            refiner.run(observers, attempt.rotated_parts)
            if (harm := harm_done(job, attempt, _checking(job, schemes, observers), solution, peaks)) is None:
                refiner.results.warn(of_few_tokens=not strategy.adapts)
                break
            harms[boldest_step] = harm
        else:
            solution = Solution(store=store)
        return solution, [*_told(harms, quietly=strategy.adapts), *(note for each in observers for note in each.notes)]

    return job.calibration.observing(schemes, work)


def _checking(job: Job, schemes: Schemes, observers: Sequence[Observer]) -> Sequence[Observer]:
    """The observers that check the output. After GPTQ they run on other data, if there is any."""
    if job.strategy.method.gptq and any(each.has_data for each in observers):
        unseen = job.calibration.held_out.for_proof
        return job.calibration.observers(schemes, unseen) if unseen else observers
    return observers


def _journal(
    job: Job, attempt: Strategy, schemes: Schemes, store: DiskWeightStore | None, has_data: bool
) -> Journal | None:
    if store is None or (disk := job.resources.disk) is None:
        return None
    inputs = job.calibration.inputs if has_data else None
    setting = code_digest(), np.__version__, disk.model_digest(), job.resources.engine.input_dtype
    key = chain([setting, attempt, list(schemes.values())], *(inputs.batches.values() if inputs else ()))
    return Journal(store, digest(map(encode, key)))


def _told(harms: Mapping[str, Harm], quietly: bool) -> list[str]:
    """It is a warning if the steps were asked for, or if a weight is to blame. Otherwise it is a note."""
    if not harms:
        return []
    first = next(iter(harms.values()))
    message = f"Steps that did not help are left out: {', '.join(harms)}. {first}"
    if quietly and first.outlier is None:
        return [message]
    warn(message)
    return []
