"""Arrays in, packed codes out: the four primitives on any backend. Imports neither OpenVINO nor Torch until asked."""

from .backends.cache import CacheInfo, cache_info, clear_cache
from .functions import compress, compress_decompress, compress_decompress_with_scale, compress_with_scale
from .quantized import Quantized

__all__ = [
    "CacheInfo",
    "Quantized",
    "cache_info",
    "clear_cache",
    "compress",
    "compress_decompress",
    "compress_decompress_with_scale",
    "compress_with_scale",
]
