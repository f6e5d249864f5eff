"""Chooses schemes for the weights that no rule, plan or scope has decided: for a budget, a ratio or the usual size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...algorithms.knapsack import Frontier
from ...core.weight import Choice, WeightInfo
from ...primitives.errors import WcompressError
from ..job import Job
from ..planner import Choices, backup_scheme
from ..solving.rotation import rotated_streams, rotation_bytes
from ..solving.solver import with_rotation_tried
from ..validation import Validation
from .candidates import Candidates, FusedWeights, in_common
from .losses import estimated_losses, probe_scheme
from .sizing import FileSizing, MemorySizing
from .space import SearchSpace
from .times import times_of, uniform_time, usual_times

SIZE_FLOOR = 0.99  # a result is at least this share of the size that was asked for
SIZE_AIM = 0.999
KL_FLOOR, KL_AIM = 0.85, 0.94
_FIRST_SCORED_BITS = 5.0
# A share of the time counts as so many times that share of the loss, and the first that is fast enough is taken. The
# last comes to 2 against a uniform model, whose loss is about half as large again.
_WORTH_OF_TIME = (0.3, 0.6, 1.2, 3)
_MOST_TIME = 0.97  # of the uniform model's, since processors differ from the usual times
_NEAR = 0.98
_NANOSECONDS = 1e6  # in a millisecond
_MORE_ROOM = 0.016  # than the mode alone takes. With all that balancing may add, it stays under 2%.


@dataclass(frozen=True)
class Allocator:
    """The best choices at every size, or at every time if speed is preferred."""

    job: Job  # with its rotation and its limit decided
    space: SearchSpace
    losses: list[list[float]]
    by_size: Frontier
    frontier: Frontier  # that points lie on
    fixed_bytes: int  # what the sizes leave out
    notes: list[str]

    def first_point(self) -> int:
        """Where the estimates say that the budget is met."""
        budget = self.job.recipe.budget
        assert budget is not None
        if budget.kind == "max_kl":
            return self.within_loss(KL_AIM * budget.limit)
        if budget.kind == "max_drop":
            point = self.by_size.within_size(self.space.bytes_at(_FIRST_SCORED_BITS) - self.fixed_bytes)
            return self.frontier.within_loss(self.by_size.losses[point])
        return self.frontier.within_size(SIZE_AIM * self.space.size_limit() - self.fixed_bytes)

    def within_loss(self, loss: float) -> int:
        """The last of the time costs much quality, and is too little to notice, so it is not taken."""
        point = self.frontier.within_loss(loss)
        return self.frontier.within_size(self.frontier.sizes[point] / _NEAR) if self.job.recipe.prefers_speed else point

    def near(self, size: float) -> "Allocator":
        """For results of about that size, which are no slower than the uniform model unless they gain much by it."""
        if not self.job.strategy.weighs_speed:
            return self
        sets, room, found = self.space.fused, SIZE_AIM * size - self.fixed_bytes, self
        times, point = times_of(sets, usual_times(self.space.candidates)), self.by_size.within_size(room)
        least_size = self.by_size.sizes[point] - (1 - SIZE_FLOOR) / 2 * size
        most_time = _MOST_TIME * uniform_time([weight for fused in sets for weight in fused.candidates], room)

        def time_on(frontier: Frontier) -> float:
            options = frontier.options_at(frontier.within_size(room))
            return sum(own[option] for own, option in zip(times, options, strict=True))

        rate = self.by_size.losses[point] / (time_on(self.by_size) or 1)
        for worth in _WORTH_OF_TIME:
            if time_on(found.frontier) <= most_time:
                break
            pairs = zip(self.losses, times, strict=True)
            frontier = _frontier_of(
                self.space, sets, [np.add(own, np.multiply(worth * rate, slow)).tolist() for own, slow in pairs]
            )
            if frontier.sizes[frontier.within_size(room)] < least_size:  # only slow schemes can fill that size
                break
            found = replace(self, frontier=frontier)
        return found

    def gains_little(self, point: int, over: int) -> bool:
        """Whether that point saves too little to be worth another pass."""
        fixed = 0 if self.job.recipe.prefers_speed else self.fixed_bytes
        return bool(self.frontier.sizes[point] + fixed > _NEAR * (self.frontier.sizes[over] + fixed))

    def choices_at(self, point: int) -> Choices:
        choices = dict(self.job.draft.choices)
        for fused, option in zip(self.space.fused, self.frontier.options_at(point), strict=True):
            for weight, options in fused.candidates.items():
                choices[weight] = Choice(options[option], "" if options[option] else "the budget has room for it")
        return choices


def allocator_for(job: Job, validation: Validation) -> Allocator:
    """A budget that cannot be met or measured is refused before the model is calibrated."""
    if job.recipe.prefers_speed:
        from .for_speed import measured_times, with_its_limit  # it imports OpenVINO, which a Torch module does without

        job = with_its_limit(job, validation)
    space = SearchSpace(job, _sizing_for(job, validation))
    if job.strategy.measures_kl:
        validation.check_measures_kl()
    elif job.request.drop_of is None:
        space.size_limit()
    probes = {weight: Choice(probe_scheme(weight)) for fused in space.fused for weight in fused.candidates}
    job = with_rotation_tried(job, probes)
    streams = rotated_streams(job, probes)
    losses, notes = estimated_losses(job, space.fused, streams)
    fixed_bytes = space.decided_bytes(probes, space.added_bytes + sum(map(rotation_bytes, streams)))
    frontier = by_size = _frontier_of(space, space.fused, losses)
    if job.recipe.prefers_speed:
        times = ([round(_NANOSECONDS * ms) for ms in own] for own in measured_times(job, space.fused))
        frontier = Frontier([list(zip(*pair, strict=True)) for pair in zip(times, losses, strict=True)])
    allocator = Allocator(job, space, losses, by_size, frontier, fixed_bytes, notes)
    return allocator.near(space.size_limit()) if job.strategy.weighs_speed and not job.request.sweeps else allocator


def by_ratio(job: Job) -> tuple[Choices, list[str]]:
    """The backup mode for the weights that lose most in the narrow one, and the notes on that."""
    choices = dict(job.draft.choices)
    peers = {weight: weights for weights in job.draft.fused for weight in weights}
    candidates: dict[WeightInfo, Candidates] = {
        weight: (choice.scheme, None if weight.is_compressed else backup_scheme(peers[weight], job.recipe))
        for weight in job.draft.free
        if (choice := choices[weight]).scheme and not choice.note
    }
    sets = list(map(FusedWeights, SearchSpace(job, FileSizing()).together(candidates)))
    losses, notes = estimated_losses(job, sets)
    counts = [sum(weight.count for weight in fused.candidates) for fused in sets]
    least = 1e-9 * (max(map(max, losses), default=0) or 1)  # a weight that loses nothing must still make room
    frontier = Frontier([[(0, max(a - b, least)), (n, 0)] for (a, b), n in zip(losses, counts, strict=True)])
    point = frontier.at_least_size(sum(counts) - job.recipe.ratio * sum(counts))
    for fused, option in zip(sets, frontier.options_at(point), strict=True):
        if option:
            choices |= {weight: Choice(options[1], "beyond ratio") for weight, options in fused.candidates.items()}
    return choices, notes


def spread(job: Job) -> tuple[Choices, list[str]]:
    """Groups of each size and the backup mode for the weights of the narrow mode, in a little more room."""
    choices, space = dict(job.draft.choices), SearchSpace(job, FileSizing())
    narrow: dict[WeightInfo, Candidates] = {
        weight: tuple(filter(None, options))
        for weight, options in space.candidates.items()
        if (choice := choices[weight]).scheme in options and choice.scheme and not choice.note
    }
    sets = list(map(in_common, space.together(narrow)))
    losses, notes = estimated_losses(job, sets)
    frontier = _frontier_of(space, sets, losses)
    usual = sum(weight.bytes_as(choices[weight].scheme) for fused in sets for weight in fused.candidates)
    room = max(0.0, _MORE_ROOM * space.decided_bytes(()) - space.added_bytes)
    for fused, option in zip(sets, frontier.options_at(frontier.within_size(usual + room)), strict=True):
        for weight, options in fused.candidates.items():
            if options[option] != choices[weight].scheme:
                choices[weight] = Choice(options[option], "for its measured effect")
    return choices, notes


def _sizing_for(job: Job, validation: Validation) -> FileSizing:
    budget = job.recipe.budget
    if budget is None or budget.kind != "fit_memory":
        return FileSizing()
    if job.request.sweeps:
        raise WcompressError("`sweep` compares the sizes of files, so `fit_memory` cannot go with it.")
    return MemorySizing.for_model(job.target, job.recipe.hardware, budget.context, validation.plans_cache_in_bytes)


def _frontier_of(space: SearchSpace, sets: Sequence[FusedWeights], losses: Sequence[Sequence[float]]) -> Frontier:
    pairs = zip(sets, losses, strict=True)
    return Frontier([list(zip(fused.totals(space.sizing.of), own, strict=True)) for fused, own in pairs])
