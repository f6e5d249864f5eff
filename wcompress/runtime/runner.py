"""One compiled graph, fed by name."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..data.media import Feeds
from ..ir.deferred import materialized
from ..ir.files import last_line
from ..primitives.backends.openvino.devices import checked_device, core, device_settings
from ..primitives.errors import WcompressError
from ..primitives.parallel import thread_count

Function = Callable[[Sequence[NDArray[Any] | ov.Tensor]], Sequence[NDArray[Any]]]

_OPTIONS = "runtime_options"
_F32 = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
_PLAIN_ATTENTION = {"GPU_ENABLE_SDPA_OPTIMIZATION": "NO"}  # the fused kernel takes longest of all to compile
_EXACT: dict[str, dict[str, Any]] = {"CPU": {**_F32, "KV_CACHE_PRECISION": "f32"}, "GPU": {**_F32, **_PLAIN_ATTENTION}}


def port_name(port: ov.Output) -> str:
    """A port may have several names, some of them only numbers."""
    names = sorted(
        port.get_names(), key=lambda name: (name.isdigit(), name != port.get_node().get_friendly_name(), name)
    )
    return str(names[0] if names else port.get_node().get_friendly_name())


def inputs_of(model: ov.Model) -> dict[str, ov.Output]:
    return {port_name(port): port for port in model.inputs}


@contextmanager
def runtime_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise WcompressError(f"OpenVINO cannot {doing}: {last_line(error)}.") from None


def compiled_request(model: ov.Model, device: str = "CPU", exact: bool = True) -> ov.InferRequest:
    """With `exact`, it computes in f32 and the runtime quantizes nothing, so results reflect the weights alone."""
    model = materialized(model)
    with runtime_errors(f"compile the model for {device}"):
        settings = exact_settings(device) if exact else safe_defaults(device)
        return core().compile_model(model, device, settings).create_infer_request()


def compiled_function(model: ov.Model, device: str = "CPU", exact: bool = True) -> Function:
    """From all its inputs, in order, to copies of its outputs."""
    request = compiled_request(model, device, exact)

    def function(inputs: Sequence[Any]) -> Sequence[NDArray[Any]]:
        with runtime_errors("run the model on this data"):
            return tuple(request.infer(list(inputs), share_inputs=True).to_tuple())

    return function


def exact_settings(device: str) -> dict[str, Any]:
    """In f32, which no activation overflows."""
    return device_settings(device, _EXACT)


def safe_defaults(device: str) -> dict[str, Any]:
    """With AMX, the CPU plugin's fused feed-forward block divides its work by half its threads, and dies with one."""
    return {"INFERENCE_PRECISION_HINT": "f32"} if device == "CPU" and thread_count(None) < 2 else {}


def copy_runtime_options(source: ov.Model, piece: ov.Model) -> None:
    """A model carries some of its own default settings, which a graph that is cut from it would lose."""
    if source.has_rt_info(_OPTIONS):
        for name in source.get_rt_info(_OPTIONS).astype(dict):
            piece.set_rt_info(source.get_rt_info([_OPTIONS, name]).astype(str), [_OPTIONS, name])


class Runner:
    def __init__(self, model: ov.Model, device: str = "CPU", exact: bool = True) -> None:
        self.model, self._inputs = model, list(inputs_of(model))
        self._request = compiled_request(model, checked_device(device), exact)

    @property
    def precision(self) -> str | None:
        """That it computes in, if the device says."""
        with suppress(RuntimeError):
            return str(self._request.get_compiled_model().get_property("INFERENCE_PRECISION_HINT").get_type_name())
        return None

    def reset(self) -> None:
        self._request.reset_state()

    def __call__(self, feeds: Feeds) -> list[NDArray[Any]]:
        """Views of the outputs, valid until the next call."""
        with runtime_errors("run the model on these inputs"):
            outputs = self._request.infer([feeds[name] for name in self._inputs], share_outputs=True)
        return [np.asarray(output) for output in outputs.to_tuple()]
