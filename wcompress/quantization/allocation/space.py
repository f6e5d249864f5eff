"""The schemes that a job's free weights may get, and the sizes that those allow. The model is not run for this."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...core.fusion import across_blocks, fused_sets
from ...core.weight import WeightInfo
from ...primitives.errors import WcompressError
from ...resources.job import Resources
from ...system.terminal import size_text
from ..calibration.calibrate import adapter_for
from ..job import Job
from ..minmax import schemes_of, solve
from .candidates import Candidates, FusedWeights, candidates_for, in_common
from .sizing import FileSizing, MemorySizing


@dataclass(frozen=True)
class SearchSpace:
    """Sizes here are those of `sizing`."""

    job: Job
    sizing: FileSizing

    @cached_property
    def candidates(self) -> dict[WeightInfo, Candidates]:
        # Only a weight that is a matrix in memory can be tried a few rows at a time.
        matrices = (weight for weight in self.job.draft.free if weight.layout(None).adjacent)
        job = self.job
        counts_speed = job.strategy.weighs_speed or job.recipe.prefers_speed
        return {weight: candidates_for(job.target, weight, job.recipe, counts_speed) for weight in matrices}

    @cached_property
    def fused(self) -> list[FusedWeights]:
        return list(map(in_common, self.together(self.candidates)))

    def together(self, candidates: Mapping[WeightInfo, Candidates]) -> list[dict[WeightInfo, Candidates]]:
        """The sets that get one scheme, of the weights whose values a scheme can hold. One with NaN is refused."""
        target = self.job.target
        narrowest = {weight: options[0] for weight, options in candidates.items() if options[0]}
        usable = list(solve(target, narrowest, Resources.local(self.job.resources.engine), None)[0])
        sets: Sequence[Sequence[WeightInfo]] = fused_sets(usable, adapter_for(target).groups(target, usable))
        sets = across_blocks(sets) if self.job.recipe.hardware.repeats_blocks else sets
        return [{weight: candidates[weight] for weight in weights} for weights in sets]

    def bytes_at(self, bits: float) -> float:
        """The size at which the weights that can be compressed take so many bits a value, with their scales."""
        choices = self.job.draft.choices
        weights = [weight for weight, choice in choices.items() if choice.scheme or weight in self.candidates]
        others = sum(weight.stored_bytes for weight in choices.keys() - set(weights))
        return bits * sum(weight.count for weight in weights) / 8 + others + self._other_bytes

    def bits_at(self, size: float) -> float:
        nothing = self.bytes_at(0)
        return (size - nothing) / max(self.bytes_at(1) - nothing, 1)

    def size_limit(self) -> float:
        """That of a budget in bytes or bits. One that no choice meets is refused."""
        budget = self.job.recipe.budget
        assert budget is not None
        limit = self.bytes_at(budget.limit) if budget.kind == "bits" else budget.limit
        sizes = [[self.sizing.of(weight, each) for each in options] for weight, options in self.candidates.items()]
        least = self.decided_bytes(self.candidates, self.added_bytes) + sum(map(min, sizes))
        most = self.decided_bytes(self.candidates) + sum(map(max, sizes))
        if limit < least:
            raise self.impossible("at least", least)
        if limit >= most and budget.kind != "fit_memory":
            is_compressed = any(weight.is_compressed for weight in self.job.draft.choices)
            raise self.impossible("as it is now" if is_compressed else "uncompressed", most)
        return limit

    def impossible(self, how: str, size: float) -> WcompressError:
        assert self.job.recipe.budget is not None
        advice = f"Ask for {'that or more' if how == 'at least' else 'less'}."
        if isinstance(self.sizing, MemorySizing):
            return WcompressError(
                f"`fit_memory` cannot be met: the smallest model needs {size_text(size)} for {self.sizing.context:,} "
                "tokens. Ask for more, or for a shorter `context`."
            )
        if self.job.recipe.budget.kind == "bits" and self.candidates:
            bits = self.bits_at(size)
            return WcompressError(f"bits cannot be met: {how}, the weights take {bits + 0.005:.2f} bits each. {advice}")
        return WcompressError(
            f"The size cannot be met: {how}, the model takes {size:,.0f} bytes ({size / 1e6:.1f} MB). {advice}"
        )

    def decided_bytes(self, open_weights: Collection[WeightInfo], added: int = 0) -> int:
        """All but the `open_weights`, with `added` bytes of new constants."""
        choices = self.job.draft.choices.items()
        decided = (self.sizing.of(weight, choice.scheme) for weight, choice in choices if weight not in open_weights)
        return sum(decided) + self.sizing.beside(self._other_bytes + added)

    @cached_property
    def added_bytes(self) -> int:
        """A guess at balancing factors and adapters. Measuring the result corrects it."""
        method = self.job.strategy.method
        factors = sum(weight.reduction // 2 for weight in self.candidates)
        adapters = sum(2 * (weight.reduction + weight.count // weight.reduction) for weight in self.candidates)
        return method.balance * factors + method.adapter_rank * adapters

    @cached_property
    def _other_bytes(self) -> int:
        return self.job.target.other_bytes(schemes_of(self.job.draft.choices))
