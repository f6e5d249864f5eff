"""The caller's wishes, checked and in one spelling."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypedDict

from ...core.budget import Budget
from ...core.checks import checked_group_size, checked_rule
from ...core.hardware import CPU, Hardware, hardware_for
from ...core.options import BackupMode, CompressionFormat, GroupSizeFallbackMode, IgnoredScope, Rule, SensitivityMetric
from ...core.scope import checked_scope
from ...core.target import Target
from ...primitives.errors import WcompressError, member_of, one_of, plain_name, switch, whole_number
from ...primitives.formats import FORMATS, Format, format_of
from ...primitives.tables import levels_of
from .advanced import checked_advanced, formats_with_codebooks, inner_field, not_built


class SchemeOptions(TypedDict, total=False):
    """The arguments that decide each weight's scheme, beside the mode."""

    ratio: float | None
    group_size: int | None
    ignored_scope: Any
    all_layers: bool | None
    backup_mode: str | None
    sensitivity_metric: str | None
    advanced_parameters: Any
    rules: Iterable[Rule] | None
    for_device: str | Sequence[str] | None
    target_size: str | int | None
    bits: float | None
    max_kl: float | None
    fit_memory: str | int | None
    context: int | None
    dq_group_size: int | None
    quant_mode: str | None
    prefer: str | None


class PlanOptions(SchemeOptions, total=False):
    mode: str | None
    max_drop: str | None


@dataclass(frozen=True)
class Recipe:
    format: Format
    names_mode: bool  # else the format is the device's default
    formats: Mapping[str, Format]  # all, with the caller's codebooks
    budget: Budget | None
    metric: SensitivityMetric | None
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
    dq_group_size: int | None
    is_static: bool = False  # layers' inputs are rounded to 8 bits too
    prefers_speed: bool = False
    names_backup: bool = False

    @classmethod
    def checked(cls, options: PlanOptions) -> "Recipe":
        hardware, mode = hardware_for(options.get("for_device")), options.get("mode")
        advanced, metric = checked_advanced(options.get("advanced_parameters")), options.get("sensitivity_metric")
        formats = formats_with_codebooks(advanced)
        is_static = _checked_quant_mode(options)
        usual = ("int8_sym" if hardware.symmetric_only else "int8_asym") if is_static else hardware.default_mode
        fmt = formats[format_of(usual if mode is None else mode).name]
        size = checked_group_size(options.get("group_size"), "group_size")
        check_usable(fmt, size)
        dq_size = options.get("dq_group_size")
        budget = Budget.of(*map(options.get, ("target_size", "bits", "max_kl", "max_drop", "fit_memory", "context")))
        if budget is not None and options.get("ratio") not in (None, 1):
            raise WcompressError(
                f"`{budget.kind}` decides how many weights get each width, so `ratio` cannot go with it."
            )
        return cls(
            format=fmt,
            names_mode=mode is not None,
            formats=formats,
            budget=budget,
            metric=None if metric is None else member_of(metric, SensitivityMetric, "sensitivity_metric"),
            group_size=size,
            ratio=_checked_ratio(options.get("ratio"), fmt),
            all_layers=bool(switch(options.get("all_layers"), "all_layers")),
            backup=_checked_backup(options.get("backup_mode"), fmt, hardware, budget),
            scope=checked_scope(options.get("ignored_scope")),
            rules=tuple(checked_rule(rule) for rule in options.get("rules") or ()),
            hardware=hardware,
            fallback=member_of(advanced.group_size_fallback_mode, GroupSizeFallbackMode, "group_size_fallback_mode"),
            least_group_size=whole_number(advanced.min_adjusted_group_size, "min_adjusted_group_size"),
            adapter_rank=whole_number(inner_field(advanced, "lora_correction_params", "adapter_rank"), "adapter_rank"),
            dq_group_size=None if dq_size is None else whole_number(dq_size, "dq_group_size", least=0),
            is_static=is_static,
            prefers_speed=_checked_preference(options, hardware),
            names_backup=options.get("backup_mode") is not None,
        )

    def for_target(self, target: Target) -> "Recipe":
        formats = {name: target.stored_format(fmt) for name, fmt in self.formats.items()}
        return replace(
            self,
            format=formats[self.format.name],
            formats=formats,
            hardware=self.hardware.for_model_of(sum(weight.count for weight in target.weights if not weight.auxiliary)),
            dq_group_size=target.fixes.dq_group_size if self.dq_group_size is None else self.dq_group_size,
        )

    @property
    def allocates(self) -> bool:
        return not self.is_static and (self.budget is not None or 0 < self.ratio < 1)


def _checked_quant_mode(options: PlanOptions) -> bool:
    if options.get("quant_mode") is None:
        return False
    one_of(options["quant_mode"], ["int8"], "`quant_mode`")
    _refuse_sizes(options, "`quant_mode` gives the layers 8 bits")
    return True


def _checked_preference(options: PlanOptions, hardware: Hardware) -> bool:
    if options.get("prefer") is None:
        return False
    one_of(options["prefer"], ["speed"], "`prefer`")
    _refuse_sizes(options, "`prefer` finds the fastest model within a quality")
    if hardware != CPU:
        raise WcompressError(
            f"`prefer` goes by the times of this machine's CPU, so `for_device` cannot be {hardware.name}."
        )
    return True


def _refuse_sizes(options: PlanOptions, why: str) -> None:
    for name in ("target_size", "bits", "fit_memory", "ratio", "sensitivity_metric"):
        if options.get(name) is not None:
            raise WcompressError(f"{why}, so `{name}` cannot go with it.")


def check_usable(fmt: Format, group_size: int | None) -> None:
    if fmt.table is not None:
        levels_of(fmt)
    if fmt.group_size and group_size not in (None, fmt.group_size):
        raise WcompressError(f"{fmt.name} always has groups of {fmt.group_size}, so they cannot be {group_size}.")


def check_compression_format(value: object) -> None:
    if member_of(value, CompressionFormat, "compression_format") != CompressionFormat.DQ:
        raise not_built(f"compression_format={plain_name(value)}")


def _checked_ratio(ratio: object, fmt: Format) -> float:
    if ratio is None:
        return 1.0
    if not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
        raise WcompressError(f"`ratio` must be a number from 0 to 1, not {ratio!r}.")
    if fmt.is_int8 and ratio != 1:
        raise WcompressError(f"`ratio` is the share of weights that get 4 bits, so it cannot go with {fmt.name}.")
    return float(ratio)


def _checked_backup(mode: object, fmt: Format, hardware: Hardware, budget: Budget | None) -> Format | None:
    if mode is None:
        return fmt if fmt.is_int8 else FORMATS[fmt.backup or ("int8_sym" if hardware.symmetric_only else "int8_asym")]
    if fmt.is_int8 and budget is None:
        raise WcompressError(f"`backup_mode` is for weights that do not get 4 bits, so it cannot go with {fmt.name}.")
    return FORMATS.get(member_of(mode, BackupMode, "backup_mode"))
