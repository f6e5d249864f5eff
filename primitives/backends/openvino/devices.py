"""OpenVINO's devices, and settings under which they compute in plain f32."""

import os
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

import openvino as ov

from ...cgroups import cpu_quota
from ...errors import WcompressError
from ...parallel import usable_cores
from ...toggles import cache_folder

SCHEDULERS = ("AUTO", "MULTI", "HETERO")

_GPU_TURN = threading.Lock()


@cache
def core() -> ov.Core:
    core = ov.Core()
    if cpu_quota():  # OpenVINO counts the cores that it may run on, and not the time that it gets there
        core.set_property("CPU", {"INFERENCE_NUM_THREADS": usable_cores()})
    return core


@cache
def hardware_of(device: str) -> str:
    """The maker's name for it, or for all that a scheduler chooses among."""
    chosen = core().available_devices if device.partition(":")[0] in SCHEDULERS else [device]
    return ", ".join(str(core().get_property(found, "FULL_DEVICE_NAME")).strip() for found in chosen)


def checked_device(device: str) -> str:
    """The device's name as OpenVINO spells it, or an error that lists the devices present."""
    device = device.strip().upper()
    if device == "CPU":  # listing the devices loads every plugin, which costs time and memory
        return device
    present = core().available_devices
    scheduler, _, listed = device.partition(":")
    wanted = [name.lstrip("-") for name in listed.split(",") if name] if scheduler in SCHEDULERS else [device]
    for name in wanted:
        if not any(name in (found, found.partition(".")[0], f"{found}.0") for found in present):
            raise WcompressError(f"OpenVINO has no device {name!r} here. Present: {', '.join(present)} (and AUTO).")
    return device


def device_settings(device: str, by_kind: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Compile settings for a device, from settings for each kind of hardware. AUTO passes them on."""
    if device.partition(":")[0] in SCHEDULERS:
        return {"DEVICE_PROPERTIES": by_kind}
    return by_kind.get(device.partition(".")[0], {})


def runs_on_the_cpu(device: str) -> bool:
    """AUTO and HETERO take the first device that they list, and MULTI all. With no list, they may take any."""
    scheduler, _, listed = device.partition(":")
    if scheduler not in SCHEDULERS:
        return device == "CPU"
    wanted = [name for name in listed.split(",") if name and not name.startswith("-")]
    taken = wanted if scheduler == "MULTI" else wanted[:1]
    return (taken or [name for name in core().available_devices if f"-{name}" not in listed.split(",")]) == ["CPU"]


def is_gpu(device: str) -> bool:
    return device.partition(".")[0] == "GPU"


def turn_on(device: str) -> AbstractContextManager[object]:
    """For one inference or compilation. A GPU runs one at a time anyway, and two at once hang Intel's CPU driver."""
    return _GPU_TURN if is_gpu(device) else nullcontext()


def compile_kept(graph: ov.Model, device: str, settings: dict[str, Any]) -> ov.CompiledModel:
    """For a graph that holds no weights. A GPU takes seconds to compile one, so that is kept on disk for later runs.

    Its inputs are then named by their places.
    """
    if not is_gpu(device):
        return core().compile_model(graph, device, settings)
    graph = graph.clone()
    # Names are part of the key, and those that were not given depend on all that the process has done.
    graph.set_friendly_name("wcompress")
    for place, node in enumerate(graph.get_ordered_ops()):
        node.set_friendly_name(f"node_{place}")
        for output in node.outputs():
            output.get_tensor().set_names(set())
    for place, port in enumerate([*graph.inputs, *graph.outputs]):
        port.get_tensor().add_names({str(place)})
    folder = cache_folder() / "compiled"
    with suppress(OSError):  # without a cache the run only takes longer
        folder.mkdir(parents=True, exist_ok=True)
    kept = {"CACHE_DIR": str(folder)} if os.access(folder, os.W_OK) else {}
    with turn_on(device):
        return core().compile_model(graph, device, settings | kept)
