"""The best choices at every size, and the point among them that a request asks for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from ...algorithms.knapsack import Frontier
from ...core.fusion import across_blocks, fused_sets
from ...core.options import SensitivityMetric
from ...core.target import Target
from ...core.weight import Choice, WeightInfo
from ...primitives.engine import Engine
from ...primitives.errors import WcompressError
from ...resources.job import Resources
from ...system.terminal import size_text
from ..calibration.calibrate import WEIGHTS_ALONE, Calibration
from ..calibration.observer import Observer
from ..minmax import solve
from ..planner import Choices, Draft, backup_scheme
from ..request.recipe import Recipe
from ..solving.stage import RefiningStage
from .candidates import Candidates, FusedWeights, candidates_for, in_common
from .losses import Estimator, probe_scheme
from .sizing import FileSizing, MemorySizing

SIZE_FLOOR = 0.99  # a result is at least this share of the size that was asked for
SIZE_AIM = 0.999
KL_FLOOR, KL_AIM = 0.85, 0.94
_MORE_ROOM = 0.016  # than the mode alone takes. With all that balancing may add, it stays under 2%.


@dataclass(frozen=True)
class Allocator:
    """Chooses for the weights that no rule, plan or scope has decided. Sizes here are those of `sizing`."""

    target: Target
    engine: Engine
    recipe: Recipe
    draft: Draft
    calibration: Calibration
    refining: RefiningStage
    has_cache_in_bytes: bool

    @cached_property
    def sizing(self) -> FileSizing:
        if (budget := self.recipe.budget) is None or budget.kind != "fit_memory":
            return FileSizing()
        return MemorySizing.for_model(self.target, self.recipe.hardware, budget.context, self.has_cache_in_bytes)

    def by_ratio(self) -> Choices:
        """The backup mode, for the weights that lose most in the narrow one."""
        choices = dict(self.draft.choices)
        peers = {weight: weights for weights in self.draft.fused for weight in weights}
        candidates: dict[WeightInfo, Candidates] = {
            weight: (choice.scheme, None if weight.is_compressed else backup_scheme(peers[weight], self.recipe))
            for weight in self.draft.free
            if (choice := choices[weight]).scheme and not choice.note
        }
        sets = [
            FusedWeights({weight: candidates[weight] for weight in weights})
            for weights in self._together(self._usable(candidates))
        ]
        losses, counts = self._losses(sets), [sum(weight.count for weight in fused.candidates) for fused in sets]
        least = 1e-9 * (max(map(max, losses), default=0) or 1)  # a weight that loses nothing must still make room
        frontier = Frontier([[(0, max(a - b, least)), (n, 0)] for (a, b), n in zip(losses, counts, strict=True)])
        point = frontier.at_least_size(sum(counts) - self.recipe.ratio * sum(counts))
        for fused, option in zip(sets, frontier.options_at(point), strict=True):
            choices |= {
                weight: Choice(options[1], "beyond ratio") for weight, options in fused.candidates.items() if option
            }
        return choices

    def at_the_usual_size(self) -> Choices:
        """Groups of each size and the backup mode, for the weights of the narrow mode, in a little more room."""
        choices = dict(self.draft.choices)
        narrow = {
            weight: tuple(filter(None, options))
            for weight, options in self._candidates.items()
            if (choice := choices[weight]).scheme in options and choice.scheme and not choice.note
        }
        sets = [
            in_common({weight: narrow[weight] for weight in weights})
            for weights in self._together(self._usable(narrow))
        ]
        frontier = self._frontier_of(sets)
        usual = sum(weight.bytes_as(choices[weight].scheme) for fused in sets for weight in fused.candidates)
        room = max(0.0, _MORE_ROOM * self._decided_bytes(()) - self._added_bytes)
        for fused, option in zip(sets, frontier.options_at(frontier.within_size(usual + room)), strict=True):
            for weight, options in fused.candidates.items():
                if options[option] != choices[weight].scheme:
                    choices[weight] = Choice(options[option], "for its measured effect")
        return choices

    def first_point(self) -> int:
        """Where the estimates say that the budget is met."""
        assert self.recipe.budget is not None
        if self.recipe.budget.kind == "max_kl":
            self.calibration.check_measures_kl()
            return self.frontier.within_loss(KL_AIM * self.recipe.budget.limit)
        limit = self.size_limit
        return self.frontier.within_size(SIZE_AIM * limit - self.fixed_bytes)

    def choices_at(self, point: int) -> Choices:
        choices = dict(self.draft.choices)
        for fused, option in zip(self._fused, self.frontier.options_at(point), strict=True):
            for weight, options in fused.candidates.items():
                choices[weight] = Choice(options[option], "" if options[option] else "the budget has room for it")
        return choices

    def bytes_at(self, bits: float) -> float:
        """The size at which the weights that can be compressed take so many bits a value, with their scales."""
        weights = [
            weight for weight, choice in self.draft.choices.items() if choice.scheme or weight in self._candidates
        ]
        others = sum(weight.stored_bytes for weight in self.draft.choices.keys() - set(weights))
        return bits * sum(weight.count for weight in weights) / 8 + others + self._other_bytes

    def bits_at(self, size: float) -> float:
        nothing = self.bytes_at(0)
        return (size - nothing) / max(self.bytes_at(1) - nothing, 1)

    @cached_property
    def size_limit(self) -> float:
        """Of a budget in bytes or bits. One that no choice meets is refused before the model is run."""
        assert self.recipe.budget is not None
        kind, asked = self.recipe.budget.kind, self.recipe.budget.limit
        limit = self.bytes_at(asked) if kind == "bits" else asked
        least, most = (
            self._decided_bytes(self._candidates, added)
            + sum(
                pick(self.sizing.of(weight, each) for each in options) for weight, options in self._candidates.items()
            )
            for pick, added in ((min, self._added_bytes), (max, 0))
        )
        if limit < least:
            raise self.impossible("at least", least)
        if limit >= most and kind != "fit_memory":
            is_compressed = any(weight.is_compressed for weight in self.draft.choices)
            raise self.impossible("as it is now" if is_compressed else "uncompressed", most)
        return limit

    def impossible(self, how: str, size: float) -> WcompressError:
        assert self.recipe.budget is not None
        advice = f"Ask for {'that or more' if how == 'at least' else 'less'}."
        if isinstance(self.sizing, MemorySizing):
            return WcompressError(
                f"`fit_memory` cannot be met: the smallest model needs {size_text(size)} for {self.sizing.context:,} "
                "tokens. Ask for more, or for a shorter `context`."
            )
        if self.recipe.budget.kind == "bits" and self._candidates:
            bits = self.bits_at(size)
            return WcompressError(f"bits cannot be met: {how}, the weights take {bits + 0.005:.2f} bits each. {advice}")
        return WcompressError(
            f"The size cannot be met: {how}, the model takes {size:,.0f} bytes ({size / 1e6:.1f} MB). {advice}"
        )

    @cached_property
    def frontier(self) -> Frontier:
        return self._frontier_of(self._fused)

    def _frontier_of(self, sets: Sequence[FusedWeights]) -> Frontier:
        pairs = zip(sets, self._losses(sets), strict=True)
        return Frontier([list(zip(fused.sizes(self.sizing), losses, strict=True)) for fused, losses in pairs])

    @cached_property
    def fixed_bytes(self) -> int:
        """What the frontier's sizes leave out."""
        probes = {weight: probe_scheme(weight) for fused in self._fused for weight in fused.candidates}
        return self._decided_bytes(probes, self._added_bytes + self.refining.rotation_bytes(self.engine, probes))

    def _decided_bytes(self, open_weights: Collection[WeightInfo], added: int = 0) -> int:
        decided = (
            self.sizing.of(weight, choice.scheme)
            for weight, choice in self.draft.choices.items()
            if weight not in open_weights
        )
        return sum(decided) + self.sizing.beside(self._other_bytes + added)

    @cached_property
    def _other_bytes(self) -> int:
        schemes = {weight: choice.scheme for weight, choice in self.draft.choices.items() if choice.scheme}
        return self.target.other_bytes(schemes)

    @cached_property
    def _added_bytes(self) -> int:
        """A guess at balancing factors and adapters. Measuring the result corrects it."""
        method = self.calibration.effort.method
        each = (
            method.balance * weight.reduction // 2
            + 2 * method.adapter_rank * (weight.reduction + weight.count // weight.reduction)
            for weight in self._candidates
        )
        return sum(each)

    @cached_property
    def _candidates(self) -> dict[WeightInfo, Candidates]:
        # Only a weight that is a matrix in memory can be tried a few rows at a time.
        return {
            weight: candidates_for(self.target, weight, self.recipe)
            for weight in self.draft.free
            if weight.layout(None).adjacent
        }

    @cached_property
    def _fused(self) -> list[FusedWeights]:
        return [
            in_common({weight: self._candidates[weight] for weight in weights})
            for weights in self._together(self._usable(self._candidates))
        ]

    def _usable(self, candidates: Mapping[WeightInfo, Candidates]) -> list[WeightInfo]:
        """Those whose values a scheme can hold. This also names any that holds NaN, before the model is run."""
        narrowest = {weight: options[0] for weight, options in candidates.items() if options[0]}
        return list(solve(self.target, narrowest, Resources.local(self.engine), None)[0])

    def _together(self, weights: Sequence[WeightInfo]) -> list[list[WeightInfo]]:
        fused = fused_sets(weights, self.calibration.groups(weights))
        return across_blocks(fused) if self.recipe.hardware.repeats_blocks else fused

    def _losses(self, sets: Sequence[FusedWeights]) -> list[list[float]]:
        metric, calibration = self.recipe.metric, self.calibration
        if metric is None and not calibration.may_run:
            metric = SensitivityMetric.WEIGHT_QUANTIZATION_ERROR
        weights = [weight for fused in sets for weight in fused.candidates]
        runs = metric != SensitivityMetric.WEIGHT_QUANTIZATION_ERROR
        goes_backward = calibration.may_go_backward and metric is None and self.target.kind == "graph"

        def estimated(observers: Sequence[Observer]) -> list[list[float]]:
            inputs = calibration.inputs if any(observer.has_data for observer in observers) else None
            method = calibration.effort.method
            # Rotation is decided once, which takes data, and every weight: a `ratio` leaves some out.
            decides = inputs is not None and self.recipe.ratio == 1
            probes = {weight: probe_scheme(weight) for weight in weights}
            rotated = self.refining.rotated_groups(self.engine, observers, probes) if decides else {}
            estimator = Estimator(
                self.target, self.engine, method, metric, goes_backward and bool(inputs), calibration.spill, rotated
            )
            asked = [[(weight.name, options) for weight, options in fused.candidates.items()] for fused in sets]
            causes = chain(
                (asked, estimator.method, metric, estimator.goes_backward), *(inputs.batches.values() if inputs else ())
            )
            notes = inputs.notes if inputs else []
            found, notes[:] = calibration.cache(
                causes, tuple[list[list[float]], list[str]], lambda: (estimator.losses(sets, observers), notes)
            )
            return found

        losses = calibration.observing(weights, estimated, runs)
        if runs and metric is not None and calibration.source == WEIGHTS_ALONE:
            raise WcompressError(f"The metric {metric.value} needs the model's activations. Give a dataset.")
        return losses
