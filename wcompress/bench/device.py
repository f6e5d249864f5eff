"""The OpenVINO device that a benchmark runs on."""

import ctypes
import ctypes.util
from typing import Any

from ..primitives.backends.openvino.devices import checked_device, core, is_gpu

_CONTEXT_DEVICES, _DRIVER_VERSION = 0x1081, 0x102D  # OpenCL's names of queries
_LONGEST_TEXT = 256


def described(device: str) -> dict[str, Any]:
    """A GPU is emulated if it is the processor under another driver. Its times then say nothing."""
    device = checked_device(device)
    if not is_gpu(device):
        return {"device": device}
    name, processor = (core().get_property(each, "FULL_DEVICE_NAME").strip() for each in (device, "CPU"))
    return {"device": name, "driver": _driver_of(device), "emulated": name.startswith(processor)}


def _driver_of(device: str) -> str | None:
    """OpenVINO does not tell, but it lends its OpenCL context."""
    handle = core().get_default_context(device).get_params().get("OCL_CONTEXT")
    if handle is None or (library := ctypes.util.find_library("OpenCL")) is None:
        return None
    opencl, context = ctypes.CDLL(library), ctypes.c_void_p(int(handle.astype(str), 16))
    own, text = ctypes.c_void_p(), ctypes.create_string_buffer(_LONGEST_TEXT)
    if opencl.clGetContextInfo(context, _CONTEXT_DEVICES, ctypes.c_size_t(ctypes.sizeof(own)), ctypes.byref(own), None):
        return None
    failed = opencl.clGetDeviceInfo(own, _DRIVER_VERSION, ctypes.c_size_t(_LONGEST_TEXT), text, None)
    return None if failed else text.value.decode(errors="replace")
