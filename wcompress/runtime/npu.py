"""Asks the NPU's compiler whether it takes a graph. It needs no NPU, where OpenVINO brings the compiler."""

import json
from functools import cache
from pathlib import Path

import openvino as ov

from ..ir.streamed import save_ir
from ..primitives.backends.openvino.devices import core
from ..sources.jobs import outcome_of
from ..system.children import child_process
from ..system.leftovers import temporary_folder

WITHOUT_AN_NPU = {"NPU_COMPILER_TYPE": "PLUGIN", "NPU_PLATFORM": "4000"}  # for Core Ultra Series 2


@cache
def has_compiler() -> bool:
    return any(Path(ov.__file__).parent.glob("libs/*npu_compiler*")) or _has_npu()


def _has_npu() -> bool:
    return any(device.partition(".")[0] == "NPU" for device in core().available_devices)


def compiler_failure(model: ov.Model) -> str | None:
    """Of a model with static shapes. A child compiles it, since the compiler ends its process on some graphs."""
    settings = {} if _has_npu() else WITHOUT_AN_NPU
    with temporary_folder() as folder:
        save_ir(model, folder / "block.xml")
        with child_process(f"{__package__}.npu_process", str(folder / "block.xml"), json.dumps(settings)) as process:
            return outcome_of(process, "Compiling a block for the NPU").failure
