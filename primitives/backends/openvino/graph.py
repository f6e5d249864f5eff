"""One primitive on one tile, as an OpenVINO model."""

import math
from dataclasses import dataclass, replace

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ...arithmetic import Primitive, apply, fit
from ...formats import FORMATS, Format
from ...scales import Floats
from ...tables import levels_of
from .gpu_ops import ops_for
from .ops import GraphOps, Table, Term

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
        """Whether the codes leave it as they are stored. Half bytes pay only where they cross from a device."""
        fills_runs = -1 not in self.shape and math.prod(self.shape) % _PACKED_RUN == 0
        halves = self.device != "CPU" and fills_runs
        return self.int8_output and self.primitive.packs and (self.primitive.format.bits == 8 or halves)

    @property
    def sums(self) -> bool:
        """Whether it gives the tile's sum, which shows NaN where ReduceMax drops it. A GPU may assume there is none."""
        return self.device == "CPU"


def with_any_table(primitive: Primitive) -> Primitive:
    """Every weight learns a table of its own, so that is an input, and no part of the graph's key."""
    fmt = primitive.format
    return replace(primitive, format=replace(fmt, table=FORMATS[fmt.name].table)) if fmt.learned else primitive


def table_inputs(primitive: Primitive) -> list[Floats]:
    """For a `Table`, if the format learns one. Equal entries leave fewer levels, so the last is repeated."""
    if not (fmt := primitive.format).learned:
        return []
    levels = levels_of(fmt)
    missing = 0, (1 << fmt.bits) - len(levels.values)
    entries = (levels.values if primitive.decompresses else levels.codes).astype(np.float32)
    bounds = np.pad(levels.bounds[:-1], missing, constant_values=np.finfo(np.float32).max)
    return [bounds, np.pad(entries, missing, "edge"), np.abs(levels.values).max(keepdims=True)]


def build_graph(key: GraphKey) -> ov.Model:
    """Inputs: the tile, any given scale and zero point, any table. Outputs: the result, any fitted ones, any sum."""
    primitive, fmt = key.primitive, key.primitive.format
    parameters = [opset.parameter(key.shape, ELEMENT_TYPES[key.dtype])]
    if not primitive.fits_scale:
        per_group = (key.shape[0], 1, *key.shape[2:])
        parameters.append(opset.parameter(per_group, ov.Type.f32))
        if not fmt.symmetric:
            parameters.append(opset.parameter(per_group, ov.Type.u8))
    table = [opset.parameter(values.shape, ov.Type.f32) for values in table_inputs(primitive)]
    ops = ops_for(key.device, Table(*table) if table else None)
    widened = [opset.convert(parameter, "f32") for parameter in parameters]
    groups, scale, zero_point = [*map(Term, widened), None, None][:3]
    fitted = []
    if primitive.fits_scale:
        fitted = [term.node for term in fit(ops, groups, fmt) if term is not None]
        scale, zero_point = [*(Term(opset.unsqueeze(node, 1)) for node in fitted), None][:2]
    values, _, _ = apply(ops, replace(primitive, fits_scale=False), groups, scale, zero_point)
    result = values.node
    if key.packs and fmt.bits == 4:
        result = _in_half_bytes(values, fmt)
    elif key.int8_output and not primitive.decompresses:
        result = opset.convert(result, "i8" if fmt.lowest else "u8")
    sums = [opset.reduce_sum(widened[0], list(range(len(key.shape))))] if key.sums else []
    return ov.Model([result, *fitted, *sums], parameters + table, "wcompress_primitive")


def _in_half_bytes(codes: Term, fmt: Format) -> ov.Node:
    """Convert to 4 bits is a scalar loop that costs more than the rest of the graph. A small exact MatMul is not."""
    if fmt.lowest:
        codes = GraphOps().select(codes < 0.0, codes + 16.0, codes)
    pairs = np.kron(np.eye(_PACKED_RUN // 2), [1, 16]).astype(np.float32)
    runs = opset.reshape(codes.node, [-1, _PACKED_RUN], special_zero=False)
    packed = opset.matmul(runs, opset.constant(pairs), False, True)
    return opset.convert(opset.reshape(packed, [-1], special_zero=False), "u8")
