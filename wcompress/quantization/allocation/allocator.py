"""Chooses schemes for the weights that no rule, plan or scope has decided: for a budget, a ratio or the usual size."""

from collections.abc import Sequence
from dataclasses import dataclass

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

SIZE_FLOOR = 0.99  # a result is at least this share of the size that was asked for
SIZE_AIM = 0.999
KL_FLOOR, KL_AIM = 0.85, 0.94
_FIRST_SCORED_BITS = 5.0
_MORE_ROOM = 0.016  # than the mode alone takes. With all that balancing may add, it stays under 2%.


@dataclass(frozen=True)
class Allocator:
    """The best choices at every size."""

    job: Job  # with its rotation decided
    space: SearchSpace
    frontier: Frontier
    fixed_bytes: int  # what the frontier's sizes leave out
    notes: list[str]

    def first_point(self) -> int:
        """Where the estimates say that the budget is met."""
        budget = self.job.recipe.budget
        assert budget is not None
        if budget.kind == "max_kl":
            return self.frontier.within_loss(KL_AIM * budget.limit)
        if budget.kind == "max_drop":
            return self.frontier.within_size(self.space.bytes_at(_FIRST_SCORED_BITS) - self.fixed_bytes)
        return self.frontier.within_size(SIZE_AIM * self.space.size_limit() - self.fixed_bytes)

    def choices_at(self, point: int) -> Choices:
        choices = dict(self.job.draft.choices)
        for fused, option in zip(self.space.fused, self.frontier.options_at(point), strict=True):
            for weight, options in fused.candidates.items():
                choices[weight] = Choice(options[option], "" if options[option] else "the budget has room for it")
        return choices


def allocator_for(job: Job, validation: Validation) -> Allocator:
    """A budget that cannot be met or measured is refused before the model is calibrated."""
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
    return Allocator(job, space, _frontier_of(space, space.fused, losses), fixed_bytes, notes)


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
    return Frontier([list(zip(fused.sizes(space.sizing), own, strict=True)) for fused, own in pairs])
