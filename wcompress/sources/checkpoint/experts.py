"""A checkpoint may hold a layer's experts in one stack. Here each gets its own matrices again."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from .tensors import FLOATS, StoredTensor, Tensor
from .tiles import Tiled


class ExpertNames(NamedTuple):
    block: str
    gate: str
    up: str
    down: str


_USUAL = ExpertNames("mlp", "gate_proj", "up_proj", "down_proj")
EXPERT_NAMES = {
    "mixtral": ExpertNames("block_sparse_moe", "w1", "w3", "w2"),
    "granitemoehybrid": _USUAL._replace(block="block_sparse_moe"),
    **dict.fromkeys(("qwen3_moe", "qwen3_5_moe", "qwen3_5_moe_text", "deepseek_v3", "gpt_oss"), _USUAL),
    **dict.fromkeys(("gemma4", "gemma4_text"), _USUAL._replace(block="")),
}
_STACK = re.compile(r"(.+\.experts)\.(gate_up_proj|down_proj)(_blocks|_scales)?")


def unstacked(tensors: Mapping[str, StoredTensor], model_type: object) -> dict[str, StoredTensor]:
    """gpt-oss's float stacks are left for `transposed`."""
    if (names := EXPERT_NAMES.get(str(model_type))) is None:
        return dict(tensors)
    split = _of_gpt_oss if model_type == "gpt_oss" else _split
    return {new: part for name, tensor in tensors.items() for new, part in split(name, tensor, names).items()}


def _split(name: str, tensor: StoredTensor, names: ExpertNames) -> dict[str, StoredTensor]:
    if not (match := _STACK.fullmatch(name)) or match[3]:
        return {name: tensor}
    kinds = (names.down,) if match[2] == "down_proj" else (names.gate, names.up)
    if tensor.dtype not in FLOATS or len(tensor.shape) != 3 or 0 in tensor.shape or tensor.shape[1] % len(kinds):
        return {name: tensor}
    parts = tensor.parts((tensor.shape[1] // len(kinds), tensor.shape[2]))
    return {f"{match[1]}.{i // len(kinds)}.{kinds[i % len(kinds)]}.weight": part for i, part in enumerate(parts)}


def _of_gpt_oss(name: str, tensor: StoredTensor, names: ExpertNames) -> dict[str, StoredTensor]:
    if not (match := _STACK.fullmatch(name)) or not match[3] or len(tensor.shape) < 3 or 0 in tensor.shape:
        return {name: tensor}
    return {
        f"{match[1]}.{i}.{match[2]}.weight{match[3]}": part for i, part in enumerate(tensor.parts(tensor.shape[1:]))
    }


def transposed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """gpt-oss's float stacks are [experts, inputs, outputs]."""
    found = dict(tensors)
    for name, stack in tensors.items():
        match = _STACK.fullmatch(name)
        if match and isinstance(stack, StoredTensor) and len(stack.shape) == 3 and 0 not in stack.shape:
            del found[name]
            parts = enumerate(stack.parts(stack.shape[1:]))
            found |= {f"{match[1]}.{index}.{match[2]}.weight": _transposed(part) for index, part in parts}
    return found


def _transposed(matrix: StoredTensor) -> Tensor:
    return Tiled(matrix.shape[::-1], matrix.dtype, (matrix.span,), "transposed", "", lambda: [matrix.values().T])
