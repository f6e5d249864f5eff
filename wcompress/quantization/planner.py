"""Gives each weight a scheme, or a reason to stay as it is."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..core.fixes import Fixes
from ..core.fusion import fused_sets
from ..core.options import GroupSizeFallbackMode, Rule
from ..core.plan import checkpoint_name
from ..core.plan_file import Entry, StoredPlan
from ..core.scope import compiled, ignored_weights, names_of
from ..core.target import Target
from ..core.weight import KEEP, OUTER_ROLES, PER_CHANNEL, Choice, Role, WeightInfo
from ..primitives.errors import WcompressError, nearest, warn
from ..primitives.formats import FORMATS, Format, Scheme
from .request.recipe import Recipe, check_usable
from .rounded import exact_scheme, keeps_codes, narrows, own_group_size

Choices = dict[WeightInfo, Choice]

FIXED = "optimum's fix for this model"
IGNORED = "in ignored_scope"
_COMPRESSED = "already compressed"

# Rotary frequencies are the usual case: a table of one column, whose small errors grow with the position.
_LEAST_REDUCTION = 8


@dataclass(frozen=True)
class Draft:
    choices: Choices
    free: list[WeightInfo]  # those that only the recipe decided, so that bit allocation may choose again
    fused: list[list[WeightInfo]]  # the sets that a runtime may fuse, among the weights that can be compressed
    shortfall: str | None  # why the model will stay wider than was asked


def draft_choices(target: Target, recipe: Recipe, stored: StoredPlan | None) -> Draft:
    """In order of precedence: what cannot be compressed, `ignored_scope`, rules, a stored plan, fixes, the recipe."""
    weights = target.weights
    ignored = ignored_weights(target, recipe.scope)
    wishes = _entries(weights, stored.entries) if stored and stored.entries is not None else {}
    wishes |= _ruled(weights, (*(stored.rules if stored else ()), *recipe.rules))
    usable = dict.fromkeys(weight for weight in weights if not _obstacle(weight))
    fused = fused_sets(usable, target.shared_inputs(usable))
    peers = {weight: together for together in fused for weight in together}
    choices: Choices = {}
    free: dict[WeightInfo, None] = {}
    for weight in weights:
        wish = wishes.get(weight)
        if obstacle := _obstacle(weight):
            if wish and wish.mode != KEEP and not weight.is_compressed:
                warn(f"{weight.name} cannot be {wish.mode}: {obstacle}.")
            choices[weight] = Choice(None, obstacle)
        elif weight in ignored:
            choices[weight] = Choice(None, IGNORED)
        elif wish and _is_narrow_enough(weight, recipe.formats.get(wish.mode)):
            choices[weight] = Choice(None, _COMPRESSED)
        elif wish:
            choices[weight] = _as_wished(target, weight, peers[weight], wish, recipe)
        elif fixed := _fixed(weight, target.fixes, recipe):
            choices[weight] = fixed
        elif _is_narrow_enough(weight, recipe.format):
            choices[weight], free[weight] = Choice(None, _COMPRESSED), None
        else:
            choices[weight], free[weight] = _by_recipe(weight, peers[weight], recipe), None
    for together in fused if recipe.ratio == 1 and recipe.budget is None else ():
        choices |= _as_in_the_source(target, [weight for weight in together if weight in free], recipe)
    followers = {s: c for together in fused for s, c in _followers(together, choices, wishes, free, recipe)}
    shortfall = _shortfall({s: c for s, c in choices.items() if s not in ignored}, wishes, recipe)
    choices |= followers
    choices |= {s: Choice(None, _COMPRESSED) for s, c in choices.items() if c.scheme and not narrows(s, c.scheme)}
    return Draft(choices, [weight for weight in free if weight not in followers], fused, shortfall)


def _is_narrow_enough(weight: WeightInfo, wanted: Format | None) -> bool:
    return weight.is_compressed and not (wanted and wanted.bits < weight.bits)


def _as_in_the_source(target: Target, fused: Sequence[WeightInfo], recipe: Recipe) -> Choices:
    """All of a set keep their codes or none does, since the runtime wants one scheme for them."""
    for scheme in filter(None, dict.fromkeys(exact_scheme(target, weight, recipe) for weight in fused)):
        if all(keeps_codes(target, weight, scheme) and not splits_bytes(weight, scheme.format) for weight in fused):
            return dict.fromkeys(fused, Choice(scheme, "the source's own codes"))
    return {}


def _fixed(weight: WeightInfo, fixes: Fixes, recipe: Recipe) -> Choice | None:
    for pattern, scheme in ((fixes.kept, None), (fixes.backed_up, backup_scheme([weight], recipe))):
        if pattern and any(map(compiled(pattern).match, names_of(weight))):
            return Choice(scheme, FIXED)
    return None


def _followers(
    fused: Sequence[WeightInfo],
    choices: Choices,
    wishes: Mapping[WeightInfo, Entry],
    free: Collection[WeightInfo],
    recipe: Recipe,
) -> Iterator[tuple[WeightInfo, Choice]]:
    """The weights that take the scheme that a rule gives to another of their set.

    A runtime leaves matrices of two types apart, so those may differ. It joins those of one type, whatever their
    groups, and wants all the experts of a block alike.
    """
    leaders = [weight for weight in fused if weight in wishes and choices[weight].scheme]
    leaders.sort(key=lambda weight: wishes[weight].group_size is None)
    for weight in fused if leaders else ():
        own = choices[weight].scheme
        for leader in leaders if own else ():
            scheme = choices[leader].scheme
            assert own is not None
            assert scheme is not None
            if weight in free:
                follows = weight.role == Role.EXPERT or recipe.allocates or own.format.storage == scheme.format.storage
            else:
                follows = weight in wishes and wishes[weight].group_size is None and own.format == scheme.format
            if follows and (scheme.group_size is None or fits(weight, scheme.group_size)):
                if weight in free or scheme != own:
                    yield weight, Choice(scheme, f"fused with a weight of {choices[leader].note or 'the plan'}")
                break


def _shortfall(choices: Choices, wishes: Mapping[WeightInfo, Entry], recipe: Recipe) -> str | None:
    """Not every weight that is quantized already can be decompressed, and so be given fewer bits."""
    roles = (Role.LINEAR, Role.EXPERT, *OUTER_ROLES * recipe.all_layers)
    usual = recipe.format if recipe.ratio and not recipe.budget else None
    for weight in (weight for weight in choices if weight.is_compressed and not weight.rounded_as):
        by_recipe = usual if weight.role in roles and not weight.auxiliary else None
        wanted = recipe.formats.get(wishes[weight].mode) if weight in wishes else by_recipe
        if wanted and wanted.bits < weight.bits:
            return (
                f"{weight.name} is {weight.precision} already, and cannot become {wanted.name}. Give the float model."
            )
    if not usual or usual.bits >= 8 or wishes or any(weight.bits <= usual.bits for weight in choices):
        return None
    for weight in choices:
        if any(operation.type == "FakeQuantize" for operation in weight.operations):
            return (
                f"{weight.name} is quantized as the model runs, and cannot become {usual.name}. Give the float model."
            )
    if any(narrows(weight, choice.scheme) for weight, choice in choices.items()):
        return None
    if any(weight.rounded_as and weight.role not in roles for weight in choices if weight.role in OUTER_ROLES):
        return f"No weight of this model would become {usual.name}. Its embeddings and head do with `all_layers`."
    return f"No weight of this model can become {usual.name}. If it is quantized already, give the float model."


def _obstacle(weight: WeightInfo) -> str | None:
    if weight.is_compressed and not weight.rounded_as:
        return _COMPRESSED
    if weight.obstacle:
        return weight.obstacle
    if weight.count == 0:
        return "it is empty"
    if weight.reduction < _LEAST_REDUCTION:
        return f"a scale would cover only {weight.reduction} value{'s' * (weight.reduction > 1)}"
    return None


def _ruled(weights: Sequence[WeightInfo], rules: Sequence[Rule]) -> dict[WeightInfo, Entry]:
    """The last rule that matches a weight decides."""
    ruled: dict[WeightInfo, Entry] = {}
    for rule in rules:
        search = compiled(rule.pattern).search
        matched = [weight for weight in weights if any(map(search, names_of(weight)))]
        matched = matched or [weight for weight in weights if search(checkpoint_name(weight.name))]  # as it is shown
        if not matched:
            near = nearest(rule.pattern, (weight.name for weight in weights))
            raise WcompressError(f"The rule {rule.pattern!r} matches no weight. Nearest: {near}.")
        ruled |= dict.fromkeys(matched, Entry(rule.mode, rule.group_size, note=f"rule {rule.pattern}"))
    return ruled


def _entries(weights: Sequence[WeightInfo], entries: Mapping[str, Entry]) -> dict[WeightInfo, Entry]:
    by_name = {weight.name: weight for weight in weights}
    # Exporters and their versions differ in the tables that are never compressed, such as the rotary one.
    fixed = {weight.name: Entry(KEEP, None) for weight in weights if _obstacle(weight)}
    known = {name: entry for name, entry in entries.items() if name in by_name or entry.mode != KEEP or not entry.shape}
    entries = fixed | known
    for name, entry in entries.items():
        if name not in by_name:
            raise WcompressError(f"The plan names {name}, which the model lacks. Nearest: {nearest(name, by_name)}.")
        if entry.shape not in (None, by_name[name].shape):
            raise WcompressError(
                f"The plan is for another model: it gives {name} the shape {list(entry.shape or ())}, "
                f"and here it is {list(by_name[name].shape)}."
            )
    for weight in weights:
        if weight.name not in entries:
            raise WcompressError(f'The plan leaves out {weight.name}. To keep it as it is, give it the mode "none".')
    return {weight: entries[weight.name] for weight in weights}


def _as_wished(target: Target, weight: WeightInfo, peers: Sequence[WeightInfo], wish: Entry, recipe: Recipe) -> Choice:
    if wish.mode == KEEP:
        return Choice(None, wish.note or "the plan keeps it")
    fmt, size = recipe.formats[wish.mode], wish.group_size
    check_usable(fmt, size)
    if size is None:
        fitting = None if fmt.is_int8 else fitting_size(peers, recipe.hardware.sizes_for(fmt))
        size = fmt.group_size or own_group_size(target, weight, fmt) or fitting or PER_CHANNEL
    if size != PER_CHANNEL and not fits(weight, size):
        raise _misfit(weight, size)
    if splits_bytes(weight, fmt):
        backup = _for_split_bytes(peers, fmt, recipe)
        warn(f"{weight.name} cannot be {fmt.name}: {backup.note}.")
        return backup
    return Choice(_scheme(fmt, size), wish.note)


def _by_recipe(weight: WeightInfo, peers: Sequence[WeightInfo], recipe: Recipe) -> Choice:
    """A group size that is chosen here fits all of `peers`, the set that the weight is fused in."""
    fmt, size = recipe.format, recipe.group_size
    if weight.role == Role.ROUTER and not recipe.hardware.quantizes_routers:
        return Choice(None, "the NPU takes routers only as floats")
    if fmt.is_int8 and size in (None, PER_CHANNEL) and not weight.auxiliary:
        return Choice(Scheme(fmt))
    if weight.auxiliary:
        return Choice(Scheme(FORMATS["int8_sym"]), "not in the language model")
    if weight.role in (Role.CONVOLUTION, Role.ROUTER):
        return _backup(peers, recipe, f"{weight.role}s get the backup mode")
    if weight.role in OUTER_ROLES and not recipe.all_layers:
        return _backup(peers, recipe, f"{weight.role}s get the backup mode without all_layers")
    if recipe.ratio == 0:
        return _backup(peers, recipe, "beyond ratio")
    width = math.gcd(*(peer.reduction for peer in peers))
    if size is None:
        size = fitting_size(peers, recipe.hardware.sizes_for(fmt))
    elif size != PER_CHANNEL and not fitting_size(peers, [size]):
        if recipe.fallback == GroupSizeFallbackMode.ERROR:
            raise _misfit(next(peer for peer in peers if not fits(peer, size)), size)
        if recipe.fallback == GroupSizeFallbackMode.ADJUST:
            power_of_two = width & -width
            usable = power_of_two >= recipe.least_group_size and not fmt.group_size
            size = fitting_size(peers, [power_of_two] if usable else [])
        elif not fits(weight, size):
            return Choice(None, f"groups of {size} do not divide {weight.reduction}")
    if size is None:
        return _backup(peers, recipe, f"no usable group size divides {width}")
    if any(splits_bytes(peer, fmt) for peer in peers):
        return _for_split_bytes(peers, fmt, recipe)
    if weight.bytes_as(_scheme(fmt, size)) >= weight.stored_bytes:
        return Choice(None, f"groups of {size} would not make it smaller")
    return Choice(_scheme(fmt, size))


def _backup(peers: Sequence[WeightInfo], recipe: Recipe, why: str) -> Choice:
    return Choice(backup_scheme(peers, recipe), why)


def _for_split_bytes(peers: Sequence[WeightInfo], fmt: Format, recipe: Recipe) -> Choice:
    return _backup(peers, recipe, f"the CPU goes wrong on {fmt.bits}-bit rows that end inside a byte")


def backup_scheme(peers: Sequence[WeightInfo], recipe: Recipe) -> Scheme | None:
    """A float backup has groups where they fit. Where MX's do not, int8 stands in."""
    fmt = recipe.backup
    if fmt is None or fmt.is_int8:
        return Scheme(fmt) if fmt else None
    size = fmt.group_size or recipe.group_size
    fitting = fitting_size(peers, [size] if size else recipe.hardware.group_sizes)
    return Scheme(FORMATS["int8_sym"]) if fmt.group_size and not fitting else _scheme(fmt, fitting or PER_CHANNEL)


def _scheme(fmt: Format, size: int) -> Scheme:
    return Scheme(fmt, None if size == PER_CHANNEL else size)


def fits(weight: WeightInfo, size: int) -> bool:
    return weight.reduction % size == 0 and weight.axes[-1] - weight.axes[0] == len(weight.axes) - 1


def splits_bytes(weight: WeightInfo, fmt: Format) -> bool:
    """Whether a MatMul would get rows that end inside a byte. It then goes wrong for more than one token."""
    return weight.is_multiplied and fmt.bits in (2, 4) and weight.reduction * fmt.bits % 8 > 0


def fitting_size(weights: Sequence[WeightInfo], sizes: Sequence[int]) -> int | None:
    return next((size for size in sizes if all(fits(weight, size) for weight in weights)), None)


def _misfit(weight: WeightInfo, size: int) -> WcompressError:
    fitting = fitting_size([weight], (128, 64, 32, 16)) or PER_CHANNEL
    return WcompressError(
        f"Groups of {size} do not divide the {weight.reduction} inputs of {weight.name}. "
        f"Use {fitting}, or give no group size, so that each weight gets one that fits."
    )
