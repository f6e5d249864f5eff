"""Chooses the precision of a model's KV cache by what 8 bits were measured to cost."""

from dataclasses import replace

from ..core.verdict import Measurement

# 8 bits may add this KL divergence, or this share of what the weights cost if that is more.
_MOST_KL, _MOST_SHARE = 0.002, 0.05


def bytes_will_do(cache_kl: float | None, weights_kl: float = 0, max_kl: float | None = None) -> bool:
    """Not unless it was measured."""
    if cache_kl is None or (max_kl is not None and weights_kl + cache_kl > max_kl):
        return False
    return cache_kl <= max(_MOST_KL, _MOST_SHARE * weights_kl)


def with_the_cache(measurement: Measurement, in_bytes: bool) -> Measurement:
    """Small, unrelated errors add their KL divergences."""
    if measurement.kl is None or measurement.cache_kl is None:
        return measurement
    kl = measurement.kl + measurement.cache_kl if in_bytes else measurement.kl
    return replace(measurement, kl=kl, cache_precision="u8" if in_bytes else "f16")
