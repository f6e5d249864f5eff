"""What an allocation for speed measures first: each candidate's time, and the quality that it must keep."""

from dataclasses import replace

from ...core.budget import Budget
from ...data.request import DataRequest
from ...primitives.errors import WcompressError
from ...runtime.scheme_times import scheme_times
from ..job import Job, prepare
from ..planner import Choices
from ..preference import AS_THE_MODE
from ..request.compression import CompressionRequest
from ..solving.solver import Solver, with_rotation_tried
from ..validation import Validation
from .candidates import FusedWeights
from .times import for_a_token, times_of


def with_its_limit(job: Job, validation: Validation) -> Job:
    """Where no quality is asked for, the limit is the KL divergence of the mode, at its default effort."""
    if job.recipe.budget != AS_THE_MODE:
        return job
    validation.check_measures_kl()
    recipe = replace(job.request.recipe, budget=None, prefers_speed=False)
    request = CompressionRequest(
        recipe, data=DataRequest(tokenizer=job.request.data.tokenizer), stored=job.request.stored
    )
    usual = prepare(job.target, request, job.resources)
    solution = Solver(with_rotation_tried(usual, usual.draft.choices))(usual.draft.choices).solution
    kl = validation.divergence(job.target.preview(solution), solution.store).kl
    solution.discard()
    if not 0 < kl < AS_THE_MODE.limit:
        raise WcompressError(f"`prefer` keeps the KL divergence of {recipe.format.name}, which is {kl}. Give `max_kl`.")
    # The mode has set the limit, and does not narrow the choice.
    free = replace(job.recipe, budget=Budget("max_kl", kl), names_mode=False, group_size=None)
    return replace(job, recipe=free)


def measured_times(job: Job, sets: list[FusedWeights]) -> list[list[float]]:
    """In milliseconds, for each set in the order of its candidates."""
    candidates = {weight: options for fused in sets for weight, options in fused.candidates.items()}
    return times_of(sets, scheme_times(candidates, 1, job.recipe.dq_group_size))


def on_the_gain(job: Job, outcome: Choices) -> str:
    usual = job.draft.choices
    pairs = {w: (usual[w].scheme, outcome[w].scheme) for w in usual if usual[w].scheme and outcome[w].scheme}
    times = scheme_times(pairs, 1, job.recipe.dq_group_size)
    before, after = (sum(for_a_token(w, times[w][pair[side]]) for w, pair in pairs.items()) for side in (0, 1))
    ratio, mode = before / (after or 1), job.recipe.format.name
    return f"On the CPU that compressed it, its products for a token are {ratio:.2f} times as fast as those of {mode}."
