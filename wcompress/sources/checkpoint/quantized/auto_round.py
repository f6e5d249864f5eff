"""auto-round's own format (Cheng et al.), which packs integer weights as GPTQ or AWQ does."""

from collections.abc import Mapping
from typing import Any

from ..tensors import NotUnderstood
from .awq import Awq
from .gptq import Gptq

# Those of GPTQ's first layout store each zero point less one.
_LAYOUTS = {"": "gptq_v2", "gptqmodel": "gptq_v2", "exllamav2": "gptq_v2", "auto_gptq": "gptq", "gptq": "gptq"}
_OF_A_LAYER = ("bits", "group_size")


def auto_round(settings: Mapping[str, Any]) -> Gptq | Awq:
    """Early versions name the packing as their `backend`. `extra_config` gives some layers other settings."""
    packing = str(settings.get("packing_format") or settings.get("backend") or "auto_round:auto_gptq")
    layout = "auto_gptq" if packing == "auto" else packing.removeprefix("auto_round").removeprefix(":")
    extra = settings.get("extra_config") or {}
    layers = [settings, *({**settings, **each} for each in extra.values())]
    rounded = [layer for layer in layers if layer.get("bits", 16) < 16]
    for layer in rounded:
        if not str(layer.get("data_type", "int")).startswith("int") or layer.get("super_bits"):
            raise NotUnderstood(f"auto-round has rounded it to {layer.get('data_type')}")
    variants = {str(index): {key: layer.get(key) for key in _OF_A_LAYER} for index, layer in enumerate(rounded)}
    own = {key: settings.get(key) for key in _OF_A_LAYER}
    if layout in ("awq", "auto_awq") and all(variant == own for variant in variants.values()):
        return Awq(own)
    if layout not in _LAYOUTS:
        raise NotUnderstood(f"auto-round has packed it as {packing}")
    return Gptq(own | {"checkpoint_format": _LAYOUTS[layout], "dynamic": variants})
