"""Weights that tell backends apart, and the backends that this machine can run."""

from dataclasses import dataclass
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

from wcompress.primitives.arrays import NUMPY
from wcompress.primitives.backends import native
from wcompress.primitives.backends.numpy import NumpyBackend
from wcompress.primitives.engine import Engine
from wcompress.primitives.formats import FORMATS, Format
from wcompress.primitives.layout import Layout
from wcompress.primitives.sweep import Sweep

MODES = [name for name, fmt in FORMATS.items() if fmt.bits >= 4 and fmt.table is None]
NARROW = [name for name, fmt in FORMATS.items() if fmt.bits < 4]
TABLES = [name for name, fmt in FORMATS.items() if fmt.table and not fmt.learned]
DTYPES = ["float32", "float16", "bfloat16"]
KINDS = ["gaussian", "ties", "denormal", "extreme", "one_signed", "constant", "any_bits", "zeros"]
REFERENCE = Engine(NumpyBackend())


def openvino_devices():
    if not find_spec("openvino"):
        return []
    import openvino as ov

    # The NPU has no f32 arithmetic.
    return [name for name in ov.Core().available_devices if not name.startswith("NPU")]


def torch_devices():
    if not find_spec("torch"):
        return []
    import torch

    return ["cpu"] + [kind for kind in ("cuda", "xpu") if getattr(torch, kind).is_available()]


def engines():
    """Every backend on every device and instruction set found, as lazy constructors."""
    found = {f"native-{name}": lambda n=name: Engine(native.NativeBackend(3, n)) for name in native.instruction_sets()}
    for device in openvino_devices():
        found[f"openvino-{device}"] = lambda d=device: Engine.open(backend="openvino", device=d)
    for device in torch_devices():
        found[f"torch-{device}"] = lambda d=device: Engine.open(backend="torch", device=d)
        found[f"torch-compiled-{device}"] = lambda d=device: Engine.open(backend="torch-compiled", device=d)
    return [pytest.param(make, id=name) for name, make in found.items()]


def weight_of(kind, shape, dtype, seed=0):
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    normal = rng.standard_normal(shape)
    if kind == "any_bits":
        size = np.dtype(dtype).itemsize
        values = rng.integers(0, 1 << 8 * size, shape, dtype=f"u{size}").view(dtype)
        with np.errstate(invalid="ignore"):
            return np.where(np.abs(values) < float(info.max) / 4, values, values.dtype.type(1))
    values = {
        "gaussian": normal * 0.02,
        # The range is 15 or 255, or the magnitude 8 or 128, so that the scale is exact and halves are true ties.
        "ties": np.clip(np.rint(normal * 4 * (40 if seed % 2 else 4)) / 2, *((-128, 127) if seed % 2 else (-8, 7))),
        "denormal": normal * float(info.smallest_subnormal) * 40 * 10.0 ** rng.integers(0, 3, shape),
        "extreme": np.clip(normal, -1, 1) * (float(info.max) / 2.01) * (rng.random(shape) < 0.5),
        "one_signed": (np.abs(normal) + 1) * (-1) ** seed,
        "constant": np.full(shape, rng.standard_normal()),
        "zeros": np.copysign(0.0, normal),
    }[kind]
    return values.astype(dtype)


@dataclass
class Case:
    weight: np.ndarray
    format: Format
    layout: Layout
    given: tuple | None
    invert_scale: bool
    decompresses: bool

    def run(self, engine):
        """Every output's bytes."""
        arguments = self.weight, self.format, self.layout, self.given, self.invert_scale
        if self.decompresses:
            return {"values": engine.compress_decompress(*arguments).tobytes()}
        return bytes_of(engine.compress(*arguments))


def bytes_of(quantized):
    fields = {name: getattr(quantized, name) for name in ("scale", "zero_point", "codes")}
    return {name: None if array is None else NUMPY.adopt(array).tobytes() for name, array in fields.items()}


def searched(engine, mode, shape, group_size, dtype="float16"):
    importance, factors = np.exp(50 * weight_of("gaussian", (2, shape[1]), "float32"))
    return bytes_of(engine.search(weight_of("gaussian", shape, dtype), FORMATS[mode], group_size, importance, factors))


def swept(engine, mode, inputs=37, outputs=45):
    fmt, (pulls, wanted, errors, sizes) = FORMATS[mode], weight_of("gaussian", (4, inputs, outputs), "float32")
    feedback, scale = 5 * weight_of("gaussian", (inputs, inputs), "float32"), (np.abs(sizes[:3]) + 0.03) / fmt.steps
    zero_point, steps = np.full_like(scale, 0 if fmt.symmetric else fmt.highest // 2), np.zeros_like(wanted)
    groups, gains = np.arange(inputs, dtype=np.int32) % len(scale), np.linspace(0.5, 1.5, inputs, dtype=np.float32)
    engine.sweep(Sweep(fmt, groups, feedback, gains, pulls, scale, zero_point, wanted, errors, steps))
    return (steps + 0).tobytes(), errors.tobytes()  # a zero's sign is of no account


def case_of(weight, mode, axes, group_size, has_scale=False, invert_scale=False, decompresses=False):
    fmt, layout, given = FORMATS[mode], Layout.checked(weight.shape, axes, group_size), None
    if has_scale:  # narrower than the fitted one, so that the clamp has work
        fitted = REFERENCE.compress(weight, fmt, layout)
        given = fitted.scale * np.float32(0.5), fitted.zero_point
    return Case(weight, fmt, layout, given, invert_scale, decompresses)


@st.composite
def cases(draw, modes=(*MODES, *MODES, *NARROW)):
    size = draw(st.sampled_from([1, 2, 3, 7, 16, 31, 32, 33, 64, 100, 128, 576, 2310]))
    groups = draw(st.integers(1, 3))
    before = draw(st.sampled_from([(), (1,), (5,), (37,), (2, 3)]))
    after = draw(st.sampled_from([(), (), (), (1,), (2,), (7,), (34,), (270,), (2, 3)]))
    shape, axis = (*before, groups * size, *after), len(before)
    if np.prod(shape) > 400_000:
        shape, axis = shape[axis:], 0
    axes, group_size = draw(st.sampled_from([(axis, size), (axis, size), (axis, None), ((0, -1), None)]))
    axes = axes if len(shape) > 1 else 0
    kind, dtype, mode = (draw(st.sampled_from(choices)) for choices in (KINDS, DTYPES, modes))
    weight = weight_of(kind, shape, dtype, draw(st.integers(0, 999)))
    return case_of(weight, mode, axes, group_size, *(draw(st.booleans()) for _ in range(3)))
