"""Asks the runtime itself whether it computes each scheme rightly, before a model is given that scheme."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ...core.hardware import Hardware
from ...core.weight import Schemes, WeightInfo
from ...ir.files import last_line
from ...primitives.backends.numpy import NumpyBackend
from ...primitives.backends.openvino.devices import core
from ...primitives.engine import Engine
from ...primitives.errors import WcompressError
from ...primitives.formats import Scheme
from ...primitives.layout import Layout
from ...primitives.toggles import cache_folder
from ...system.digest import digest
from .discover import Anchor
from .metadata import DQ_GROUP_SIZE
from .samples import Inputs, Pattern, give_codes

# Rounding activations to bf16 or int8 causes about 0.01, and the known faults of kernels cause 0.1 or more.
_MOST_ERROR = 0.05
_PRECISION = "INFERENCE_PRECISION_HINT"
_IDENTIFYING = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES", "INFERENCE_PRECISION_HINT", "DRIVER_VERSION")


def check_runtime(
    schemes: Schemes,
    anchors: Mapping[WeightInfo, Anchor],
    targets: Hardware,
    dq_group_size: int | None,
) -> None:
    """On each target device, or on the CPU if that is absent. What has passed once on a machine is not run again."""
    first = {(Pattern.of(info, anchors[info].uses), scheme): info for info, scheme in reversed(list(schemes.items()))}
    for ((pattern, scheme), info), hardware in product(first.items(), targets.devices):
        if any(reading.kind == "MatMul" for reading in pattern.readings) and hardware.miscomputes(scheme, info):
            raise WcompressError(
                f"OpenVINO cannot run {info.name} as {scheme} on every {hardware.name.upper()}: some give wrong "
                "outputs for such groups. Choose a group size that is a power of two."
            )
        device = _device_for(hardware, scheme)
        model, weight = _compressed(pattern, scheme, dq_group_size)
        passed = cache_folder() / "runtime-checks" / digest([_identity(device), *_contents(model), weight])
        with suppress(OSError):
            if passed.exists():
                continue
        for how, settings in _settings_of(device).items():
            if fault := _fault(model, pattern.model(weight), pattern.inputs(), device, settings):
                raise WcompressError(
                    f"OpenVINO {ov.get_version().partition('-')[0]} cannot run {info.name} as {scheme}, on this "
                    f"machine's {device} {how}: {fault}. Choose another mode or group size."
                )
        with suppress(OSError):  # without a cache the check only takes longer
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()


def _device_for(hardware: Hardware, scheme: Scheme) -> str:
    """An NPU ends the whole process on a scheme that it cannot run, which has its warning already."""
    name = hardware.name.upper()
    if name == "CPU" or (hardware.symmetric_only and not scheme.format.symmetric):
        return "CPU"
    return name if any(device.partition(".")[0] == name for device in core().available_devices) else "CPU"


def _settings_of(device: str) -> dict[str, dict[str, str]]:
    """A processor with bf16 has other kernels than most, on which the model may run later."""
    settings: dict[str, dict[str, str]] = {"at its default settings": {}}
    if device == "CPU" and core().get_property(device, _PRECISION) != ov.Type.f32:
        settings["in f32, as most processors compute"] = {_PRECISION: "f32"}
    return settings


@cache
def _identity(device: str) -> bytes:
    """Virtual machines give many processors one name, so the instruction sets count too."""
    names = [name for name in core().get_property(device, "SUPPORTED_PROPERTIES") if name.endswith(_IDENTIFYING)]
    properties = {name: core().get_property(device, name) for name in sorted(names)}
    instructions = np.show_config("dicts").get("SIMD Extensions")
    return repr((ov.get_version(), device, properties, _settings_of(device), instructions)).encode()


def _compressed(pattern: Pattern, scheme: Scheme, dq_group_size: int | None) -> tuple[ov.Model, NDArray[np.float32]]:
    """The sample, built as real models are, and the values that its weight stands for."""
    values = np.random.default_rng(0).random(pattern.shape, np.float32) - np.float32(0.5)
    # Scales that differ from group to group show a kernel that takes the wrong one.
    layout = Layout(pattern.shape, pattern.axes, scheme.group_size)
    sizes = np.random.default_rng(1).uniform(0.25, 1, layout.scale_shape).astype(np.float32)
    values = (values.reshape(layout.grouped_shape) * sizes).reshape(pattern.shape)
    quantized = Engine(NumpyBackend()).compress(values, replace(scheme.format, learned=False), layout)
    model = pattern.model(values)
    give_codes(model, quantized, dq_group_size)
    return model, quantized.decompress()


def _contents(model: ov.Model) -> Iterator[bytes | NDArray[Any]]:
    yield repr(model.get_rt_info(DQ_GROUP_SIZE).value if model.has_rt_info(DQ_GROUP_SIZE) else None).encode()
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        yield f"{kind} {node.get_output_element_type(0)} {node.get_output_partial_shape(0)}".encode()
        yield node.data if kind == "Constant" else repr(node.get_attributes()).encode()


def _fault(
    model: ov.Model, plain: ov.Model, batches: list[Inputs], device: str, settings: Mapping[str, str]
) -> str | None:
    expected = core().compile_model(plain, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    try:
        for inputs, outputs in zip(batches, _outputs(model, batches, device, settings), strict=True):
            for actual, wanted in zip(outputs, expected(inputs).to_tuple(), strict=True):
                if not (error := np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)) <= _MOST_ERROR:
                    return f"on a small slice, its output is off by {error:.0%}"
    except RuntimeError as error:
        return last_line(error)
    return None


def _outputs(
    model: ov.Model, batches: list[Inputs], device: str, settings: Mapping[str, str]
) -> Iterator[tuple[NDArray[Any], ...]]:
    compiled = None
    for inputs in batches:
        if device == "NPU":  # it takes static shapes only
            model.reshape({index: ov.PartialShape(list(values.shape)) for index, values in enumerate(inputs)})
        if device == "NPU" or compiled is None:
            compiled = core().compile_model(model, device, dict(settings))
        yield compiled(inputs).to_tuple()
