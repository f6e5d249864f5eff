"""A backend and the work around it: checks, layout and buffers, the same for every backend."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypedDict, Unpack, cast

import numpy as np

from .arithmetic import Primitive
from .arrays import FLOAT_TYPES, NUMPY, Array, Arrays, arrays_of, dtype_name
from .backends.base import Backend, Job
from .backends.choose import choose_backend
from .backends.native import NativeBackend, instruction_sets
from .backends.numpy import NumpyBackend
from .errors import NonFiniteError, RangeError, WcompressError, nearest, whole_number
from .formats import Format, Scheme
from .layout import Layout, Shape
from .packing import pack, unpack
from .parallel import usable_cores
from .quantized import Quantized
from .scales import Floats
from .search import Search, shortened_importance
from .sweep import Sweep
from .tables import learn_table
from .toggles import Toggles

# Between these, neither a scale nor its reciprocal is near the denormals, which some engines flush.
_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-100, 2.0**126

Given = tuple[Array, Array | None]  # a scale and a zero point


class EngineOptions(TypedDict, total=False):
    backend: str | None
    device: str | None
    threads: int | None
    dynamic_compression: bool | None
    recompile: bool | None
    input_dtype: str | None
    int8_output: bool | None
    share_outputs: bool | None


@dataclass(frozen=True)
class Engine:
    backend: Backend
    input_dtype: str | None = None
    threads: int = 1

    @classmethod
    def open(cls, home: str = "cpu", keeps_outputs: bool = False, **options: Unpack[EngineOptions]) -> "Engine":
        """The engine that the options and the environment name, for weights that lie on the device `home`.

        A caller that `keeps_outputs` is never given shared buffers.
        """
        for name in options.keys() - EngineOptions.__annotations__.keys():
            raise TypeError(f"Unknown argument {name!r}. Nearest: {nearest(name, EngineOptions.__annotations__)}.")
        toggles, threads = Toggles.read(options), options.get("threads")
        toggles = replace(toggles, share_outputs=False) if keeps_outputs else toggles
        threads = usable_cores() if threads is None else whole_number(threads, "threads")
        backend = choose_backend(options.get("backend"), options.get("device"), threads, toggles, home)
        return cls(backend, toggles.input_dtype, threads)

    def compress(
        self,
        weight: Array,
        fmt: Format,
        layout: Layout,
        given: Given | None = None,
        invert_scale: bool = False,
        out: Array = None,
    ) -> Quantized:
        """`out`, a NumPy buffer of the packed size, receives the codes."""
        primitive = Primitive(fmt, fits_scale=given is None, invert_scale=invert_scale)
        order, _ = layout.as_groups()
        direct = out is not None and order is None and primitive.packs and self.backend.arrays is NUMPY
        job = self._run(primitive, weight, layout, given, out if direct else None)
        codes, fmt = job.result, job.primitive.format
        if order is not None or not primitive.packs:
            codes = unpack(codes, fmt, layout.count) if primitive.packs else codes
            codes = pack(codes if order is None else _in_weight_order(codes, layout, order), fmt)
        home = arrays_of(weight)
        if out is not None and not direct:
            out[:] = NUMPY.adopt(codes)
        zero_point = None if job.zero_point is None else home.adopt(job.zero_point).reshape(layout.scale_shape)
        scale = home.adopt(job.scale).reshape(layout.scale_shape)
        return Quantized(home.adopt(codes) if out is None else out, scale, zero_point, fmt, layout)

    def fit(self, weight: Array, fmt: Format, layout: Layout) -> Quantized:
        """As `compress`, for a caller that needs no codes. The native kernel then makes none."""
        if not isinstance(self.backend, NativeBackend):
            return self.compress(weight, fmt, layout)
        job = self._run(Primitive(fmt), weight, layout, None, np.empty(0, np.uint8))
        zero_point = None if job.zero_point is None else job.zero_point.reshape(layout.scale_shape)
        return Quantized(job.result, job.scale.reshape(layout.scale_shape), zero_point, job.primitive.format, layout)

    def compress_decompress(
        self, weight: Array, fmt: Format, layout: Layout, given: Given | None = None, invert_scale: bool = False
    ) -> Array:
        primitive = Primitive(fmt, fits_scale=given is None, decompresses=True, invert_scale=invert_scale)
        values = self._run(primitive, weight, layout, given, None).result
        if (order := layout.as_groups()[0]) is not None:
            values = _in_weight_order(values, layout, order)
        return arrays_of(weight).adopt(values).reshape(layout.shape)

    def rounded(self, rows: Floats, scheme: Scheme) -> Floats:
        """An `[outputs, inputs]` NumPy array after min/max rounding."""
        return cast(Floats, self.compress_decompress(rows, scheme.format, Layout(rows.shape, (1,), scheme.group_size)))

    def search(self, rows: Array, fmt: Format, group_size: int | None, importance: Array, factors: Array) -> Quantized:
        """The finite `[outputs, inputs]` NumPy array times `factors`, on the grids that leave it the least error.

        `importance` weights each input's error. It and `factors` are float32, with a value for each input.
        """
        layout, size = Layout(rows.shape, (1,), group_size), group_size or rows.shape[1]
        values = np.ascontiguousarray(rows).reshape(len(rows), -1, size)
        job = Search(fmt, values, factors.reshape(-1, size), shortened_importance(importance, fmt).reshape(-1, size))
        codes, scale, zero_point = next(filter(None, (backend.search(job) for backend in self._with_the_host())))
        zero_point = None if zero_point is None else zero_point.reshape(layout.scale_shape)
        return Quantized(codes, scale.reshape(layout.scale_shape), zero_point, fmt, layout)

    def sweep(self, job: Sweep) -> None:
        next(backend for backend in self._with_the_host() if backend.sweep(job))

    @cached_property
    def on_the_host(self) -> "Engine":
        """For small jobs, for which another backend would compile a kernel. It narrows no input."""
        return Engine(NativeBackend(self.threads) if instruction_sets() else NumpyBackend(), None, self.threads)

    @property
    def accelerator(self) -> str | None:
        """The device that does the work, unless that is the CPU."""
        return None if self.backend.device.upper() == "CPU" else self.backend.device

    def _with_the_host(self) -> tuple[Backend, ...]:
        return self.backend, self.on_the_host.backend, NumpyBackend()

    def _run(self, primitive: Primitive, weight: Array, layout: Layout, given: Given | None, out: Array) -> Job:
        backend, fmt = self.backend, primitive.format
        order, shape = layout.as_groups()
        values = self._narrowed(backend.arrays.adopt(weight))
        groups = backend.arrays.dense(values.reshape(layout.grouped_shape), order).reshape(shape)
        if fmt.learned and given is None and layout.count:
            primitive = replace(primitive, format=learn_table(fmt, NUMPY.adopt(groups)))
        scale_shape = (shape[0], 1, shape[2])
        if given is None:
            scale = backend.output("scale", scale_shape, "float32")
            zero_point = None if fmt.symmetric else backend.output("zero_point", scale_shape, "uint8")
        else:
            scale, zero_point = self._checked(given, fmt, layout, scale_shape)
        if out is None and not primitive.packs:
            out = backend.output("result", shape, "float32" if primitive.decompresses else "int8")
        elif out is None:
            out = backend.output("result", (fmt.packed_bytes(layout.count),), "uint8")
        job = Job(primitive, groups, scale, zero_point, out)
        if layout.count and not backend.run(job):
            raise self.non_finite(weight)
        may_overflow = given is None and not fmt.symmetric and dtype_name(groups) != "float16"
        if may_overflow and not backend.arrays.all_finite(scale):
            raise RangeError("The weight's range is wider than float32 can hold. Use a symmetric mode.")
        return job

    def _narrowed(self, values: Array) -> Array:
        if dtype_name(values) not in FLOAT_TYPES:
            raise WcompressError(f"The weight is {dtype_name(values)}. Convert it to {' or '.join(FLOAT_TYPES)}.")
        if self.input_dtype in (None, "float32"):  # widening changes nothing, so backends do it tile by tile
            return values
        return arrays_of(values).cast(values, self.input_dtype)

    def _checked(self, given: Given, fmt: Format, layout: Layout, shape: Shape) -> Given:
        scale, zero_point = given
        if (zero_point is None) != fmt.symmetric:
            raise WcompressError(f"{fmt.name} {'takes no' if fmt.symmetric else 'needs a'} zero point.")
        arrays = self.backend.arrays
        scale = _one_per_group(arrays, scale, "scale", layout, shape)
        if not ((abs(scale) >= _SMALLEST_SCALE) & (abs(scale) <= _LARGEST_SCALE)).all():
            raise WcompressError("Every scale must be finite and not zero: its size between 2^-100 and 2^126.")
        if zero_point is None:
            return scale, None
        zero_point = _one_per_group(arrays, zero_point, "zero_point", layout, shape)
        if not ((zero_point >= fmt.lowest) & (zero_point <= fmt.highest) & (zero_point.round() == zero_point)).all():
            raise WcompressError(f"Every {fmt.name} zero point must be a whole number from 0 to {fmt.highest}.")
        return scale, arrays.cast(zero_point, "uint8")

    def non_finite(self, weight: Array) -> NonFiniteError:
        values = NUMPY.adopt(weight)
        for kind, test in (("NaN", np.isnan), ("infinite", np.isinf)):
            with np.errstate(invalid="ignore"):
                found = test(values)
            if count := int(found.sum()):
                first = [int(index) for index in np.unravel_index(found.argmax(), found.shape)]
                return NonFiniteError(f"{count} {kind} value{'s' * (count > 1)} (first at {first})")
        return NonFiniteError(f"values too large for {self.input_dtype}, which INPUT_DTYPE asks for")


def _in_weight_order(values: Array, layout: Layout, order: Shape) -> Array:
    moved = values.reshape([layout.grouped_shape[axis] for axis in order])
    return arrays_of(values).dense(moved, [order.index(axis) for axis in range(len(order))])


def _one_per_group(arrays: Arrays, values: Array, name: str, layout: Layout, shape: Shape) -> Array:
    values = arrays.cast(arrays.adopt(values), "float32")
    if math.prod(values.shape) == 1:
        filled = arrays.empty(shape, "float32")
        filled[...] = values.reshape(())
        return filled
    if [size for size in values.shape if size != 1] != [size for size in layout.scale_shape if size != 1]:
        raise WcompressError(f"{name} has shape {list(values.shape)}. It needs {list(layout.scale_shape)}.")
    return arrays.dense(values).reshape(shape)
