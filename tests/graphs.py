"""Small OpenVINO models, and running them."""

import numpy as np
import openvino as ov
import openvino.opset13 as op

from wcompress import compress_weights

CORE = ov.Core()
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
HEALTHY = {"int8": 0.012, "int4": 0.15}  # relative output error on Gaussian weights, with room to spare


def gaussian(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def weight(values, name="w", dtype="f32"):
    """A constant of that type, read as f32."""
    tensor = ov.Tensor(getattr(ov.Type, dtype), ov.Shape(values.shape))
    stored = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}[dtype]
    tensor.data.view(stored)[...] = values.astype(stored)
    constant = ov.op.Constant(tensor, shared_memory=True)
    constant.set_friendly_name(name)
    return constant if dtype == "f32" else op.convert(constant, "f32")


def parameter(*shape, dtype=np.float32, name="x"):
    return op.parameter(shape, dtype, name=name)


def linear(values, dtype="f32"):
    x = parameter(16, values.shape[1])
    return ov.Model([op.matmul(x, weight(values, dtype=dtype), False, True, name="matmul")], [x])


def stack(layers=3, width=128, vocabulary=200):
    """An embedding, `layers` square MatMuls, and a head."""
    ids = parameter(1, 16, dtype=np.int64, name="ids")
    x = op.gather(weight(gaussian(vocabulary, width), "embedding"), ids, 0, name="lookup")
    for index in range(layers):
        values = gaussian(width, width, seed=index) / np.sqrt(width)
        x = op.matmul(x, weight(values, f"layer{index}.weight"), False, True, name=f"layer{index}")
    return ov.Model([op.matmul(x, weight(gaussian(50, width), "head.weight"), False, True, name="head")], [ids])


def inputs_for(model):
    return [
        gaussian(*port.shape, seed=7)
        if port.element_type.is_real()
        else (np.arange(np.prod(port.shape, dtype=int)) % 4).reshape(port.shape).astype(port.element_type.to_dtype())
        for port in model.inputs
    ]


def run(model, inputs=None):
    return CORE.compile_model(model, "CPU", EXACT)(inputs_for(model) if inputs is None else inputs).to_tuple()


def relative_error(actual, expected):
    actual, expected = np.float64(actual), np.float64(expected)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compressed(model, **options):
    """Compresses it, and gives each weight's record by name."""
    reports = []
    assert compress_weights(model, **{"effort": "fast", **options}, on_report=reports.append) is model
    return {record.name: record for record in reports[0].weights}


def errors_after(model, inputs=None, **options):
    """The relative error of each output after compressing, and the weights' records."""
    expected = run(model, inputs)
    records = compressed(model, **options)
    return [relative_error(a, e) for a, e in zip(run(model, inputs), expected, strict=True)], records


def constants(model):
    return {node.get_friendly_name(): node for node in model.get_ops() if node.get_type_name() == "Constant"}


def fingerprint(model):
    """Every node and every constant's bytes."""
    return [
        (node.get_type_name(), node.data.tobytes() if node.get_type_name() == "Constant" else None)
        for node in model.get_ordered_ops()
    ]


def runtime_weight_types(model):
    """The element types of the weights that the CPU plugin's MatMuls and Gathers really read."""
    graph = CORE.compile_model(model, "CPU").get_runtime_model()
    ports = {"FullyConnected": 1, "MatMul": 1, "Gather": 0, "GatherMatmul": 1}
    found = []
    for node in graph.get_ordered_ops():
        port = ports.get(node.get_rt_info()["layerType"].astype(str))
        source = None if port is None else node.input_value(port)
        if source is not None and source.get_node().get_rt_info()["layerType"].astype(str) == "Const":
            found.append((source.get_element_type().get_type_name(), int(np.prod(source.get_shape()))))
    return [name for name, count in found if count > 1000]
