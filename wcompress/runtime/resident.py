"""Runs a segment on a GPU with its weights as inputs. They cross to it once, however many batches follow."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..primitives.backends.openvino.devices import compile_kept, core
from .operands import Value
from .runner import Function, exact_settings, runtime_errors


class Resident:
    def __init__(self, model: ov.Model, device: str) -> None:
        """The model holds no weights."""
        self._device = device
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
            with runtime_errors("run the model on this data"):
                if self._holder is not holder:
                    self._fill_slots(copies)
                    self._holder = holder
                return tuple(self._request.infer(dict(zip(others, inputs, strict=True)), share_inputs=True).to_tuple())

        return function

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
