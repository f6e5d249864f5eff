"""A compressed weight."""

from dataclasses import dataclass

from .arithmetic import decode
from .arrays import Array, arrays_of
from .formats import Format
from .layout import Layout
from .packing import unpack


@dataclass(frozen=True, eq=False)
class Quantized:
    """Packed codes with their scales and zero points, as arrays of the same kind as the weight."""

    codes: Array  # uint8, flat, in the weight's order
    scale: Array  # float32, of `layout.scale_shape`
    zero_point: Array | None  # uint8, of the same shape; None if the format is symmetric
    format: Format
    layout: Layout

    def unpack(self) -> Array:
        """The codes, one to a byte, in the weight's shape."""
        return unpack(self.codes, self.format, self.layout.count).reshape(self.layout.shape)

    def decompress(self) -> Array:
        """The float32 values that the codes stand for."""
        codes = arrays_of(self.codes).cast(self.unpack(), "float32").reshape(self.layout.grouped_shape)
        return decode(codes, self.scale, self.zero_point).reshape(self.layout.shape)
