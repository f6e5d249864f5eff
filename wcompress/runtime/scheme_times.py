"""What a weight's product takes on this machine's CPU in each scheme, at the runtime's default settings."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ..core.weight import WeightInfo
from ..frameworks.openvino.samples import give_codes
from ..primitives.engine import Engine
from ..primitives.formats import FORMATS, Scheme
from ..primitives.layout import Layout
from ..primitives.scales import Floats
from ..system.terminal import progress
from .latency import LatencyTable, setup_of
from .runner import compiled_request, runtime_errors

Times = dict[WeightInfo, dict[Scheme | None, float]]  # in milliseconds; None is the weight as it is

_YARDSTICK = Scheme(FORMATS["int8_sym"])
# For one token, the rivals must push one another out of the cache, as a model's weights do.
_VALUES_FOR_ONE_TOKEN, _VALUES_FOR_MANY = 1 << 24, 1 << 21
_MOST_COPIES, _TOGETHER = 16, 12
_ROUNDS, _SECONDS = 21, 0.05


@dataclass(frozen=True)
class _Sample:
    """Copies of a matrix, or of some of its rows, on one input. Together they take far longer than a call does."""

    outputs: int
    inputs: int
    tokens: int

    @property
    def rows(self) -> int:
        return min(self.outputs, math.ceil(self._values / self.inputs))

    @property
    def copies(self) -> int:
        return min(_MOST_COPIES, max(1, self._values // (self.rows * self.inputs)))

    @property
    def _values(self) -> int:
        return _VALUES_FOR_ONE_TOKEN if self.tokens == 1 else _VALUES_FOR_MANY

    def __str__(self) -> str:
        return f"{self.copies} of {self.tokens}x{self.inputs} to {self.rows}"

    @cached_property
    def _matrix(self) -> Floats:
        return np.random.default_rng(0).random((self.rows, self.inputs), np.float32) - np.float32(0.5)

    def rival(self, scheme: Scheme | None, dq_group_size: int | None) -> Callable[[], object]:
        model = self._in_floats(is_replaced=scheme is not None)
        if scheme is not None:
            layout = Layout(self._matrix.shape, (1,), scheme.group_size)
            quantized = Engine.open().compress(self._matrix, replace(scheme.format, learned=False), layout)
            give_codes(model, quantized, dq_group_size)
        request = compiled_request(model, exact=False)
        request.set_input_tensor(ov.Tensor(np.random.default_rng(0).random((1, self.tokens, self.inputs), np.float32)))
        return partial(request.infer, None, share_outputs=True)

    def _in_floats(self, is_replaced: bool) -> ov.Model:
        x, products = opset.parameter([-1, -1, self.inputs], ov.Type.f32), []
        for _ in range(self.copies):
            weight = ov.op.Constant(self._matrix, shared_memory=is_replaced)
            products.append(opset.matmul(x, weight, False, True))
        return ov.Model([opset.concat(products, -1)], [x])


def scheme_times(
    candidates: Mapping[WeightInfo, Sequence[Scheme | None]], tokens: int, dq_group_size: int | None
) -> Times:
    """For so many tokens at a time, from the table or else measured. Only products count, and so no lookup does."""
    by_sample: dict[_Sample, list[WeightInfo]] = {}
    for weight in (each for each in candidates if each.is_multiplied):
        outputs = weight.count // weight.reduction // math.prod(weight.shape[:-2])
        by_sample.setdefault(_Sample(outputs, weight.reduction, tokens), []).append(weight)
    table = LatencyTable(setup_of("CPU"))
    times = {weight: dict.fromkeys(schemes, 0.0) for weight, schemes in candidates.items()}
    try:
        with progress("Timing schemes", len(by_sample)) as advance:
            for sample, weights in by_sample.items():
                schemes = [_YARDSTICK, *(scheme for weight in weights for scheme in candidates[weight])]
                each = _for_a_value(table, replace(sample), schemes, dq_group_size)  # the copy holds the matrix
                times |= {weight: {s: each[s] * weight.count for s in candidates[weight]} for weight in weights}
                advance(1)
    finally:
        table.save()
    return times


def _for_a_value(
    table: LatencyTable, sample: _Sample, schemes: Sequence[Scheme | None], dq_group_size: int | None
) -> dict[Scheme | None, float]:
    rivals = {_name(scheme): partial(sample.rival, scheme, dq_group_size) for scheme in schemes}
    layer = str(sample) if dq_group_size is None else f"{sample} dq {dq_group_size}"
    with runtime_errors(f"time a product of {sample.inputs} inputs"):
        times = dict(zip(rivals, table.times(layer, rivals, _TOGETHER, _ROUNDS, _SECONDS), strict=True))
    return {scheme: times[_name(scheme)] / (sample.copies * sample.rows * sample.inputs) for scheme in schemes}


def _name(scheme: Scheme | None) -> str:
    return "float" if scheme is None else f"{scheme.format.name}:{scheme.group_size or -1}"
