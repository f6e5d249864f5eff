"""Improves on the min/max solution, one group of siblings at a time."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..algorithms.layer import Method, Rounded, choose_factors, curvature_of, round_weight, trial_error
from ..algorithms.rotation import Turned, random_reflection
from ..algorithms.stats import Matrix, Stats
from ..primitives.engine import Engine
from ..primitives.errors import WcompressWarning
from ..primitives.formats import Scheme
from ..site import Site, Target
from ..solution import Siblings, Solution, Stream
from ..terminal import activity, progress
from .matrices import Assembly, matrix_of, rows_of
from .observer import Observation, Observer

_SLICE_VALUES = 1 << 23  # rows are independent, so a large weight is solved in slices
_ROTATION_BUDGET = 0.015  # the share of the compressed weights' size that the matrix may add
_ROTATION_TRIALS = 8  # blocks
_ROTATION_TOKENS = 3072
_ROTATION_GAIN = 0.98


class Refiner:
    def __init__(self, target: Target, engine: Engine, method: Method, solution: Solution) -> None:
        self._target, self._engine, self._method, self._solution = target, engine, method, solution
        self._schemes = {site: Scheme(q.format, q.layout.group_size) for site, q in solution.weights.items()}
        bits = min(scheme.format.bits for scheme in self._schemes.values())
        # Beside 4-bit weights, those at 8 bits have next to no error to win back.
        self._worthwhile = {site for site, q in solution.weights.items() if q.format.bits == bits and q.layout.adjacent}
        self._unreached: list[str] = []
        self._starved: list[str] = []

    def run(self, observers: Sequence[Observer]) -> None:
        rotations = {index: self._rotation(observer) for index, observer in enumerate(observers)}
        with progress("Refining", sum(site.count for site in self._worthwhile)) as advance:
            for index, observer in enumerate(observers):
                self._refine_part(observer, rotations[index], advance)
            for site in self._solution.weights:  # embeddings, convolutions, and what lies inside If and Loop
                if site in self._worthwhile and site not in self._solution.methods:
                    self._refine(Siblings((site,), rescalable=False), [None], None, lambda site: False, None)
                    advance(site.count)
        for names, problem in (
            (self._unreached, "got no usable input in calibration, and are rounded by their values alone"),
            (self._starved, "saw too few tokens, so GPTQ is damped more or left out"),
        ):
            if names:
                message = f"{len(names)} weights {problem} (first: {names[0]})."
                warnings.warn(message, WcompressWarning, stacklevel=2)

    def _refine_part(
        self, observer: Observer, rotation: Mapping[Siblings, Turned], advance: Callable[[float], object]
    ) -> None:
        groups = [group for group in observer.groups if group in rotation or self._worthwhile.intersection(group.sites)]
        settled: dict[Site, Matrix] | None = None
        observations: Iterator[tuple[Siblings, Sequence[Stats | None]]]
        if not observer.has_data:
            observations = ((group, [None] * group.experts) for group in groups)
        elif self._method.gptq:
            observations = observer.follow(groups, settled := {})
        else:
            observations = observer.survey(groups, full=False)
        for group, stats in observations:
            self._refine(group, self._usable(group, stats), rotation.get(group), observer.takes_adapter, settled)
            advance(sum(site.count for site in self._worthwhile.intersection(group.sites)))

    def _usable(self, group: Siblings, stats: Sequence[Stats | None]) -> list[Stats | None]:
        names = [site.name for site in group.sites]
        if any(each is not None and not each.usable for each in stats):
            self._unreached += names
        elif any(each and each.is_starved for each in stats):
            self._starved += names
        return [each if each is not None and each.usable else None for each in stats]

    def _refine(
        self,
        group: Siblings,
        stats: Sequence[Stats | None],
        turned: Turned | None,
        takes_adapter: Callable[[Site], bool],
        settled: dict[Site, Matrix] | None,
    ) -> None:
        schemes, solution = [self._schemes[site] for site in group.sites], self._solution
        weights = [rows_of(self._target, site) for site in group.sites]
        factors = None
        if group.rescalable:
            weights = [weight.astype(np.float32, copy=False) for weight in weights]
            if turned is not None:
                weights, stats = list(map(turned.weight, weights)), [stats[0] and turned.stats(stats[0])]
            if self._method.balance:
                factors = choose_factors(self._engine, weights, schemes, stats[0], self._method, group.foldable)
        if factors is not None:
            solution.factors[group] = factors
        # GPTQ moves a weight to suit one input, which would harm any other consumer.
        own = group.rescalable or group.experts > 1
        curvatures = [curvature_of(each, factors) if each and own else None for each in stats]
        for index, (site, weight, scheme) in enumerate(zip(group.sites, weights, schemes, strict=True)):
            method = self._method if takes_adapter(site) else replace(self._method, adapter_rank=0)
            assembly, used, values = Assembly(site, scheme), dict[str, None](), []
            for rows, each, curvature in zip(np.split(weight, group.experts), stats, curvatures, strict=True):
                for piece in _slices(rows, whole=method.adapter_rank > 0):
                    part = each and each.of_weight(index, piece)
                    rounded = round_weight(self._engine, rows[piece], scheme, factors, part, curvature, method)
                    assembly.add(rounded)
                    used |= dict.fromkeys(rounded.used)
                    if rounded.adapter is not None:
                        solution.adapters[site] = rounded.adapter
                    if settled is not None and own:
                        values.append(_as_original(rounded, factors))
            solution.weights[site] = assembly.quantized()
            solution.methods[site] = (
                ("rotate",) * (turned is not None) + ("balance",) * (factors is not None) + tuple(used)
            )
            if settled is not None and values:
                settled[site] = np.concatenate(values) if turned is None else turned.undone(np.concatenate(values))
            self._target.release(site)

    def _rotation(self, observer: Observer) -> dict[Siblings, Turned]:
        """The rotation of each reader and writer, if the graph allows one and a trial on a few blocks gains by it."""
        stream = observer.stream() if self._method.rotate and observer.has_data else None
        size = sum(site.bytes_as(scheme) for site, scheme in self._schemes.items())
        if stream is None or 2 * stream.width**2 > _ROTATION_BUDGET * size:
            return {}
        turn = random_reflection(stream.width)
        turned = {group: Turned(turn, gain) for group, gain in stream.readers.items()}
        turned |= {group: Turned(turn, None) for group in stream.writers}
        with activity("Trying rotation"):
            observations = observer.survey(_trial_groups(stream), full=True, most_tokens=_ROTATION_TOKENS)
            gains = [gain for each in observations if (gain := self._gain(each, turned[each[0]])) is not None]
        if not gains or math.exp(np.mean(gains)) > _ROTATION_GAIN:
            return {}
        self._solution.rotations[stream] = turn
        return turned

    def _gain(self, observation: Observation, turned: Turned) -> float | None:
        """The logarithm of the error with rotation over the error without."""
        group, (stats,) = observation
        if not stats.usable:
            return None
        weights, schemes = (
            [matrix_of(self._target, site) for site in group.sites],
            [self._schemes[s] for s in group.sites],
        )
        plain = trial_error(self._engine, weights, schemes, stats, self._method)
        rotated = trial_error(
            self._engine, list(map(turned.weight, weights)), schemes, turned.stats(stats), self._method
        )
        return math.log(rotated / plain) if plain and rotated else None


def _trial_groups(stream: Stream) -> list[Siblings]:
    # An odd stride, so that both kinds of block in a transformer are tried.
    blocks = list(zip(stream.readers, stream.writers, strict=True))
    return [group for block in blocks[:: len(blocks) // _ROTATION_TRIALS | 1] for group in block]


def _slices(rows: np.ndarray, whole: bool) -> list[slice]:
    step = len(rows) if whole else max(2, _SLICE_VALUES // rows.shape[1])
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def _as_original(rounded: Rounded, factors: Matrix | None) -> Matrix:
    """What the rounded weight amounts to, on the input as it was before balancing."""
    return (rounded.values() if factors is None else rounded.values() / factors[:, None]).T
