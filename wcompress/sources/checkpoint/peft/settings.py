"""What an adapter_config.json says about merging, and the refusal of all that it says beyond that."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from ....primitives.errors import WcompressError
from .files import CONFIG, read_settings

T = TypeVar("T")
_Rank = Annotated[int, msgspec.Meta(gt=0)]

# These say how it was trained, or which tensors were saved. PEFT ignores fan_in_fan_out for linear layers.
_WITHOUT_EFFECT = (
    *("auto_mapping", "base_model_name_or_path", "revision", "peft_version", "inference_mode", "runtime_config"),
    *("layers_pattern", "bias", "lora_bias"),
    *("lora_dropout", "eva_config", "megatron_core", "qalora_group_size", "fan_in_fan_out", "merge_weights"),
    *("target_modules_to_tie", "modules_to_tie"),
)
# The others, such as PiSSA and LoftQ, change the base model's weights before training.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
# How the name of the base model's architecture must end.
HEADS_OF_TASKS = {
    **dict.fromkeys((None, "CAUSAL_LM", "SEQ_2_SEQ_LM", "FEATURE_EXTRACTION"), ""),
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}


class Settings(msgspec.Struct):
    peft_type: str
    task_type: str | None = None
    r: _Rank = 8
    lora_alpha: float = 8
    rank_pattern: dict[str, _Rank] | None = None
    alpha_pattern: dict[str, float] | None = None
    use_rslora: bool = False
    use_dora: bool = False
    modules_to_save: list[str] | None = None
    ensure_weight_tying: bool = False
    init_lora_weights: bool | str = True
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None

    def targets(self, module: str, kinds: Collection[str]) -> bool:
        """Whether it is to be updated. `kinds` stand in for settings that leave the choice to PEFT."""
        wanted = list(kinds) if self.target_modules in (None, "all-linear") else self.target_modules
        if not _is_among(module, wanted) or _is_among(module, self.exclude_modules) or self.has_own_copy(module):
            return False
        if self.layers_to_transform in (None, []) or isinstance(wanted, str) or module in (wanted or ()):
            return True
        layers = self.layers_to_transform if isinstance(self.layers_to_transform, list) else [self.layers_to_transform]
        number = re.search(r"\.(\d+)\.", module)
        return number is not None and int(number[1]) in layers

    def rank(self, module: str) -> int:
        return _by_pattern(self.rank_pattern, module, self.r)

    def scaling(self, module: str) -> float:
        rank = self.rank(module)
        return _by_pattern(self.alpha_pattern, module, self.lora_alpha) / (math.sqrt(rank) if self.use_rslora else rank)

    def has_own_copy(self, module: str) -> bool:
        """Of the module, or of one that contains it."""
        return any(f".{name}." in f".{module}." for name in self.modules_to_save or ())

    def may_have_own_copy(self, module: str) -> bool:
        """Earlier versions of PEFT took any ending of its name."""
        return module.endswith(tuple(self.modules_to_save or ())) or self.has_own_copy(module)


def refusal(adapter: Path, cause: str) -> WcompressError:
    return WcompressError(
        f"Cannot merge the adapter {adapter}: {cause}. Merge it with PEFT's merge_and_unload, and compress the result."
    )


def settings_of(adapter: Path) -> Settings:
    fields = read_settings(adapter)
    if not (kind := fields.get("peft_type")):
        raise WcompressError(f'The {CONFIG} of {adapter} has no peft_type. For a LoRA adapter, set that to "LORA".')
    if kind != "LORA":
        raise refusal(adapter, f"its peft_type is {kind!r}, and only 'LORA' is merged")
    try:
        settings = msgspec.convert(fields, Settings)
        for pattern in (*(settings.rank_pattern or ()), *(settings.alpha_pattern or ())):
            _matches(pattern, "")
        for names in (settings.target_modules, settings.exclude_modules):
            _is_among("", names)
    except (msgspec.ValidationError, re.error) as error:
        raise WcompressError(f"The {CONFIG} of {adapter} is not as PEFT writes it: {error}.") from None
    if settings.task_type not in HEADS_OF_TASKS:
        raise refusal(adapter, f"its task_type is {settings.task_type}")
    if settings.init_lora_weights not in _PLAIN_STARTS:
        raise refusal(adapter, f"its init_lora_weights, {settings.init_lora_weights}, may change the base model")
    for name, value in fields.items():
        if _is_set(value) and name not in (*Settings.__struct_fields__, *_WITHOUT_EFFECT):
            raise refusal(adapter, f"its {CONFIG} sets {name}")
    return settings


def _is_set(value: Any) -> bool:
    return value not in (None, False, "", [], {})


def _is_among(module: str, names: list[str] | str | None) -> bool:
    """One text is a pattern for the whole name, and a list holds endings."""
    if isinstance(names, str):
        return bool(re.fullmatch(names, module))
    return any(f".{module}".endswith(f".{name}") for name in names or ())


def _matches(pattern: str, module: str) -> bool:
    return bool(re.fullmatch(rf"(?:.*\.)?(?:{pattern})", module))


def _by_pattern(patterns: Mapping[str, T] | None, module: str, default: T) -> T:
    return next((value for pattern, value in (patterns or {}).items() if _matches(pattern, module)), default)
