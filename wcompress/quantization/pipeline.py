"""The stages in a row: plan, allocate, solve, calibrate and refine, emit."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from ..core.hardware import dq_group_size_for
from ..core.plan import Plan
from ..core.report import Check, Curve, Report
from ..core.solution import Solution
from ..core.target import Target
from ..core.verdict import Measurement
from ..core.weight import Choice, WeightInfo, WeightRecord
from ..primitives.errors import WcompressError, WcompressWarning
from ..primitives.formats import Scheme
from ..resources.job import Resources
from .cautions import cautions, cautions_of_sets
from .kv_cache import bytes_will_do, with_the_cache
from .minmax import schemes_of, solve
from .planner import FIXED, IGNORED, Choices, draft_choices
from .preflight import preflight
from .request.compression import CompressionRequest
from .rounded import keeps_codes, notes_on_rounding

if TYPE_CHECKING:
    from .allocation.allocator import Allocator
    from .calibration.calibrate import Calibration
    from .measure import QuickCheck
    from .solving.stage import RefiningStage

_LARGE_VALUES = 1_000_000_000


class CompressionJob:
    """One request on one model. Only `run` changes the model, as its last step."""

    def __init__(self, target: Target, request: CompressionRequest, resources: Resources) -> None:
        self._started = time.perf_counter()
        self._target, self._request, self._resources = target, request, resources
        self._recipe = request.recipe.for_target(target)
        self._draft = draft_choices(target, self._recipe, request.stored)
        self._warned: set[str] = set()
        is_narrow = any(
            not scheme.format.is_int8 for scheme in self._to_round(schemes_of(self._draft.choices)).values()
        )
        careful = is_narrow or request.sweeps or request.recipe.budget is not None
        self._effort = request.method.resolved(careful or request.data.dataset is not None, request.recipe.adapter_rank)
        self._calibrated = False

    @cached_property
    def _calibration(self) -> "Calibration":
        from .calibration.calibrate import Calibration  # a min/max run starts sooner without these imports

        self._calibrated, budget = True, self._recipe.budget
        holds_out = self._request.sweeps or (budget is not None and budget.kind == "max_kl")
        request = self._request
        return Calibration(self._target, self._effort, request.data, holds_out, request.allocates, self._resources)

    @cached_property
    def _quick_check(self) -> "QuickCheck":
        from .measure import QuickCheck

        return QuickCheck(self._target, self._calibration)

    @cached_property
    def _refining(self) -> "RefiningStage":
        from .solving.stage import RefiningStage

        return RefiningStage(self._target, self._calibration)

    @cached_property
    def _allocator(self) -> "Allocator":
        from .allocation.allocator import Allocator

        engine = self._resources.engine
        budget = self._recipe.budget
        in_bytes = budget is not None and budget.kind == "fit_memory" and self._cache_fits_in_bytes
        return Allocator(self._target, engine, self._recipe, self._draft, self._calibration, self._refining, in_bytes)

    def _to_round(self, schemes: Mapping[WeightInfo, Scheme]) -> dict[WeightInfo, Scheme]:
        return {weight: scheme for weight, scheme in schemes.items() if not keeps_codes(self._target, weight, scheme)}

    def _choices(self) -> Choices:
        if self._recipe.budget is not None:
            choices = self._allocator.choices_at(self._allocator.first_point())
        elif self._spreads_bits:
            choices = self._allocator.at_the_usual_size()
            usual = self._draft.choices
            self._refining.usual = schemes_of(
                {weight: usual[weight] for weight in usual if choices[weight] != usual[weight]}
            )
        else:
            choices = self._allocator.by_ratio() if self._recipe.allocates else self._draft.choices
        self._warn(cautions(choices, self._draft, self._recipe.hardware))
        return choices

    @property
    def _spreads_bits(self) -> bool:
        """Only where the caller has named a narrow integer mode, and has left the rest open."""
        recipe, fmt = self._recipe, self._recipe.format
        is_open = recipe.ratio == 1 and recipe.group_size is None and self._request.stored is None
        is_open = is_open and not recipe.hardware.has_guide and fmt.table is None and not fmt.is_int8
        return (
            is_open
            and self._request.data.dataset is not None
            and self._effort.adapts
            and self._calibration.spreads_bits
        )

    def _warn(self, messages: Sequence[str]) -> None:
        for message in messages:
            if message not in self._warned:
                warnings.warn(message, WcompressWarning, stacklevel=2)
        self._warned.update(messages)

    @property
    def unrounded_weights(self) -> list[WeightInfo]:
        """Those whose values no stage reads, though the caller has not asked to skip them."""
        kept = (
            weight for weight, choice in self._draft.choices.items() if not choice.scheme and choice.note != IGNORED
        )
        return [weight for weight in kept if not weight.is_compressed]

    @property
    def is_long(self) -> bool:
        """Whether a few seconds before it would go unnoticed."""
        is_large = sum(weight.count for weight in self._target.weights) > _LARGE_VALUES
        return self._effort.method.gptq or self._request.allocates or (is_large and not self._effort.method.is_plain)

    def check_reaches_width(self) -> None:
        """Refuses what would give a model that is wider than was asked, because it is compressed already."""
        if self._draft.shortfall:
            raise WcompressError(self._draft.shortfall)

    def check_memory(self, compares_for: str | None, solves: bool) -> None:
        """Refuses what the machine cannot hold. `compares_for` is the argument for which the result is run."""
        budget, allocates = self._recipe.budget, self._request.allocates
        checking = None
        if self._request.sweeps or (solves and budget is not None and budget.kind == "max_kl"):
            compares_for, checking = "`sweep`" if self._request.sweeps else "`max_kl`", self._calibration
        free = {weight for weight in self._draft.free if allocates or not weight.is_compressed}
        weights = [weight for weight, choice in self._draft.choices.items() if choice.scheme or weight in free]
        runs = (solves or allocates) and not self._effort.method.is_plain
        probes = allocates and self._recipe.metric is None and self._calibration.may_run
        preflight(self._resources, weights, self._calibration if runs else None, probes, compares_for, checking)

    def _solve(self, choices: Choices, refines: bool = True) -> tuple[Solution, Choices]:
        """The compressed weights, and the choices as they turned out: a weight's values may force it to be kept."""
        target, resources, schemes, kept = self._target, self._resources, schemes_of(choices), Choices()
        resources.check_room(schemes, sum(weight.stored_bytes for weight in choices if weight not in schemes))
        hardware, dq_size = self._recipe.hardware, dq_group_size_for(schemes.values(), self._recipe.dq_group_size)
        target.check_runtime(schemes, hardware, dq_size)
        refines = refines and not self._effort.method.is_plain
        overlaps = refines and bool(self._to_round(schemes)) and not self._request.allocates and self._overlaps
        with self._quick_check.running_original() if overlaps else nullcontext():
            if refines:  # bad values are found before the model is calibrated
                schemes, kept = solve(target, schemes, resources, None)
            store, rounded = resources.store(schemes), self._to_round(schemes) if refines else {}
            solution = self._refining.refine(resources, rounded, store) if rounded else Solution(store=store)
        rest = {weight: scheme for weight, scheme in schemes.items() if weight not in solution.weights}
        kept |= solve(target, rest, resources, solution)[1]
        solution.weights = {weight: solution.weights[weight] for weight in schemes if weight not in kept}
        solution.alike_blocks, solution.dq_group_size = hardware.repeats_blocks, dq_size
        return solution, choices | kept

    @property
    def _overlaps(self) -> bool:
        """Whether the float model may run beside the first stage. A module's hooks would get in its way."""
        if self._target.kind != "graph" or self._effort.method.is_plain or self._request.sweeps:
            return False
        return not (self._calibration.effort.method.gptq or self._calibration.samples_text())

    def plan(self) -> Plan:
        """Under a budget it rests on estimates, which `run` checks and may then depart from."""
        choices = self._choices()
        dq_size = dq_group_size_for(schemes_of(choices).values(), self._recipe.dq_group_size)
        self._target.check_runtime(schemes_of(choices), self._recipe.hardware, dq_size)
        weights = tuple(WeightRecord.of(weight, choice) for weight, choice in choices.items())
        return Plan(weights, self._target.other_bytes(schemes_of(choices)))

    def sweep(self) -> Curve:
        from .allocation.meet import sweep

        points = sweep(self._allocator, self._solve)
        assert self._calibration.held_out is not None
        return Curve(points, self._effort.name, self._calibration.held_out.source)

    def run(self, receive: Callable[[Report], object] = lambda report: None) -> Report:
        """If `receive` raises, the model is as it was."""
        budget, check, budget_notes = self._recipe.budget, None, tuple[str, ...]()
        if budget is None:
            solution, outcome = self._solve(self._choices())
            if self._spreads_bits and not self._refining.has_gained:
                solution.discard()
                solution, outcome = self._solve(self._draft.choices, refines=False)
            self._warn(cautions_of_sets(outcome, self._draft, self._recipe.hardware))  # its values may split a set
        else:
            from .allocation.meet import meet_budget

            if budget.kind != "max_kl" and self._overlaps:  # not beside the solving, whose previews edit the model
                with self._quick_check.running_original():
                    self._allocator.first_point()
            met = meet_budget(self._allocator, self._solve)
            solution, outcome, check, budget_notes = met.solution, met.outcome, met.check, met.notes
            self._warn(cautions(outcome, self._draft, self._recipe.hardware))
        weights = tuple(_record(weight, choice, solution) for weight, choice in outcome.items())
        effort, backend = self._effort.name, self._resources.engine.backend
        source, refining_notes = self._calibration.source if self._calibrated else None, []
        if not self._effort.method.is_plain:
            refining_notes = self._refining.notes
            effort, source = ("fast", None) if self._refining.lacks_data else (effort, source)
        by_default = () if self._recipe.names_mode or budget is not None else self._draft.free
        own_notes = [
            *refining_notes,
            *(self._calibration.notes if self._calibrated else ()),
            *self._fixes_note(weights),
            *notes_on_rounding(self._target, outcome, by_default),
        ]
        measure = self._measuring(solution, check)
        with self._target.emitting(solution, weights, effort) as notes:
            measurement = replace(self._with_cache_chosen(measure()), remedies=self._remedies())
            ran = effort, source, backend.name, backend.device, time.perf_counter() - self._started
            report = Report(
                weights, *ran, self._request.settings, check, None, (*budget_notes, *own_notes, *notes), measurement
            )
            receive(report)
        return report

    def _measuring(self, solution: Solution, check: Check | None) -> Callable[[], Measurement]:
        """Runs the float model, and returns what measures the model once the solution is in it."""
        if check is not None:
            return self._quick_check.beside(check, solution.store)
        if self._effort.method.is_plain:
            return lambda: Measurement(missing="min/max rounding does not run the model")
        self._quick_check.run_original()
        return lambda: self._quick_check.measure(self._target, solution.store)

    @cached_property
    def _cache_fits_in_bytes(self) -> bool:
        """For `fit_memory`, which must know it before any weight is rounded. It goes by the float model."""
        return not self._effort.method.is_plain and bytes_will_do(self._quick_check.cache_kl(self._target))

    def _with_cache_chosen(self, measurement: Measurement) -> Measurement:
        """The cache stays in f16 unless it is measured that 8 bits will do."""
        budget = self._recipe.budget
        if budget is not None and budget.kind == "fit_memory":
            in_bytes = self._cache_fits_in_bytes
        else:
            max_kl = budget.limit if budget is not None and budget.kind == "max_kl" else None
            in_bytes = bytes_will_do(measurement.cache_kl, measurement.kl or 0, max_kl)
        if in_bytes:
            self._target.keep_the_cache_in_bytes()
        return with_the_cache(measurement, in_bytes)

    def _remedies(self) -> tuple[str, ...]:
        budget = self._recipe.budget
        unused = {"dataset": self._request.data.dataset is None, "effort": self._effort.name != "best"}
        by_size = budget.kind if budget is not None and budget.kind in ("max_kl", "fit_memory") else "size"
        return (*filter(unused.get, unused), by_size)

    def _fixes_note(self, weights: Sequence[WeightRecord]) -> Iterator[str]:
        fixes, count = self._target.fixes, sum(weight.note == FIXED for weight in weights)
        done = [f"{count} weights keep more precision"] if count else []
        if fixes.dq_group_size is not None and self._request.recipe.dq_group_size is None:
            done.append(f"dq_group_size is {fixes.dq_group_size}")
        if done:
            yield f"optimum's fixes for {fixes.model} are applied: {', and '.join(done)}."


def _record(info: WeightInfo, choice: Choice, solution: Solution) -> WeightRecord:
    weight, adapter = WeightRecord.of(info, choice), solution.adapters.get(info)
    size = weight.bytes_after + (2 * (adapter.down.size + adapter.up.size) if adapter else 0)
    return replace(
        weight, methods=solution.methods.get(info, ()), bytes_after=size, error=solution.errors.get(info, 0.0)
    )
