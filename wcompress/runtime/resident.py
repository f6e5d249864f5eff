"""Runs a segment on a GPU with its weights as inputs. They cross to it once, however many batches follow."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..primitives.backends.openvino.devices import compile_kept, core
from ..primitives.errors import warn
from .operands import Value
from .runner import Function, compiled_function, exact_settings, runtime_errors

_MOST_ERROR = 0.02  # both compute in f32, but a router's near tie may fall the other way
_MASKED = 1e30


class Resident:
    def __init__(self, model: ov.Model, device: str) -> None:
        """The model holds no weights."""
        self._model, self._device = model, device
        self._is_checked = False
        self._on_the_cpu: Function | None = None  # if the device computes it wrongly
        with runtime_errors(f"compile the model for {device}"):
            self._request = compile_kept(model, device, exact_settings(device)).create_infer_request()
        self._slots: dict[int, ov.RemoteTensor] = {}
        self._holder: object = None  # whose weights are in the slots

    def with_inputs(self, given: Mapping[int, Value]) -> Function:
        """A function of the inputs at the other places. It holds the device's copies of these."""
        with runtime_errors(f"copy weights to {self._device}"):
            copies = {place: self._uploaded(place, values) for place, values in given.items()}
        others, holder = [place for place in range(len(self._request.model_inputs)) if place not in given], object()

        def function(inputs: Sequence[Value]) -> Sequence[NDArray[Any]]:
            varying = dict(zip(others, inputs, strict=True))
            every = [values for _, values in sorted({**given, **varying}.items())]
            if self._on_the_cpu is not None:
                return self._on_the_cpu(every)
            with runtime_errors("run the model on this data"):
                if self._holder is not holder:
                    self._fill_slots(copies)
                    self._holder = holder
                outputs = tuple(self._request.infer(varying, share_inputs=True).to_tuple())
            return outputs if self._is_checked else self._checked(every, outputs)

        return function

    def _checked(self, inputs: Sequence[Value], outputs: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        """The plugin goes wrong on some rare patterns, and would then mislead the rounding in silence."""
        self._is_checked, reference = True, compiled_function(self._model)
        expected = reference(inputs)
        if not all(map(_agrees, outputs, expected)):
            warn(f"{self._device} computes a part of this model wrongly, so that part runs on the CPU.")
            self._on_the_cpu = reference
            return expected
        return outputs

    def _fill_slots(self, copies: Mapping[int, ov.RemoteTensor]) -> None:
        """Given another tensor of the same shape, some kernels go on reading the first. So the tensors stay."""
        for place, copy in copies.items():
            self._slots[place].copy_from(copy)

    def _uploaded(self, place: int, values: Value) -> ov.RemoteTensor:
        tensor = ov.Tensor(np.ascontiguousarray(values)) if isinstance(values, np.ndarray) else values
        create = partial(core().get_default_context(self._device).create_tensor, tensor.element_type, tensor.shape, {})
        if place not in self._slots:
            self._slots[place] = create()
            self._request.set_tensor(str(place), self._slots[place])
        copy = create()
        copy.copy_from(tensor)
        return copy


def _agrees(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    if actual.shape != expected.shape:
        return False
    actual, expected = (np.nan_to_num(each.astype(np.float64)).clip(-_MASKED, _MASKED) for each in (actual, expected))
    return bool(np.linalg.norm(actual - expected) <= _MOST_ERROR * np.linalg.norm(expected))
