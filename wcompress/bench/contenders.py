"""The ways to run one primitive: each backend, the toggles, and NNCF's own compiled primitive."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..primitives.arithmetic import Primitive
from ..primitives.arrays import NUMPY, Array, dtype_name
from ..primitives.backends.native import instruction_sets
from ..primitives.backends.numpy import NumpyBackend
from ..primitives.engine import Engine, EngineOptions, Given
from ..primitives.layout import Layout
from ..primitives.packing import pack
from ..primitives.quantized import Quantized

TOGGLED: dict[str, EngineOptions] = {
    "DYNAMIC_COMPRESSION=1": {"dynamic_compression": True},
    "RECOMPILE=1": {"recompile": True},
    "INPUT_DTYPE=fp32": {"input_dtype": "fp32"},
    "INT8_OUTPUT=0": {"int8_output": False},
    "SHARE_OUTPUTS=1": {"share_outputs": True},
}


@dataclass(frozen=True)
class Task:
    primitive: Primitive
    weight: NDArray[Any]
    layout: Layout
    given: Given | None


@dataclass(frozen=True)
class Call:
    """`run` is timed. `outputs` turns its result into arrays that can be compared."""

    run: Callable[[], Any]
    outputs: Callable[[Any], list[NDArray[Any]]]


def is_torch_device(device: str | None) -> bool:
    return (device or "").lower().startswith(("cuda", "xpu"))


def contenders(device: str | None, threads: int) -> dict[str, Callable[[Task], Call]]:
    def on(backend: str, where: str | None = None, toggles: EngineOptions | None = None) -> Callable[[Task], Call]:
        options = EngineOptions(backend=backend, device=where, threads=threads) | (toggles or {})
        return lambda task: engine_call(Engine.open(**options), task)

    if is_torch_device(device):
        return {name: on(name, device) for name in ("torch-compiled", "torch")}
    found = {"native": on("native")} if instruction_sets() else {}
    found["openvino"] = on("openvino", device)
    found |= {f"openvino {name}": on("openvino", device, toggles) for name, toggles in TOGGLED.items()}
    if device is not None and device.upper() != "CPU":  # the others would only make its run long
        return found | ({"nncf": _nncf_call} if find_spec("nncf") else {})
    if find_spec("torch"):
        found |= {name: on(name) for name in ("torch", "torch-compiled")}
    found |= {"numpy": on("numpy"), "numpy-whole": partial(engine_call, Engine(NumpyBackend(tile_values=1 << 60)))}
    return found | ({"nncf": _nncf_call} if find_spec("nncf") else {})


def engine_call(engine: Engine, task: Task) -> Call:
    adopt = engine.backend.arrays.adopt  # a tensor is on its device before the clock starts
    given = task.given and (adopt(task.given[0]), None if task.given[1] is None else adopt(task.given[1]))
    function = engine.compress_decompress if task.primitive.decompresses else engine.compress
    return Call(partial(function, adopt(task.weight), task.primitive.format, task.layout, given), _outputs)


def _outputs(result: Quantized | Array) -> list[NDArray[Any]]:
    arrays = [result.codes, result.scale, result.zero_point] if isinstance(result, Quantized) else [result]
    return [NUMPY.adopt(array).reshape(-1) for array in arrays if array is not None]


def _nncf_call(task: Task) -> Call:
    import nncf
    from nncf.openvino import optimized_functions as compiled
    from nncf.openvino.optimized_functions.models import OV_MODEL_CACHE
    from nncf.quantization.algorithms.weight_compression.config import WeightCompressionConfig
    from nncf.tensor import Tensor

    fmt, layout = task.primitive.format, task.layout
    values = task.weight.reshape(layout.grouped_shape)
    if dtype_name(values) == "bfloat16":  # NNCF takes these as OpenVINO tensors only; others are faster as arrays
        import openvino as ov

        values = ov.Tensor(values.view(np.uint8), ov.Shape(values.shape), ov.Type.bf16)
    arguments: dict[str, Any] = {"reduction_axes": layout.group_axes[0]}
    if task.given is not None:
        scale, zero_point = task.given
        zero_point = None if zero_point is None else Tensor(zero_point.astype(np.int32))
        arguments = {"precomputed_scale": Tensor(scale), "precomputed_zero_point": zero_point}
    decompresses = task.primitive.decompresses
    function = compiled.integer_quantize_dequantize_weight if decompresses else compiled.do_integer_quantization
    config = WeightCompressionConfig(nncf.CompressWeightsMode(fmt.name), -1)  # the weight is grouped already
    OV_MODEL_CACHE.clear()

    def outputs(result: Any) -> list[NDArray[Any]]:
        tensors = [result] if decompresses else [result.tensor, result.scale, result.zero_point]
        arrays = [tensor.as_numpy_tensor().data.reshape(-1) for tensor in tensors if tensor is not None]
        return arrays if decompresses else [pack(arrays[0], fmt), *arrays[1:]]

    return Call(partial(function, Tensor(values), config, **arguments), outputs)
