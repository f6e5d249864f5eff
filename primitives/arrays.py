"""The few things that are done to whole arrays, for NumPy and for Torch."""

import sys
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # a NumPy array or a Torch tensor

FLOAT_TYPES = ("float32", "float16", "bfloat16")
_INFINITY_BITS = {"float32": 0x7F800000, "float16": 0x7C00, "bfloat16": 0x7F80}


class Arrays(Protocol):
    def adopt(self, array: Array) -> Array:
        """Any array as one of this kind, without a copy where that is possible."""

    def empty(self, shape: Sequence[int], dtype: str) -> Array: ...

    def cast(self, array: Array, dtype: str) -> Array: ...

    def dense(self, array: Array, order: Sequence[int] | None = None) -> Array:
        """The array in C order, after transposing it to `order`."""

    def all_finite(self, array: Array) -> bool: ...


class NumpyArrays:
    def adopt(self, array: Array) -> NDArray[Any]:
        if not is_tensor(array):
            adopted = np.asarray(array)
            return adopted.astype(adopted.dtype.newbyteorder("="), copy=False)
        tensor = array.detach().cpu()
        if dtype_name(tensor) == "bfloat16":
            return np.asarray(np.asarray(tensor.view(sys.modules["torch"].int16)).view(ml_dtypes.bfloat16))
        return np.asarray(tensor)

    def empty(self, shape: Sequence[int], dtype: str) -> NDArray[Any]:
        return np.empty(shape, dtype)

    def cast(self, array: NDArray[Any], dtype: str) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return array.astype(dtype, copy=False)

    def dense(self, array: NDArray[Any], order: Sequence[int] | None = None) -> NDArray[Any]:
        return np.ascontiguousarray(array if order is None else array.transpose(order))

    def all_finite(self, array: NDArray[Any]) -> bool:
        # Two integer maxima are many times as fast as isfinite on 16-bit floats, and allocate nothing.
        infinity, size = _INFINITY_BITS[dtype_name(array)], array.itemsize
        negative_infinity = infinity | 1 << 8 * size - 1
        return bool(
            array.view(f"i{size}").max(initial=0) < infinity
            and array.view(f"u{size}").max(initial=0) < negative_infinity
        )


NUMPY = NumpyArrays()


def is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def dtype_name(array: Array) -> str:
    # NumPy's own `dtype.name` is computed in Python on every call.
    return str(array.dtype.type.__name__ if isinstance(array, np.ndarray) else array.dtype).removeprefix("torch.")


def arrays_of(array: object) -> Arrays:
    if not is_tensor(array):
        return NUMPY
    from .backends.torch.arrays import TorchArrays

    return TorchArrays(array.device)  # type: ignore[attr-defined]
