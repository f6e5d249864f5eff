"""Rounds each weight to its scheme by the min/max rule. The model is only read."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from ..core.grids import joined
from ..core.solution import Solution
from ..core.target import Target
from ..core.weight import Choice, Schemes, WeightInfo
from ..primitives.arrays import NUMPY, Array
from ..primitives.engine import Engine
from ..primitives.errors import NonFiniteError, RangeError, WcompressError
from ..primitives.formats import Format, Scheme
from ..primitives.layout import Layout
from ..primitives.parallel import in_the_background
from ..primitives.quantized import Quantized
from ..primitives.scales import F16_LEAST
from ..resources.executor import InOrder, Threads
from ..resources.job import Resources
from ..system.ahead import reading_ahead
from ..system.pages import MappedFiles, Span
from ..system.terminal import progress
from .planner import Choices
from .rounded import keeps_codes

_F16_REACH = 65000.0  # f16's largest value, less the room that rounding the scale may take
_SAMPLED_VALUES = 8192
_RUN_VALUES = 1 << 25
_LEAD = 1 << 30  # bytes that are read before they are needed
_TOO_LARGE = "its values are too large for f16 scales"
_TOO_SMALL = "its values are too small for f16 scales"


@dataclass(frozen=True)
class _Result:
    format: Format  # with the table that it learned, if any
    quantized: Quantized | None = None
    error: float = 0.0
    fault: str = ""
    non_finite: str = ""
    reach: float = math.inf  # of its widest grid, which is about its largest value or more


@dataclass(frozen=True)
class MinMax:
    """A `Task`. Unless it `keeps` the result, it only finds out whether the format can hold the values."""

    slabs: list[Array]
    format: Format
    layout: Layout
    keeps: bool
    out: Array = None

    @property
    def count(self) -> int:
        return self.layout.count

    @property
    def pieces(self) -> int:
        return 1

    def solve(self, engine: Engine, piece: int) -> _Result:
        if not self.keeps and engine.accelerator and engine.backend.arrays is NUMPY:  # it is not worth the crossing
            engine = replace(engine.on_the_host, input_dtype=engine.input_dtype)
        try:
            quantized, last, values = self._runs(engine)
        except NonFiniteError as error:
            return _Result(self.format, non_finite=error.finding)
        except RangeError:
            return _Result(self.format, fault=_TOO_LARGE)
        reach = max(float(quantized.scale.max()), -float(quantized.scale.min())) * quantized.format.steps
        if (fault := _storage_fault(quantized, reach, self.slabs)) or not self.keeps:
            return _Result(quantized.format, fault=fault, reach=reach)
        return _Result(quantized.format, quantized, _sampled_error(engine, last, values))

    def _runs(self, engine: Engine) -> tuple[Quantized, Quantized, Array]:
        """The whole, and its last run with that run's values.

        A huge weight goes in runs of its first axis, and the pages of each are given back before the next is read.
        """
        fmt, layout, slabs = self.format, self.layout, self.slabs
        is_huge = layout.count > 2 * _RUN_VALUES and isinstance(slabs[0], np.ndarray)
        is_in_rows = layout.axes == (len(layout.shape) - 1,) and layout.reduction % 8 == 0
        if not (is_huge and is_in_rows and not fmt.learned and len(slabs) in (1, layout.shape[0])):
            weight = self._whole()
            quantized = self._rounded(engine, weight, layout, self.out)
            return quantized, quantized, weight
        codes = np.empty(fmt.packed_bytes(layout.count), np.uint8) if self.out is None else self.out
        count, files, runs = min(-(-layout.count // _RUN_VALUES), layout.shape[0]), MappedFiles(), list[Quantized]()
        for places in np.array_split(np.arange(layout.shape[0]), count):
            run = slice(places[0], places[-1] + 1)
            stored = slabs[run] if slabs[1:] else [slabs[0].reshape(layout.shape)[run]]
            rows = (np.concatenate(stored) if stored[1:] else stored[0]).reshape(-1, *layout.shape[1:])
            out = codes.reshape(layout.shape[0], -1)[run].reshape(-1)
            try:
                runs.append(self._rounded(engine, rows, replace(layout, shape=rows.shape), out))
            except NonFiniteError:
                raise engine.non_finite(self._whole()) from None
            for each in stored:
                files.release(each)
        zero_point = None if fmt.symmetric else np.concatenate([run.zero_point for run in runs])
        return Quantized(codes, np.concatenate([run.scale for run in runs]), zero_point, fmt, layout), runs[-1], rows

    def _rounded(self, engine: Engine, values: Array, layout: Layout, out: Array) -> Quantized:
        if self.keeps:
            return engine.compress(values, self.format, layout, out=out)
        return engine.fit(values, self.format, layout)

    def _whole(self) -> Array:
        return (np.concatenate(self.slabs) if self.slabs[1:] else self.slabs[0]).reshape(self.layout.shape)


def schemes_of(choices: Choices) -> dict[WeightInfo, Scheme]:
    return {weight: choice.scheme for weight, choice in choices.items() if choice.scheme}


def solve(
    target: Target,
    schemes: Schemes,
    resources: Resources,
    solution: Solution | None,
    reaches: dict[WeightInfo, float] | None = None,
) -> tuple[dict[WeightInfo, Scheme], Choices]:
    """The schemes as they turned out, and the weights whose values force them to be kept.

    The results go into `solution`. Without one, the weights are only checked, and `reaches` gets about the largest
    magnitude of each, or more.
    """
    fitted: dict[WeightInfo, Scheme] = {}
    kept: Choices = {}
    queue = InOrder(resources.executor)
    verbatim = {weight for weight, scheme in schemes.items() if keeps_codes(target, weight, scheme)}
    spans = _spans(target, schemes) if isinstance(resources.executor, Threads) else {}

    def finish(weight: WeightInfo, results: list[list[_Result]]) -> None:
        ((result,),) = results
        target.release(weight)
        if result.non_finite:
            raise WcompressError(
                f"{weight.name} holds {result.non_finite}. Fix the checkpoint, or skip it with ignored_scope."
            )
        if reaches is not None:
            reaches[weight] = result.reach
        if result.fault:
            kept[weight] = Choice(None, result.fault)
        else:
            fitted[weight] = replace(schemes[weight], format=result.format)
        if solution is not None and result.quantized is not None:
            behind(partial(solution.add, weight, result.quantized, result.error))
        advance(weight.count)
        read_on(sum(span.size for span in spans.get(weight, ())))

    with (
        progress("Compressing" if solution else "Checking", sum(weight.count for weight in schemes)) as advance,
        reading_ahead(chain(*spans.values()), _LEAD) as read_on,
        in_the_background() as behind,  # writing a weight takes longer than compressing it
    ):
        for weight, scheme in schemes.items():
            if weight in verbatim:
                queue.drain()
                finish(weight, [[_Result(scheme.format) if solution is None else _as_given(target, weight, scheme)]])
                continue
            out = target.code_buffer(weight, scheme) if solution and solution.store is None else None
            task = MinMax(target.slabs(weight), scheme.format, weight.layout(scheme), solution is not None, out)
            queue.add([task], partial(finish, weight))
        queue.drain()
    if solution is not None:
        solution.verbatim |= verbatim
    return fitted, kept


def _as_given(target: Target, weight: WeightInfo, scheme: Scheme) -> _Result:
    quantized = joined(weight, scheme, target.own_codes(weight))
    if not np.isfinite(quantized.scale).all():
        return _Result(scheme.format, non_finite="a scale that is NaN or infinite")
    return _Result(scheme.format, quantized)


def _spans(target: Target, weights: Collection[WeightInfo]) -> dict[WeightInfo, list[Span]]:
    """Where the weights of a large model are mapped from."""
    is_large = sum(weight.stored_bytes for weight in weights) >= _LEAD
    return {weight: target.spans(weight) for weight in weights if is_large}


def _sampled_error(engine: Engine, quantized: Quantized, weight: Array) -> float:
    """From a few groups, since decompressing all would take longer than compressing did."""
    layout = quantized.layout
    order, (outer, size, inner) = layout.as_groups()
    wanted = min(max(2, _SAMPLED_VALUES // size), outer * inner)
    rows, columns = np.divmod(np.arange(wanted) * (outer * inner) // wanted, inner)
    values = weight if order is None else NUMPY.adopt(weight).reshape(layout.grouped_shape).transpose(order)
    groups = NUMPY.adopt(values.reshape(outer, size, inner)[rows, :, columns]).astype(np.float32)
    fmt = replace(quantized.format, learned=False)
    error = engine.on_the_host.compress_decompress(groups, fmt, Layout(groups.shape, (1,))) - groups
    return math.sqrt(np.square(error, dtype=float).sum() / (np.square(groups, dtype=float).sum() or 1))


def _typical(scale: Array) -> float:
    """The root of their mean square."""
    flat = scale.reshape(-1)
    total = np.einsum("i,i->", flat, flat) if isinstance(flat, np.ndarray) else (flat * flat).sum()
    return math.sqrt(float(total) / len(flat))


def _storage_fault(quantized: Quantized, reach: float, slabs: list[Array]) -> str:
    """Models store scales as f16, and may multiply by them in f16."""
    scale, steps = quantized.scale, quantized.format.steps
    if reach > _F16_REACH:
        return _TOO_LARGE
    # Below this, rounding a typical scale moves the outer levels by more than rounding the codes does.
    # A table's codes are chosen against the rounded scale, so its outer levels may lie far out.
    least = F16_LEAST * (16 if quantized.format.table else max(steps, 4))
    if _typical(scale) < least and any(slab.any() for slab in slabs):
        return _TOO_SMALL
    return ""
