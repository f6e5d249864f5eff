"""Enters what refining has found. It is the only writer of the solution and of the journal's entries."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...algorithms.layer import Method, Rounded
from ...algorithms.rotation import Rotated
from ...algorithms.stats import Matrix
from ...algorithms.trial import values_of
from ...core.solution import ResidualStream, SharedInput, Solution
from ...core.target import Target
from ...core.weight import WeightInfo
from ...primitives.errors import warn
from ...primitives.formats import Scheme
from ...primitives.quantized import Quantized
from ..calibration.matrices import as_rows
from ..calibration.observer import Settled
from .journal import Entry, Journal, Note
from .rotation import rotated_groups
from .rounding import assembled
from .tasks import STARVED, UNREACHED, PreparedGroup, may_fit_its_input


class Results:
    def __init__(self, target: Target, method: Method, solution: Solution, journal: Journal | None) -> None:
        self._target, self._method, self._solution, self._journal = target, method, solution, journal
        self.rotated: dict[SharedInput, Rotated] = {}
        self.settled: Settled = {}  # the rounded weights, for GPTQ to run the later layers behind
        self._problems: dict[str, list[str]] = {UNREACHED: [], STARVED: []}

    def __contains__(self, weight: WeightInfo) -> bool:
        return weight in self._solution.weights

    def rotate(self, stream: ResidualStream) -> None:
        self.rotated |= rotated_groups(stream)
        self._solution.rotations[stream] = self.rotated[stream.writers[0]].rotation

    def finish(self, prepared: PreparedGroup, results: list[list[Rounded]]) -> None:
        """`results` holds the pieces of each of the group's tasks."""
        group, notes, remaining = prepared.group, [], iter(results)
        before = ("rotate",) * (group in self.rotated) + ("balance",) * (prepared.factors is not None)
        for weight, count in zip(group.weights, prepared.task_counts, strict=True):
            pieces = [piece for _ in range(count) for piece in next(remaining)]
            used = dict.fromkeys(step for piece in pieces for step in piece.used)
            missed, energy = np.sum([piece.error for piece in pieces], 0)
            error = math.sqrt(missed / (energy or 1))
            rows = [piece.quantized for piece in pieces]
            scheme = Scheme(rows[0].format, rows[0].layout.group_size)
            quantized = assembled(
                weight, rows, None if self._solution.store else self._target.code_buffer(weight, scheme)
            )
            self._solution.add(weight, quantized, error)
            self._target.release(weight)
            notes.append(Note(quantized.format, (*before, *used), error, pieces[0].adapter))
        entry = Entry(notes, prepared.factors, prepared.problem)
        if self._journal is not None:
            self._journal.write(group, entry)
        self._enter(group, entry)

    def resume(self, group: SharedInput) -> bool:
        """Takes the group from the journal. False if no earlier run has finished it."""
        solution = self._solution
        if self._journal is None or solution.store is None or (entry := self._journal.read(group)) is None:
            return False
        for weight, note in zip(group.weights, entry.notes, strict=True):
            solution.weights[weight], solution.errors[weight] = solution.store.get(weight, note.format), note.error
        self._enter(group, entry)
        return True

    def warn(self, of_few_tokens: bool) -> None:
        """Of the weights that the data served poorly."""
        for problem, names in self._problems.items():
            if names and (of_few_tokens or problem != STARVED):
                warn(f"{len(names)} weights {problem} (first: {names[0]}).")

    def _enter(self, group: SharedInput, entry: Entry) -> None:
        if entry.factors is not None:
            self._solution.factors[group] = entry.factors
        for weight, note in zip(group.weights, entry.notes, strict=True):
            self._solution.methods[weight] = note.methods
            if note.adapter is not None:
                self._solution.adapters[weight] = note.adapter
            if self._method.gptq and may_fit_its_input(group):
                self.settled[weight] = partial(as_original, self._solution, entry.factors, self.rotated.get(group))
        if entry.problem:
            self._problems[entry.problem] += [weight.name for weight in group.weights]


def as_original(
    solution: Solution,
    factors: Matrix | None,
    rotated: Rotated | None,
    weight: WeightInfo,
    experts: range | None = None,
) -> Matrix:
    """What the rounded weight amounts to, on the input as it was before rotating and balancing."""
    quantized = solution.weights[weight]
    if experts is not None:
        values = as_rows(weight, _of_experts(quantized, experts))
    else:
        is_in_rows = len(weight.shape) == 2 and weight.axes == (1,)
        values = values_of(quantized) if is_in_rows else as_rows(weight, quantized.decompress())
    if solution.store is not None:
        solution.store.release()
    if adapter := solution.adapters.get(weight):
        values = values + adapter.up @ adapter.down
    if factors is not None:
        values /= factors
    return values if rotated is None else rotated.undone(values)


def _of_experts(stack: Quantized, run: range) -> Matrix:
    fmt, layout, own = stack.format, stack.layout, slice(run.start, run.stop)
    if (layout.count // layout.shape[0]) % 8:  # an expert's codes do not end on a byte
        return np.asarray(stack.decompress()[own])
    codes = stack.codes.reshape(layout.shape[0], -1)[own].reshape(-1)
    zero_point = None if stack.zero_point is None else stack.zero_point[own]
    layout = replace(layout, shape=(len(run), *layout.shape[1:]))
    return np.asarray(Quantized(codes, stack.scale[own], zero_point, fmt, layout).decompress())
