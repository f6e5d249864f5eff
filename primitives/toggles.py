"""The environment toggles. No other file reads the environment."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import one_of

_SWITCH = {"0": False, "1": True, "false": False, "true": True}
_VALUES: dict[str, Mapping[str, Any]] = {
    "dynamic_compression": _SWITCH,
    "recompile": _SWITCH,
    "input_dtype": {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"},
    "int8_output": _SWITCH,
    "share_outputs": _SWITCH,
}
_BEYOND = {  # by oneDNN's name for a limit
    **dict.fromkeys(["SSE41", "AVX", "AVX2"], ("avx_vnni", "avx512", "avx512_vnni", "amx")),
    **dict.fromkeys(["AVX2_VNNI", "AVX2_VNNI_2"], ("avx512", "avx512_vnni", "amx")),
    "AVX512_CORE": ("avx_vnni", "avx512_vnni", "amx"),
    **dict.fromkeys(["AVX512_CORE_VNNI", "AVX512_CORE_BF16", "AVX512_CORE_FP16", "AVX10_1_512"], ("amx",)),
}


@dataclass(frozen=True)
class Toggles:
    dynamic_compression: bool = False
    recompile: bool = False
    input_dtype: str | None = None
    int8_output: bool = True
    share_outputs: bool = False
    any_named: bool = False

    @classmethod
    def read(cls, arguments: Mapping[str, object]) -> "Toggles":
        """Each toggle from its keyword argument, or else from its variable as it is now."""
        chosen = {}
        for name, values in _VALUES.items():
            if arguments.get(name) is not None:
                chosen[name] = values[one_of(arguments[name], values, name)]
            elif text := os.environ.get(name.upper()):
                chosen[name] = values[one_of(text, values, f"The environment variable {name.upper()}")]
        return cls(**chosen, any_named=bool(chosen))


def allows_instructions(name: str) -> bool:
    """ONEDNN_MAX_CPU_ISA holds OpenVINO's kernels to older instructions, and so it holds ours."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    return name not in _BEYOND.get(limit, ())


def cache_folder() -> Path:
    """Where measurements are kept from one run to the next."""
    if own := os.environ.get("WCOMPRESS_CACHE"):
        return Path(own).expanduser()
    shared = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(shared or "~/.cache").expanduser() / "wcompress"
