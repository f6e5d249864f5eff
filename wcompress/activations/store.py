"""The saved tensors: each stored once, exact or encoded, and given back with its shape and strides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor

from ..primitives.arrays import FLOAT_TYPES, dtype_name
from ..primitives.codecs import Encoded, ErrorBounded, Offload, SmaQ
from ..primitives.errors import RangeError
from ..system.heap import make_room
from . import overwrite
from .config import BY_NUMBER, Choice
from .report import LayerBytes
from .rules import Need
from .view import View

TINY = 256  # values
_BY_NECESSITY = BY_NUMBER + 1  # outranks every entry of a configuration

_Warp = tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]  # there and back

# Where the gradient depends only on the side of a threshold, ones and zeros give it exactly, from a bit each.
_GATES: dict[Need | None, Callable[[Tensor], Tensor]] = {
    Need.ABOVE_ZERO: lambda x: (x > 0).to(x.dtype),
    Need.ZERO_TO_SIX: lambda x: ((x > 0) & (x < 6)).to(x.dtype),
}
# A saturated output has a slope of zero, which any error would make large. So the input is encoded in its place.
_WARPS: dict[Need | None, _Warp] = {
    Need.TANH: (lambda y: y.atanh().clamp_(-8, 8), Tensor.tanh_),
    Need.SIGMOID: (lambda y: y.logit().clamp_(-16, 16), Tensor.sigmoid_),
}


@dataclass(eq=False)
class Stored:
    """Some values of one storage at one version, for every operation that saved them."""

    size: int
    layer: LayerBytes
    choice: Choice
    rank: int = -1
    exact: Tensor | None = None
    reason: str = ""  # why it is exact
    encoded: Encoded | None = None
    keeps_zeros: bool = False
    offloaded: bool = False
    warp: _Warp | None = None

    @property
    def warped(self) -> _Warp | None:
        return None if isinstance(self.choice.codec, Offload) else self.warp

    def decode(self, encoded: Encoded) -> Tensor:
        make_room(self.size, encoded.data.is_cpu)
        values: Tensor = encoded.decode()
        return self.warped[1](values) if self.warped else values

    def count(self, sign: int) -> None:
        if self.encoded is not None:
            self.layer.compressed_before += sign * self.size
            self.layer.compressed_after += sign * self.encoded.nbytes * (not self.offloaded)
            self.layer.offloaded += sign * self.encoded.nbytes * self.offloaded
        elif self.exact is not None:
            self.layer.kept[self.reason] += sign * self.size


@dataclass(eq=False)
class Saved:
    """What autograd holds in place of a tensor."""

    held: Tensor | tuple[Stored, View]
    version: int
    layer: LayerBytes
    choice: Choice
    need: Need | None = None  # None: every bit
    batch_norm: Any = None  # the module that made it
    spare_tensor: bool = False  # the backward step may overwrite a decoded copy
    spare_gradient: bool = False  # or the gradient that it receives

    def unpack(self) -> Tensor:
        tensor, spare = self.held, self.spare_gradient
        if isinstance(tensor, tuple):
            stored, view = tensor
            if stored.encoded is not None:
                tensor = view.rebuilt(stored.decode(stored.encoded))
                spare = self.spare_tensor and view.dense and view.count == tensor.numel()
            else:
                assert stored.exact is not None
                tensor = self._unchanged(stored.exact).as_strided(view.shape, view.strides)
        else:
            self._unchanged(tensor)
        # Grad mode is on when a second derivative is wanted, and that needs every tensor as it is.
        if spare and tensor.nbytes >= overwrite.LEAST_BYTES and not torch.is_grad_enabled():
            return overwrite.marked(tensor)
        return tensor

    def _unchanged(self, tensor: Tensor) -> Tensor:
        """Autograd leaves this check, and its kind of error, to whoever installs hooks."""
        if tensor._version != self.version:
            raise RuntimeError(
                f"A {dtype_name(tensor)} tensor that {self.layer.name} saved for the gradient has been modified by "
                "an inplace operation. Make that operation return a new tensor."
            )
        return tensor


class Store:
    def __init__(self, check: Callable[[Tensor], bool] | None) -> None:
        self._check = check
        # Both levels are weak, so the graph alone decides how long anything lives.
        self._known: WeakKeyDictionary[Any, WeakValueDictionary[tuple[Any, ...], Stored]] = WeakKeyDictionary()

    def add(self, saved: Saved, tensor: Tensor) -> None:
        """Where another operation saved it too, an exact need wins, and then the more specific entry."""
        view = View.of(tensor)
        siblings = self._known.setdefault(tensor.untyped_storage(), WeakValueDictionary())
        values = (tensor.storage_offset(), view.place, tensor.dtype, saved.version)
        necessity = _necessity(saved, tensor, view)
        if not necessity and any(key[0] != values and other.exact is not None for key, other in siblings.items()):
            necessity = "sharing memory"  # which stays allocated anyway
        reason = necessity or self._wish(saved.choice, tensor)
        counted = any(key[0] == values for key in siblings)
        gate = None if reason or isinstance(saved.choice.codec, Offload) else _GATES.get(saved.need)
        stored = siblings.setdefault(
            (values, gate), Stored(0 if counted else view.count * tensor.itemsize, saved.layer, saved.choice)
        )
        saved.held = stored, view

        rank = _BY_NECESSITY if necessity else saved.choice.rank
        lacks_zeros = saved.need is Need.ZEROS and not stored.keeps_zeros
        stored.keeps_zeros |= lacks_zeros
        stored.warp = stored.warp or _WARPS.get(saved.need)
        if rank <= stored.rank and not (lacks_zeros and stored.encoded is not None):
            return
        stored.count(-1)
        if rank > stored.rank:
            stored.layer, stored.choice, stored.rank, stored.reason = saved.layer, saved.choice, rank, reason
        stored.encoded = None
        if not stored.reason:
            ordered = view.in_memory_order(tensor)
            _encode(stored, gate(ordered) if gate else ordered, None if gate else saved.batch_norm, view)
        stored.exact = tensor if stored.encoded is None else None
        stored.count(+1)

    def _wish(self, choice: Choice, tensor: Tensor) -> str:
        if choice.codec is None:
            return "by configuration"
        if isinstance(choice.codec, Offload) and _on_host(tensor):
            return "already on the host"
        return "" if self._check is None or self._check(tensor) else "by compress_check"


def _necessity(saved: Saved, tensor: Tensor, view: View) -> str:
    if dtype_name(tensor) not in FLOAT_TYPES:
        return dtype_name(tensor)
    if view.count < TINY:
        return "tiny"
    if view.overlaps:
        return "overlapping"
    return "sensitive" if saved.need is None or tensor._version != saved.version else ""


def _on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _encode(stored: Stored, tensor: Tensor, batch_norm: Any, view: View) -> None:
    codec, options = stored.choice.codec, {}
    assert codec is not None
    if isinstance(codec, SmaQ) and codec.batch_norm and batch_norm is not None:
        options = {"affine": (batch_norm.weight, batch_norm.bias), "axis": view.order.index(1)}
    make_room(tensor.nbytes, tensor.is_cpu)
    if stored.warped:
        if isinstance(codec, ErrorBounded):  # its bound is a promise about the output
            stored.reason = "sensitive"
            return
        tensor = stored.warped[0](tensor)
    try:
        encoded = codec.encode(tensor, keep_zeros=stored.keeps_zeros, **options)
    except RangeError:  # such as the infinities that a loss scaler is about to find
        stored.reason = "out of range"
        return
    stored.offloaded = isinstance(codec, Offload) or (stored.choice.offload and not _on_host(tensor))
    if not stored.offloaded and encoded.nbytes >= tensor.nbytes:
        stored.reason = "incompressible"
    else:
        stored.encoded = encoded.offloaded() if stored.offloaded and not isinstance(codec, Offload) else encoded
