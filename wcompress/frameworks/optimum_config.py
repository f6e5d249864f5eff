"""The `OVWeightQuantizationConfig` that tells optimum the truth about a result."""

from collections.abc import Sequence
from typing import Any

from ..core.plan import as_now_stored, main_scheme
from ..core.solution import STATIC
from ..core.weight import KEEP, WeightRecord
from ..primitives.formats import FORMATS

_DTYPES = ("int4", "int8", "mxfp4", "nf4", "cb4")


def config_of(weights: Sequence[WeightRecord]) -> dict[str, Any] | None:
    """The fields of the config that describes these weights best. None if optimum has none for them."""
    changed = [weight for weight in as_now_stored(weights) if weight.mode != KEEP]
    if not changed or any(STATIC in weight.methods for weight in changed):
        return None
    mode, group_size = main_scheme(changed)
    bits = FORMATS[mode].bits
    narrow = [weight for weight in changed if FORMATS[weight.mode].bits <= bits]
    if (dtype := mode.partition("_")[0]) not in _DTYPES:
        return None
    fields = {"bits": bits, "dtype": dtype, "sym": FORMATS[mode].symmetric}
    if bits == 8:
        return fields | {"group_size": -1}  # optimum refuses a config of grouped int8
    all_layers = any(weight.role in ("embedding", "head") for weight in narrow)
    roles = ("linear", "expert", "embedding", "head") if all_layers else ("linear", "expert")
    eligible = sum(weight.count for weight in changed if FORMATS[weight.mode].bits <= bits or weight.role in roles)
    wide = [weight for weight in changed if FORMATS[weight.mode].is_int8]
    kept = {method for weight in changed for method in weight.methods if dtype != "mxfp4"}  # optimum refuses them
    return fields | {
        "group_size": group_size,
        "ratio": round(sum(weight.count for weight in narrow) / eligible, 4),
        "quant_method": "awq" if "balance" in kept else "default",
        "scale_estimation": "search" in kept or None,
        "gptq": "gptq" in kept or None,
        "lora_correction": ("adapter" in kept and "gptq" not in kept) or None,  # optimum refuses both at once
        "all_layers": all_layers or None,
        "backup_precision": main_scheme(wide)[0] if wide else None,
    }
