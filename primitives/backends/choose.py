"""Which backend serves a call."""

from importlib.util import find_spec

from ..errors import WcompressError, import_extra, one_of
from ..toggles import Toggles
from . import native
from .base import Backend
from .numpy import NumpyBackend

BACKENDS = ("auto", "native", "openvino", "torch", "torch-compiled", "numpy")
_TORCH_DEVICES = ("cuda", "xpu", "mps")


def choose_backend(name: str | None, device: str | None, threads: int, toggles: Toggles, home: str) -> Backend:
    name = one_of("auto" if name is None else name, BACKENDS, "backend")
    device = None if device is None else str(device).strip()
    if name == "auto":
        name = _fastest(device, home, toggles)
    if name == "openvino":
        from .openvino.backend import OpenVinoBackend

        return OpenVinoBackend(device or "CPU", threads, toggles)
    if name.startswith("torch"):
        import_extra("torch", "torch", f"backend={name!r}")
        from .torch.backend import TorchBackend

        return TorchBackend(device or home, compiled=name == "torch-compiled")
    if device is not None and device.upper() != "CPU":
        raise WcompressError(f"The {name} backend runs on the CPU alone. For {device}, leave the backend out.")
    return native.NativeBackend(threads) if name == "native" else NumpyBackend()


def _fastest(device: str | None, home: str, toggles: Toggles) -> str:
    if (device or home).lower().startswith(_TORCH_DEVICES):
        return "torch"
    if device is not None or toggles.any_named:
        return "openvino"
    if native.instruction_sets():
        return "native"
    return "openvino" if find_spec("openvino") else "numpy"
