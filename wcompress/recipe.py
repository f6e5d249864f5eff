"""The caller's wishes, checked and in one spelling."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypedDict, Unpack

from .hardware import CPU, HARDWARE, Hardware
from .options import (
    AdvancedCompressionParameters,
    CompressionFormat,
    GroupSizeFallbackMode,
    IgnoredScope,
    Rule,
    SensitivityMetric,
)
from .primitives.errors import WcompressError, member_of, one_of, plain_name, whole_number
from .primitives.formats import FORMATS, Format, format_of
from .scope import checked_scope, compiled

KEEP = "none"
PER_CHANNEL = -1
_BUILT_ADVANCED = ("group_size_fallback_mode", "min_adjusted_group_size", "lora_correction_params.adapter_rank")


class PlanOptions(TypedDict, total=False):
    """The arguments that decide each weight's scheme."""

    mode: str | None
    ratio: float | None
    group_size: int | None
    ignored_scope: Any
    all_layers: bool | None
    backup_mode: str | None
    sensitivity_metric: str | None
    advanced_parameters: Any
    rules: Iterable[Rule] | None
    for_device: str | None


@dataclass(frozen=True)
class Recipe:
    format: Format
    group_size: int | None  # None: one that fits each weight
    ratio: float
    all_layers: bool
    backup: Format | None
    scope: IgnoredScope
    rules: tuple[Rule, ...]
    hardware: Hardware
    fallback: GroupSizeFallbackMode
    least_group_size: int
    adapter_rank: int

    @classmethod
    def checked(cls, **options: Unpack[PlanOptions]) -> "Recipe":
        device, mode = options.get("for_device"), options.get("mode")
        hardware = CPU if device is None else HARDWARE[one_of(device, HARDWARE, "for_device")]
        fmt = format_of(hardware.default_mode if mode is None else mode)
        advanced = _checked_advanced(options.get("advanced_parameters"))
        _check_metric(options.get("sensitivity_metric"))
        return cls(
            format=fmt,
            group_size=checked_group_size(options.get("group_size"), "group_size"),
            ratio=_checked_ratio(options.get("ratio"), fmt),
            all_layers=bool(options.get("all_layers")),
            backup=_checked_backup(options.get("backup_mode"), fmt, hardware),
            scope=checked_scope(options.get("ignored_scope")),
            rules=tuple(checked_rule(rule) for rule in options.get("rules") or ()),
            hardware=hardware,
            fallback=member_of(advanced.group_size_fallback_mode, GroupSizeFallbackMode, "group_size_fallback_mode"),
            least_group_size=whole_number(advanced.min_adjusted_group_size, "min_adjusted_group_size"),
            adapter_rank=whole_number(_fields_of(advanced.lora_correction_params)["adapter_rank"], "adapter_rank"),
        )


def not_built(what: str) -> WcompressError:
    return WcompressError(f"{what} is not supported yet. Leave it out.")


def check_compression_format(value: object) -> None:
    if member_of(value, CompressionFormat, "compression_format") != CompressionFormat.DQ:
        raise not_built(f"compression_format={plain_name(value)}")


def checked_group_size(value: object, what: str) -> int | None:
    if value is None or value == PER_CHANNEL:
        return None if value is None else PER_CHANNEL
    return whole_number(value, f"{what}, unless it is -1 for one scale a channel,")


def checked_mode(mode: object, what: str) -> Format | None:
    """A format, or None for "none"."""
    return None if plain_name(mode) == KEEP else format_of(mode, what)


def checked_rule(rule: Rule) -> Rule:
    if not isinstance(rule, Rule) or not isinstance(rule.pattern, str):
        raise WcompressError(f"A rule must be Rule(pattern, mode, group_size), not {rule!r}.")
    compiled(rule.pattern)
    fmt = checked_mode(rule.mode, f"The mode of rule {rule.pattern!r}")
    size = checked_group_size(rule.group_size, f"The group size of rule {rule.pattern!r}")
    return Rule(rule.pattern, fmt.name if fmt else KEEP, size)


def _checked_ratio(ratio: object, fmt: Format) -> float:
    if ratio is None:
        return 1.0
    if not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
        raise WcompressError(f"ratio must be a number from 0 to 1, not {ratio!r}.")
    if fmt.bits == 8 and ratio != 1:
        raise WcompressError(f"ratio is the share of weights that get 4 bits, so it cannot go with {fmt.name}.")
    return float(ratio)


def _checked_backup(mode: object, fmt: Format, hardware: Hardware) -> Format | None:
    if mode is None:
        return fmt if fmt.bits == 8 else FORMATS["int8_sym" if hardware.symmetric_only else "int8_asym"]
    if fmt.bits == 8:
        raise WcompressError(f"backup_mode is for weights that do not get 4 bits, so it cannot go with {fmt.name}.")
    if plain_name(mode) in ("fp8_e4m3", "mxfp8_e4m3"):
        raise not_built(f"backup_mode={plain_name(mode)}")
    return FORMATS.get(one_of(mode, (KEEP, "int8_sym", "int8_asym"), "backup_mode"))


def _check_metric(metric: object) -> None:
    built = SensitivityMetric.WEIGHT_QUANTIZATION_ERROR
    if metric is not None and member_of(metric, SensitivityMetric, "sensitivity_metric") != built:
        raise not_built(f"sensitivity_metric={plain_name(metric)}")


def _checked_advanced(advanced: Any) -> Any:
    if advanced is None:
        return AdvancedCompressionParameters()
    if isinstance(advanced, Mapping):  # as optimum stores them
        known = {field.name for field in dataclasses.fields(AdvancedCompressionParameters)}
        advanced = AdvancedCompressionParameters(
            **{one_of(k, known, "An advanced parameter"): v for k, v in advanced.items()}
        )
    if not hasattr(advanced, "group_size_fallback_mode"):
        raise WcompressError(f"advanced_parameters must be AdvancedCompressionParameters, not {advanced!r}.")
    for name in _changed_fields(advanced, AdvancedCompressionParameters()):
        if name not in _BUILT_ADVANCED:
            raise not_built(f"advanced_parameters.{name}")
    return advanced


def _fields_of(given: Any) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else vars(given)


def _changed_fields(given: Any, default: Any) -> Iterator[str]:
    for name, value in _fields_of(given).items():
        usual = getattr(default, name, None)
        if dataclasses.is_dataclass(usual):
            yield from (f"{name}.{inner}" for inner in _changed_fields(value, usual))
        elif plain_name(getattr(value, "name", value)) != plain_name(getattr(usual, "name", usual)):
            yield name
