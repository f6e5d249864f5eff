"""Runs the float model a site at a time, and finds each site's grid and its weights' codes."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...algorithms.activation_grid import Readers, Seen, fitted_grid
from ...algorithms.integer_weights import FORMAT, IntegerWeights, Patches, integer_weights
from ...algorithms.stats import Matrix
from ...algorithms.trial import trial_rows
from ...algorithms.windows import Window
from ...core.solution import STATIC, IntegerInput
from ...core.weight import WeightInfo
from ...data.media import Feeds
from ...frameworks.openvino.sites import Site, is_a_projection, kernel_shape, sites_of
from ...frameworks.openvino.target import GraphTarget
from ...ir.nodes import key_of, window_of
from ...primitives.blas import one_blas_thread
from ...primitives.errors import WcompressError
from ...primitives.formats import Scheme
from ...primitives.matmul import product
from ...primitives.quantized import Quantized
from ...resources.spill import Activations
from ...runtime.reuse import CompileCache
from ...runtime.sequential import Sequential
from ...system.terminal import progress
from ..calibration.copy import Copy
from ..calibration.matrices import in_weight_layout, matrix_of
from ..calibration.observer import Inputs
from ..job import Job

_SAMPLED_VALUES, _MOST_ROWS = 1 << 21, 8192  # of each half of the items, to judge a range on
_PATCHES = {False: 2048, True: 8192}  # by whether the method is thorough
_COLUMNS = {False: 768, True: 1 << 13}  # that GPTQ takes together
_LEFT_BY_GPTQ = 0.4
_OUTPUT_MARGIN = 0.15  # of the range that a sample of a projection's outputs has, on either side


@dataclass(frozen=True)
class SolvedSite:
    integer: IntegerInput
    weights: dict[WeightInfo, Quantized]
    errors: dict[WeightInfo, float]  # relative, of each one's output
    methods: tuple[str, ...]
    by_channel: Matrix  # the mean squared error that amounts to all of theirs, were it in the input alone
    products: float  # multiplications, on the calibration data


def solved_sites(job: Job, part: str, weights: Sequence[WeightInfo], inputs: Inputs) -> Iterator[SolvedSite]:
    target, batches = job.target, inputs.batches[part]
    assert isinstance(target, GraphTarget)
    copy = Copy(target.parts[part], [each for each in target.weights if each.part == part], weights, (), routes=False)
    sites = sites_of(copy.model, {weight: copy.uses(weight) for weight in weights})
    keys, live = (
        [key_of(site.source) for site in sites],
        [Activations(job.resources.spill, copy.tensors(feeds)) for feeds in batches],
    )
    projections = {
        weight for site in sites if site.is_spatial for weight, use in site.uses.items() if is_a_projection(use)
    }
    walk = Sequential([[site.source] for site in sites], CompileCache(inputs.device), releases_weights=True)
    with progress("Finding ranges", sum(weight.count for weight in weights)) as advance:
        for step in walk.steps(live):
            step.run(live)
            site = sites[step.index]
            with one_blas_thread():  # its idle threads would spin on the runtime's cores
                solved = _solved(
                    job, site, _Values(site, [(each, keys[step.index]) for each in live], batches), projections
                )
            yield solved
            advance(sum(weight.count for weight in site.uses))


class _Values:
    """A site's input on each batch. They may lie on disk, so one is read at a time."""

    def __init__(self, site: Site, places: Sequence[tuple[Activations, Any]], batches: Sequence[Feeds]) -> None:
        self._site, self._places, self._batches = site, places, batches
        self.shapes: list[tuple[int, ...]] = []  # once `halves` has read them

    def _each(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Of a product, the tokens that are not padding, as rows. With them come the first tokens of any sequences."""
        for (tensors, key), feeds in zip(self._places, self._batches, strict=True):
            values, mask = tensors[key], feeds.get("attention_mask")
            firsts = np.zeros((0, values.shape[1 if self._site.is_spatial else -1]), np.float32)
            if not self._site.is_spatial:
                firsts = values[:, 0] if values.ndim == 3 and values.size else firsts
                values = values.reshape(-1, values.shape[-1])
                is_padded = mask is not None and mask.size == len(values) and not mask.all()
                values = values[mask.ravel() != 0] if mask is not None and is_padded else values
            if values.size:
                yield values, firsts

    def halves(self) -> list[Seen]:
        """Of every other batch, and of the rest. A single batch is parted in its middle."""
        found: tuple[list[Seen], list[Seen]] = [], []
        rng, is_alone = np.random.default_rng(0), len(self._batches) == 1
        parted = ([np.array_split(each, 1 + is_alone) for each in both] for both in self._each())
        pieces = (piece for both in parted for piece in zip(*both, strict=True) if piece[0].size)
        for index, (values, firsts) in enumerate(pieces):
            self.shapes.append(values.shape)
            cube = values.reshape(*values.shape[:2], -1)
            count = len(cube) * cube.shape[2]
            wanted = min(_MOST_ROWS, _SAMPLED_VALUES // cube.shape[1]) * 2 // max(2, len(self._batches)) + 1
            items, places = np.divmod(np.sort(rng.permutation(count)[:wanted]), cube.shape[2])
            ends = (cube.min(2).min(0), cube.max(2).max(0)) if cube.shape[2] > 1 else (values.min(0), values.max(0))
            found[index % 2].append(
                Seen(ends[0].reshape(1, -1), ends[1].reshape(1, -1), cube[items, :, places], firsts, count)
            )
        return [_joined(own) for own in found if own]

    def patches(self, window: Window, count: int) -> Matrix:
        """At about so many positions."""
        rng, found = np.random.default_rng(0), []
        for values, _ in self._each():
            chosen = np.sort(rng.permutation(window.positions(values.shape))[: -(-count // len(self._batches))])
            found.append(window.patches(values, chosen))
        return np.concatenate(found)


def _joined(seen: Sequence[Seen]) -> Seen:
    lows, highs, rows, firsts, positions = zip(*seen, strict=True)
    join = partial(np.concatenate, dtype=np.float32)
    return Seen(join(lows), join(highs), join(rows), join(firsts), sum(positions))


def _solved(job: Job, site: Site, values: _Values, projections: Collection[WeightInfo]) -> SolvedSite:
    method, halves, first = job.strategy.static, values.halves(), next(iter(site.uses))
    assert method is not None
    if not halves or not all(np.isfinite(end).all() for each in halves for end in (each.lows, each.highs)):
        raise WcompressError(
            f"The input of {first.name} is empty or not finite on the data. Skip it with ignored_scope."
        )
    shapes = {weight: kernel_shape(weight, use) for weight, use in site.uses.items()}
    kernels = {weight: matrix_of(job.target, weight).reshape(shapes[weight][0]) for weight in site.uses}
    gains = {weight: np.einsum("goit,goit->gi", kernel, kernel).ravel() for weight, kernel in kernels.items()}
    # A convolution's weights cause little of its error, and its Hessian would take longer than all the rest.
    uses_gptq = method.gptq and (method.is_thorough or not site.is_spatial)
    readers = _readers(list(kernels.values()), np.sum(list(gains.values()), 0))
    grid, by_channel, with_weights = fitted_grid(
        halves,
        readers,
        shifts=not site.is_spatial,
        balances=method.balance,
        searches=method.search,
        weights_left=_LEFT_BY_GPTQ if uses_gptq else 1,
    )
    rows = np.concatenate([each.rows for each in halves])
    energy, products = np.einsum("pc,pc->c", rows, rows) / len(rows), 0.0

    @cache
    def patches(window: Window | None) -> Patches:
        if window is None:
            return Patches.of(rows[:, None], grid, None)
        return Patches.of(values.patches(window, _PATCHES[method.is_thorough]), grid, _COLUMNS[method.is_thorough])

    weights, errors, integer = {}, {}, IntegerInput(grid, {}, {})
    for weight, use in site.uses.items():
        kernel, taps = kernels[weight], shapes[weight][1]
        window = window_of(use.consumer, taps) if taps else Window()
        seen = patches(window if uses_gptq and len(kernel) == 1 else None)
        rounded = integer_weights(job.resources.engine, kernel, grid, seen)
        weights[weight], integer.biases[weight] = _as_stored(weight, rounded), rounded.bias
        if taps and len(kernel) == kernel.shape[3] == 1 and weight in projections:
            integer.outputs[weight] = _range_of(product(rows, kernel[0, :, :, 0]))
        missed, whole = with_weights * float(by_channel @ gains[weight]), float(energy @ gains[weight])
        errors[weight] = math.sqrt(missed / max(whole, 1e-30))
        products += sum(map(window.positions, values.shapes)) * weight.count
        job.target.release(weight)
    steps = {STATIC: True, "balance": method.balance, "search": method.search, "gptq": uses_gptq}
    return SolvedSite(integer, weights, errors, tuple(filter(steps.get, steps)), with_weights * by_channel, products)


def _range_of(outputs: Matrix) -> tuple[Matrix, Matrix]:
    low, high = outputs.min(0), outputs.max(0)
    margin = np.maximum(_OUTPUT_MARGIN * (high - low), 1e-3 * float((high - low).max()) + 1e-12)
    return low - margin, high + margin


def _readers(kernels: Sequence[Matrix], gain: Matrix) -> Readers:
    """A grouped kernel's row reads only a few channels, so balancing changes little in it."""
    whole = [kernel[0] for kernel in kernels if len(kernel) == 1]
    rows = [np.abs(trial_rows(kernel)).max(2) for kernel in whole]
    return Readers(
        gain, rows, [len(kernel) * kernel.shape[2] / len(own) for kernel, own in zip(whole, rows, strict=True)]
    )


def _as_stored(weight: WeightInfo, rounded: IntegerWeights) -> Quantized:
    layout, codes = weight.layout(Scheme(FORMAT)), in_weight_layout(weight, rounded.codes)
    return Quantized(codes.view(np.uint8).ravel(), rounded.scale.reshape(layout.scale_shape), None, FORMAT, layout)
