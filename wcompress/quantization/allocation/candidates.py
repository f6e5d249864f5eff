"""The schemes that each weight may choose from, and the weights that must choose alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from ...core.target import Target
from ...core.weight import PER_CHANNEL, Role, WeightInfo
from ...primitives.formats import FORMATS, Format, Scheme
from ..planner import backup_scheme, fits, splits_bytes
from ..request.recipe import Recipe
from ..rounded import exact_scheme, narrows

Candidates = tuple[Scheme | None, ...]  # None: the weight stays as it is
Cost = TypeVar("Cost", int, float)


@dataclass(frozen=True, eq=False)
class FusedWeights:
    """Weights that the runtime may fuse into one kernel, which it does only if they share a scheme."""

    candidates: Mapping[WeightInfo, Candidates]  # all take the same place in theirs

    def totals(self, cost: Callable[[WeightInfo, Scheme | None], Cost]) -> list[Cost]:
        """Over its weights, for each place in their candidates."""
        by_weight = ([cost(weight, each) for each in options] for weight, options in self.candidates.items())
        return [sum(option) for option in zip(*by_weight, strict=True)]


def candidates_for(target: Target, weight: WeightInfo, recipe: Recipe, counts_speed: bool = False) -> Candidates:
    """A checkpoint's own grid is among them, and a weight that is compressed has only those of fewer bits."""
    schemes = (*_usual_candidates(weight, recipe, counts_speed), exact_scheme(target, weight, recipe))
    found = tuple(dict.fromkeys(scheme for scheme in schemes if narrows(weight, scheme)))
    # Floats are slower, and next to no better than 8 bits, so neither spare memory nor a lookup's spare time buys them.
    fits_memory = recipe.budget is not None and recipe.budget.kind == "fit_memory"
    shuns_floats = (fits_memory or recipe.prefers_speed) and not weight.is_compressed
    return found if shuns_floats and any(each and each.format.bits == 8 for each in found) else (*found, None)


def _usual_candidates(weight: WeightInfo, recipe: Recipe, counts_speed: bool) -> Candidates:
    """A mode that the caller named takes the place of the integers of 2 to 4 bits. Symmetric codes are faster."""
    if weight.auxiliary:
        return (Scheme(FORMATS["int8_sym"]), None)
    if weight.role == Role.ROUTER and not recipe.hardware.quantizes_routers:
        return (None,)
    backup = backup_scheme([weight], recipe)
    if weight.role in (Role.CONVOLUTION, Role.ROUTER):
        return (backup, None) if backup else (None,)
    hardware, sign = recipe.hardware, "sym" if recipe.hardware.symmetric_only else "asym"
    # int2_asym is no more accurate than int2_sym, and would cost the whole model its dynamic quantization.
    names = ["int2_sym", f"int3_{sign}", f"int4_{sign}", *["int4_sym"] * counts_speed]
    formats = [recipe.format] if recipe.names_mode else [recipe.formats[name] for name in names]
    # A mode that the device expands everywhere is the caller's choice, and has its warning.
    formats = [
        fmt
        for fmt in formats
        if hardware.keeps(fmt, weight.role) or (recipe.names_mode and not hardware.keeps(fmt, Role.LINEAR))
    ]
    schemes = [Scheme(fmt, size) for fmt in formats for size in _sizes(weight, fmt, recipe.group_size, recipe)]
    backups = [backup] if backup else []
    if counts_speed and backup and backup.format.is_int8 and not (recipe.names_backup or recipe.names_mode):
        backups.append(Scheme(FORMATS["int8_sym"]))
    for each in backups:
        grouped = _sizes(weight, each.format, None, recipe) if each.format not in formats else []
        schemes += [each, *(Scheme(each.format, size) for size in grouped)]
    return (*dict.fromkeys(scheme for scheme in schemes if weight.bytes_as(scheme) < weight.stored_bytes), None)


def _sizes(weight: WeightInfo, fmt: Format, given: int | None, recipe: Recipe) -> list[int | None]:
    if splits_bytes(weight, fmt):
        return []
    if (size := fmt.group_size or given) is not None:
        return [None] if size == PER_CHANNEL else [size] if fits(weight, size) else []
    sizes = () if fmt.name in recipe.hardware.ungrouped else recipe.hardware.candidate_sizes
    return [None, *(size for size in sizes if size < weight.reduction and fits(weight, size))]


def in_common(candidates: Mapping[WeightInfo, Candidates]) -> FusedWeights:
    first, *others = candidates.values()
    return FusedWeights(
        dict.fromkeys(candidates, tuple(scheme for scheme in first if all(scheme in options for options in others)))
    )
