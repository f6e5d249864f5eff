"""The formulas on Torch tensors, which stay on their device."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ...arithmetic import Primitive, Value, apply
from ...arrays import TorchArrays
from ...errors import WcompressError
from ...formats import Format
from ...tables import levels_of
from ..base import Backend, Job, tile_shape

_EXPONENT_BITS = 0x7F800000
_CPU_TILE = 1 << 19
_ACCELERATOR_TILE = 1 << 24  # bounds the f32 temporaries, and still fills a large card


class TorchOps:
    def min(self, groups: Value) -> Value:
        return groups.amin(1, keepdim=True)

    def max(self, groups: Value) -> Value:
        return groups.amax(1, keepdim=True)

    def abs(self, x: Value) -> Value:
        return x.abs()

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return torch.where(condition, then, otherwise)

    def clamp(self, x: Value, low: float, high: float) -> Value:
        return x.clamp(low, high)

    def round(self, x: Value) -> Value:
        return x.round()

    def divide(self, x: Value, y: Value) -> Value:
        # On a GPU, dividing by a Python number multiplies by its reciprocal.
        return (torch.full_like(y, x) if isinstance(x, float) else x) / (
            torch.full_like(x, y) if isinstance(y, float) else y
        )

    def binade(self, x: Value) -> tuple[Value, Value]:
        power = (x.view(torch.int32) & _EXPONENT_BITS).view(torch.float32)
        return power, self.divide(1.0, power)

    def outermost(self, fmt: Format) -> Value:
        return float(abs(levels_of(fmt).values).max())

    def level(self, steps: Value, fmt: Format) -> Value:
        return _looked_up(levels_of(fmt).values, steps, fmt)

    def code(self, steps: Value, fmt: Format) -> Value:
        return _looked_up(levels_of(fmt).codes, steps, fmt)


def _looked_up(entries: Value, steps: Value, fmt: Format) -> Value:
    return steps.new_tensor(entries)[torch.bucketize(steps.contiguous(), steps.new_tensor(levels_of(fmt).bounds[:-1]))]


def _compute(primitive: Primitive, groups: Value, scale: Value, zero_point: Value) -> tuple[Value, ...]:
    """The primitive's outputs, then whether the weight is finite."""
    ops, groups = TorchOps(), groups.float()
    finite = (ops.min(groups).isfinite() & ops.max(groups).isfinite()).all()
    return *apply(ops, primitive, groups, scale, zero_point), finite


@cache
def _compiled() -> Callable[..., Any]:
    return torch.compile(_compute, dynamic=True)


class TorchBackend(Backend):
    def __init__(self, device: str, compiled: bool) -> None:
        self._device = checked_device(device)
        self._is_compiled = compiled
        self.name = "torch-compiled" if compiled else "torch"
        self.device = str(self._device)
        self.arrays = TorchArrays(self._device)

    def run(self, job: Job) -> bool:
        on_cpu = self._device.type == "cpu"
        if self._is_compiled and not on_cpu:
            from . import triton

            if triton.supports(job):
                return bool(triton.run(job))
        compute = _compiled() if self._is_compiled and on_cpu and job.primitive.format.table is None else _compute
        _, size, inner = job.groups.shape
        verdicts = []
        for tile in job.tiles(tile_shape(size, inner, _CPU_TILE if on_cpu else _ACCELERATOR_TILE)):
            *outputs, finite = compute(job.primitive, tile.groups, tile.scale, tile.zero_point)
            tile.store(*outputs)
            verdicts.append(finite)
        return bool(torch.stack(verdicts).all())  # the one value that the host waits for


@cache
def checked_device(name: str) -> torch.device:
    present = ["cpu"]
    if torch.accelerator.is_available() and (accelerator := torch.accelerator.current_accelerator()):
        present += [f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())]
    if not any(name.lower() in (found, found.partition(":")[0]) for found in present):
        raise WcompressError(f"Torch has no device {name!r} here. Present: {', '.join(present)}.")
    return torch.device(name.lower())
