"""Writes small checkpoints, and reads what the runtime makes of an output folder."""

import json
import re
from pathlib import Path

import numpy as np
import openvino as ov

from wcompress import compress_checkpoint

from ...graphs import CORE

GOLDEN = Path(__file__).parents[2] / "golden" / "checkpoints"
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
_TYPES = {
    **{"float32": "F32", "float16": "F16", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e8m0fnu": "F8_E8M0"},
    **{"int64": "I64", "int32": "I32", "int8": "I8", "uint8": "U8"},
}


def read_tensors(file):
    """And the metadata. The safetensors package gives NumPy no 8-bit floats."""
    data, types = file.read_bytes(), {short: long for long, short in _TYPES.items()}
    start = 8 + int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8:start]), data[start:]
    metadata = header.pop("__metadata__", {})
    return {
        name: np.frombuffer(body[slice(*entry["data_offsets"])], types[entry["dtype"]]).reshape(entry["shape"]).copy()
        for name, entry in header.items()
    }, metadata


def write_tensors(file, tensors):
    header, end = {}, 0
    for name, values in tensors.items():
        offsets = [end, end := end + values.nbytes]
        header[name] = {"dtype": _TYPES[values.dtype.name], "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(each.tobytes() for each in tensors.values()))


def write_checkpoint(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    write_tensors(folder / "model.safetensors", tensors)
    return folder


def change_json(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def as_floats(source, output, **options):
    return compress_checkpoint(source, output, weight_format="fp32", force=True, **options)


def logits_of(folder, tokens, settings=EXACT):
    tokens = np.array(tokens)[None]
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "beam_idx": np.zeros(1, np.int32)}
    compiled = CORE.compile_model(folder / "openvino_model.xml", "CPU", settings)
    inputs["position_ids"] = np.arange(tokens.size)[None]
    return compiled({port.any_name: inputs[port.any_name] for port in compiled.inputs})["logits"]


def matrices_of(folder):
    """Each linear layer's weight as the runtime decompresses it, by the last part of the layer's name."""
    model = CORE.read_model(folder / "openvino_model.xml")
    products = (node for node in model.get_ops() if node.get_type_name() == "MatMul")
    named = {found[1]: node for node in products if (found := re.search(r"(\w+_proj)/", node.get_friendly_name()))}
    weights = ov.Model([ov.op.Result(node.input_value(1)) for node in named.values()], [])
    return dict(zip(named, CORE.compile_model(weights, "CPU", EXACT)({}).to_tuple(), strict=True))


def schemes_of(result):
    """Each linear layer's mode and group size, by the last part of its name."""
    found = ((re.search(r"\w+_proj", weight.name), weight) for weight in result.report.weights)
    return {name[0]: (weight.mode, weight.group_size) for name, weight in found if name}
