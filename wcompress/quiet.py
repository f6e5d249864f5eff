"""Keeps dependencies from reporting their use, in the processes that wcompress itself starts."""

import sys


def block_telemetry() -> None:
    """OpenVINO and NNCF send an event when imported. Without this package, both use a stub."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
