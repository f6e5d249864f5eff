"""optimum's `OVWeightQuantizationConfig`: read as arguments, and written as the truth about a result."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, cast

from ..plan import Weight
from ..primitives.errors import WcompressError
from ..primitives.formats import FORMATS
from ..recipe import KEEP, PlanOptions, check_method, not_built


def with_config(options: PlanOptions, config: Any) -> PlanOptions:
    """The options, with those that the config holds. One that both give is an error."""
    if config is None:
        return options
    if type(config).__name__ != "OVWeightQuantizationConfig":
        raise WcompressError(f"quantization_config must be an OVWeightQuantizationConfig, not {type(config).__name__}.")
    held = config.to_nncf_dict()
    methods = {name: held.pop(name, None) for name in ("awq", "scale_estimation", "gptq", "lora_correction")}
    check_method(None, held.pop("compression_format", "dequantize"), dataset=config.dataset, **methods)
    held.pop("subset_size", None)
    if config.dq_group_size is not None:
        raise not_built("dq_group_size")
    if config.ignored_scope is None:
        del held["ignored_scope"]
    if held["ratio"] == 1:
        del held["ratio"]
    held = {name: value for name, value in held.items() if value is not None}
    for name in held:
        if name not in PlanOptions.__annotations__:
            raise not_built(f"{name} in quantization_config")
        if options.get(name) is not None:
            raise WcompressError(f"{name} is given both as an argument and in quantization_config. Give it once.")
    return cast(PlanOptions, {**options, **held})


def config_of(weights: Iterable[Weight]) -> dict[str, Any] | None:
    """The fields of the config that describes these weights best. None if none was compressed."""
    changed = [weight for weight in weights if weight.mode != KEEP]
    if not changed:
        return None
    bits = min(FORMATS[weight.mode].bits for weight in changed)
    narrow = [weight for weight in changed if FORMATS[weight.mode].bits == bits]
    mode, group_size = _commonest(narrow)
    fields = {"bits": bits, "dtype": f"int{bits}", "sym": FORMATS[mode].symmetric}
    if bits == 8:
        return fields | {"group_size": -1}  # optimum refuses a config of grouped int8
    all_layers = any(weight.role in ("embedding", "head") for weight in narrow)
    roles = ("linear", "expert", "embedding", "head") if all_layers else ("linear", "expert")
    eligible = sum(weight.count for weight in changed if FORMATS[weight.mode].bits == bits or weight.role in roles)
    wide = [weight for weight in changed if FORMATS[weight.mode].bits > bits]
    return fields | {
        "group_size": group_size,
        "ratio": round(sum(weight.count for weight in narrow) / eligible, 4),
        "all_layers": all_layers or None,
        "backup_precision": _commonest(wide)[0] if wide else None,
    }


def _commonest(weights: Iterable[Weight]) -> tuple[str, int]:
    values: Counter[tuple[str, int]] = Counter()
    for weight in weights:
        values[weight.mode, weight.group_size] += weight.count
    return values.most_common(1)[0][0]
