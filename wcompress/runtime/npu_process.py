"""The process in which a graph is compiled for the NPU. npu.py starts it."""

import json
import sys

from ..sources.jobs import serve
from ..system.quiet import block_telemetry, import_openvino_runtime


def _job(xml: str, settings: str) -> list[str]:
    import openvino as ov

    ov.Core().compile_model(xml, "NPU", json.loads(settings))
    return []


if __name__ == "__main__":
    block_telemetry()
    import_openvino_runtime()
    serve(lambda: _job(*sys.argv[1:]), lambda error: " ".join(str(error).split())[-300:])
