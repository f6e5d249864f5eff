"""The command that repeats a run. A card may be shared, so files go by their names alone."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from ...core.checks import checked_rule
from ...core.hardware import hardware_for
from ...sources.request import SourceRequest, public_name
from ...system.terminal import printable

_FLAGS = {"subset_size": "--samples", "for_device": "--for"}
_FILES = ("dataset", "eval_dataset", "plan", "adapter")
_STEPS = ("awq", "scale_estimation", "gptq", "lora_correction")  # which can be switched off too
_CHANGE_THE_MODEL = (
    *("mode", "weight_format", "quant_mode", "group_size", "all_layers", "backup_mode", "for_device", "ratio"),
    *("rules", "ignore", "target_size", "bits", "max_kl", "max_drop", "fit_memory", "context", "speedup"),
    *("max_error", "sensitivity_metric", "plan", "prefer"),
    *("effort", *_STEPS, "keep_activations", "dataset", "text_field", "subset_size", "samples", "tokens"),
    *("variant", "adapter", "task", "exporter", "isolated_export", "trust_remote_code", "advanced_parameters"),
    "disable_convert_tokenizer",
)
_CHANGE_THE_SCORE = ("eval_dataset", "answer_field", "match", "max_new_tokens", "tasks")
_ONLY_IN_PYTHON = ("ignored_scope", "dq_group_size", "tokenizer", "quantization_config")


@dataclass(frozen=True)
class Command:
    verb: str
    source: SourceRequest
    options: Mapping[str, Any]

    def spelled(self, commit: str | None) -> tuple[str, list[str]]:
        """The line, and the arguments that it cannot say. `commit` is that of a source on Hugging Face."""
        source, options = self.source, self.options
        name = source.name if source.path.exists() else source.location
        words = ["wcompress", self.verb, f"./{name}" if name.startswith("-") else name, "-o", "compressed"]
        revision = source.revision or commit
        named = {
            "revision": revision,
            "subfolder": source.subfolder,
            **{key: options.get(key) for key in _CHANGE_THE_MODEL},
        }
        if self.verb == "decompose":  # its ranks follow from that device's timings
            named["device"] = options.get("device")
        if any(map(options.get, ("evaluate", "report", "require", "max_drop"))):
            named |= {"evaluate": True} | {key: options.get(key) for key in _CHANGE_THE_SCORE}
        unsaid = [key for key in _ONLY_IN_PYTHON if options.get(key) is not None]
        if options.get("system") is not None:  # its words are the user's own
            named["system"] = "YOUR_SYSTEM_MESSAGE"
        for key, value in named.items():
            try:
                words += _words(key, getattr(value, "value", value))
            except _HasNoFlag:
                unsaid.append(key)
        return shlex.join(map(printable, words)), unsaid


class _HasNoFlag(Exception):
    pass


def _words(key: str, value: Any) -> Iterator[str]:
    flag = _FLAGS.get(key, f"--{key.replace('_', '-')}")
    if value is None or isinstance(value, bool):
        yield from [flag] if value else [f"--no-{flag[2:]}"] * (value is False and key in _STEPS)
    elif key == "rules" and isinstance(value, list | tuple):
        for rule in map(checked_rule, value):
            yield from _with_value(
                "--rule", f"{rule.pattern}={rule.mode}{f':{rule.group_size}' * bool(rule.group_size)}"
            )
    elif key == "for_device":
        yield from (flag, hardware_for(value).name)
    elif key == "tasks":
        names = (
            name for each in ([value] if isinstance(value, str | PathLike) else value) for name in str(each).split(",")
        )
        yield from _with_value(flag, ",".join(Path(name).name for name in names))
    elif key == "ignore":
        yield from (word for pattern in value for word in _with_value(flag, pattern))
    elif key == "advanced_parameters" and isinstance(value, dict) and value.keys() == {"codebook"}:
        yield from ("--codebook", *(f"{float(entry):.17f}".rstrip("0").rstrip(".") for entry in value["codebook"]))
    elif key in _FILES and isinstance(value, str | PathLike):
        path = os.path.expanduser(value)
        yield from _with_value(flag, public_name(Path(path)) if os.path.exists(path) else path)
    elif isinstance(value, str | Real):
        yield from _with_value(flag, str(value))
    else:
        raise _HasNoFlag


def _with_value(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if re.match(r"-(?!\d+$)", value) else [flag, value]
