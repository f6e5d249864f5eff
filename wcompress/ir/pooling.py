"""How an embedder makes one vector of its tokens' states, as its sentence-transformers files say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..primitives.errors import WcompressError
from ..system.text import read_config
from .kinds import architecture_in
from .loader_files import WEIGHTLESS_MODULES, modules_in

Floats = NDArray[np.float32]

# The older configs have a switch for each mode, and join the vectors in this order.
_SWITCHES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_WEIGHTS_OF_TOKENS: dict[str, Callable[[Floats], Any]] = {  # from the mask, which may be padded at either end
    "cls": lambda mask: mask * (mask.cumsum(1) == 1),
    "mean": lambda mask: mask / mask.sum(1, keepdims=True),
    "mean_sqrt_len_tokens": lambda mask: mask / np.sqrt(mask.sum(1, keepdims=True)),
    "weightedmean": lambda mask: (places := mask * np.arange(1, mask.shape[1] + 1)) / places.sum(1, keepdims=True),
    "lasttoken": lambda mask: mask * (mask.cumsum(1) == mask.sum(1, keepdims=True)),
}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...] = ("mean",)  # as sentence-transformers spells them
    normalize: bool = False
    is_stated: bool = False  # by the folder; if not, these are what sentence-transformers would choose
    max_tokens: int | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)  # what goes before a text, as for a "query"
    left_out: tuple[str, ...] = ()  # the folders of modules with weights, such as 2_Dense, which are in no graph

    @property
    def passage_prompt(self) -> str:
        return self.prompts.get("document") or self.prompts.get("passage", "")

    def __call__(self, states: NDArray[Any], mask: NDArray[Any]) -> Floats:
        """[texts, tokens, width] and [texts, tokens] become [texts, width], or wider with several modes."""
        states, mask = np.asarray(states, np.float32), np.asarray(mask, np.float32)
        vectors = np.concatenate([_pooled(mode, states, mask) for mode in self.modes], axis=1, dtype=np.float32)
        if self.normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors


def pooling_in(folder: Path | None) -> Pooling:
    modules = modules_in(folder) if folder else {}
    stated = next((name for name, kind in modules.items() if kind == "Pooling"), None)
    if folder is None or stated is None:
        return Pooling(("lasttoken",) if architecture_in(folder).endswith("ForCausalLM") else ("mean",))
    length = read_config(folder / "sentence_bert_config.json").get("max_seq_length")
    prompts = read_config(folder / "config_sentence_transformers.json").get("prompts")
    return Pooling(
        _modes(folder / stated / "config.json"),
        normalize="Normalize" in modules.values(),
        is_stated=True,
        max_tokens=length if isinstance(length, int) else None,
        prompts={name: str(text) for name, text in prompts.items() if text} if isinstance(prompts, dict) else {},
        left_out=tuple(name for name, kind in modules.items() if kind not in WEIGHTLESS_MODULES),
    )


def _modes(file: Path) -> tuple[str, ...]:
    config = read_config(file)
    named = config.get("pooling_mode") or [mode for mode, switch in _SWITCHES.items() if config.get(switch)]
    modes = tuple(map(str, named if isinstance(named, list) else [named]))
    if not modes or not set(modes) <= _SWITCHES.keys():
        state = f"names none of the poolings {', '.join(_SWITCHES)}" if file.is_file() else "is missing"
        raise WcompressError(f"{file} {state}, so the model's pooling is not known. Copy it from the original.")
    return modes


def _pooled(mode: str, states: Floats, mask: Floats) -> Any:
    if mode == "max":
        return np.where(mask[..., None] > 0, states, -np.inf).max(1)
    return np.einsum("bt,btw->bw", _WEIGHTS_OF_TOKENS[mode](mask), states)
