"""What a checkpoint's safetensors files hold, read from their headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...primitives.errors import WcompressError
from ..checkpoint.forms import safetensors_in

_OF_AN_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(.+)")


@dataclass(frozen=True)
class Stored:
    file: Path
    dtype: str  # as safetensors spells it: F32, BF16, F8_E4M3, I8
    shape: tuple[int, ...]


def stored_tensors(source: str, subfolder: str = "", variant: str | None = None) -> dict[str, Stored]:
    """Nothing is downloaded, and a checkpoint in another format gives none."""
    folder = _local_folder(source, subfolder)
    files = safetensors_in(folder, variant) if folder else []
    return {name: found for file in files for name, found in _tensors_in(file).items()}


def first_rows(name: str, tensor: Stored) -> Any:
    with _opened(tensor.file) as file:
        return file.get_slice(name)[: min(256, tensor.shape[0])]


def odd_experts(tensors: Mapping[str, Stored]) -> tuple[list[str], list[str]]:
    """The matrices that are absent though other experts have them, and those whose shape differs from the others'.

    transformers stacks them as it loads, and can then name only the stack.
    """
    layers: dict[str, dict[tuple[int, str], Stored]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if match := _OF_AN_EXPERT.fullmatch(name):
            layers[match[1]][int(match[2]), match[3]] = tensor
    absent, misshapen = [], []
    for layer, matrices in layers.items():
        for kind in sorted({kind for _, kind in matrices}):
            shapes = Counter(tensor.shape for (_, each), tensor in matrices.items() if each == kind)
            for expert in range(max(expert for expert, _ in matrices) + 1):
                if (expert, kind) not in matrices:
                    absent.append(f"{layer}.{expert}.{kind}")
                elif matrices[expert, kind].shape != shapes.most_common(1)[0][0]:
                    misshapen.append(f"{layer}.{expert}.{kind}")
    return absent, misshapen


def _local_folder(source: str, subfolder: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if Path(source).exists():
        return Path(source, subfolder)
    config = try_to_load_from_cache(source, Path(subfolder, "config.json").as_posix())
    return Path(config).parent if isinstance(config, str) else None


def _tensors_in(path: Path) -> dict[str, Stored]:
    with _opened(path) as file:
        slices = {name: file.get_slice(name) for name in list(file.keys())}
        return {name: Stored(path, each.get_dtype(), tuple(each.get_shape())) for name, each in slices.items()}


def _opened(path: Path) -> Any:
    from safetensors import SafetensorError, safe_open

    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise WcompressError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from None
