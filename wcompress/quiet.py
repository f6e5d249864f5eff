"""Keeps dependencies quiet and quick to load, in the processes that wcompress itself starts."""

import importlib
import sys


def block_telemetry() -> None:
    """OpenVINO and NNCF send an event when imported. Without this package, both use a stub."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


def import_openvino_runtime() -> None:
    """Without its model converter, which is a third of the import's time. Reading a file needs none."""
    if "openvino" not in sys.modules:
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("openvino")
        finally:
            del sys.modules["openvino.tools.ovc"]
