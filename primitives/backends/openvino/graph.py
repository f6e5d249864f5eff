"""One primitive on one tile, as an OpenVINO model."""

import math
from dataclasses import dataclass, replace

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ...arithmetic import Primitive, apply, fit
from ...formats import Format
from .ops import GraphOps, Term

ELEMENT_TYPES = {"float32": ov.Type.f32, "float16": ov.Type.f16, "bfloat16": ov.Type.bf16, "uint8": ov.Type.u8}
_PACKED_RUN = 16


@dataclass(frozen=True)
class GraphKey:
    """Everything that changes a compiled graph."""

    primitive: Primitive
    dtype: str
    shape: tuple[int, ...]  # of a tile; -1 where it is dynamic
    int8_output: bool
    device: str
    threads: int

    @property
    def packs(self) -> bool:
        return self.int8_output and not self.primitive.decompresses


def build_graph(key: GraphKey) -> ov.Model:
    """Inputs: the tile, then any given scale and zero point. Outputs: the result, then any that are fitted."""
    primitive = key.primitive
    parameters = [opset.parameter(key.shape, ELEMENT_TYPES[key.dtype])]
    if not primitive.fits_scale:
        per_group = (key.shape[0], 1, *key.shape[2:])
        parameters.append(opset.parameter(per_group, ov.Type.f32))
        if not primitive.format.symmetric:
            parameters.append(opset.parameter(per_group, ov.Type.u8))
    groups, scale, zero_point = [*(Term(opset.convert(p, "f32")) for p in parameters), None, None][:3]
    fitted = []
    if primitive.fits_scale:
        fitted = [term.node for term in fit(GraphOps(), groups, primitive.format) if term is not None]
        scale, zero_point = [*(Term(opset.unsqueeze(node, 1)) for node in fitted), None][:2]
    values, _, _ = apply(GraphOps(), replace(primitive, fits_scale=False), groups, scale, zero_point)
    result = _packed(values, primitive.format, key.shape) if key.packs else values.node
    return ov.Model([result, *fitted], parameters, "wcompress_primitive")


def _packed(codes: Term, fmt: Format, shape: tuple[int, ...]) -> ov.Node:
    if fmt.bits == 8 or -1 in shape or math.prod(shape) % _PACKED_RUN:
        return opset.convert(codes.node, fmt.storage)
    # Convert to 4 bits is a scalar loop that costs more than the rest of the graph together. A small exact
    # MatMul, low + 16 * high, writes the same bytes.
    if fmt.symmetric:
        codes = GraphOps().select(codes < 0.0, codes + 16.0, codes)
    pairs = np.kron(np.eye(_PACKED_RUN // 2), [1, 16]).astype(np.float32)
    runs = opset.reshape(codes.node, [-1, _PACKED_RUN], special_zero=False)
    packed = opset.matmul(runs, opset.constant(pairs), False, True)
    return opset.convert(opset.reshape(packed, [-1], special_zero=False), "u8")
