"""One name for each tensor, where versions of transformers save it under several."""

import re
from collections.abc import Mapping
from typing import TypeVar

from ...primitives.errors import WcompressError

T = TypeVar("T")
_RENAMED = {
    "bert": {r"LayerNorm\.gamma$": "LayerNorm.weight", r"LayerNorm\.beta$": "LayerNorm.bias"},
    "mixtral": {r"\.mlp\.": ".block_sparse_moe."},
    "gemma3": {
        r"^language_model\.lm_head\.": "lm_head.",
        r"^language_model\.model\.": "model.language_model.",
        r"^(model\.)?vision_tower\.(vision_model\.)?": "model.vision_tower.",
        r"^multi_modal_projector\.": "model.multi_modal_projector.",
    },
    "granitemoehybrid": {
        r"(?<=block_sparse_moe\.)input_linear\.weight$": "experts.gate_up_proj",
        r"(?<=block_sparse_moe\.)output_linear\.weight$": "experts.down_proj",
        r"\.router\.layer\.": ".router.",
    },
}


def renamed(tensors: Mapping[str, T], model_type: object) -> dict[str, T]:
    found: dict[str, T] = {}
    for stored, tensor in tensors.items():
        name = stored
        for old, new in _RENAMED.get(str(model_type), {}).items():
            name = re.sub(old, new, name)
        if name in found:
            raise WcompressError(f"{stored} is held under two names. Check that the files are of one checkpoint.")
        found[name] = tensor
    return found
