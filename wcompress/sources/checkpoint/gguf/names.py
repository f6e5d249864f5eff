"""A GGUF file's tensors, under the names and in the form that transformers saves."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..experts import EXPERT_NAMES
from ..tensors import Tensor, spans_of
from ..tiles import Tiled
from .families import Family
from .header import Gguf
from .rotary import ROTARY_TENSORS
from .weights import float_weight, in_halves, unstacked

_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")
OUTER = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
INNER = {
    "attn_norm": "input_layernorm",
    **{f"attn_{letter}": f"self_attn.{letter}_proj" for letter in "qkv"},
    **{f"attn_{letter}_norm": f"self_attn.{letter}_norm" for letter in "qk"},
    "attn_output": "self_attn.o_proj",
    **{f"ffn_{kind}": f"mlp.{kind}_proj" for kind in ("gate", "up", "down")},
}
_HEADS = {"attn_q": "num_attention_heads", "attn_k": "num_key_value_heads"}


def tensors_of(file: Gguf, family: Family, config: Mapping[str, Any]) -> dict[str, Tensor]:
    names = (name for name in file.tensors if name not in ROTARY_TENSORS)  # those are in the config
    return dict(pair for name in names for pair in _renamed(file, name, family, config))


def _renamed(file: Gguf, name: str, family: Family, config: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    tensor, inner, stacks = file.tensors[name], {**INNER, **family.modules}, {}
    if experts := EXPERT_NAMES.get(family.model_type):
        inner["ffn_gate_inp"] = f"{experts.block}.gate"
        stacks = {"ffn_gate_exps": experts.gate, "ffn_up_exps": experts.up, "ffn_down_exps": experts.down}
    layer, module, kind = match.groups() if (match := _NAME.fullmatch(name)) else (None, None, None)
    if experts and layer and module in stacks and len(tensor.shape) == 3:
        for index, matrix in enumerate(unstacked(tensor)):
            place = f"model.layers.{layer}.{experts.block}.experts.{index}.{stacks[module]}.{kind}"
            yield place, float_weight(file, name, matrix)
        return
    if module not in (inner if layer else OUTER):
        raise file.refusal(f"it holds {name}, for which a {family.class_name} model has no place")
    is_paired = family.interleaves_rotary and module in _HEADS
    weight = float_weight(file, name, tensor, in_halves(file, name, config[_HEADS[module]]) if is_paired else None)
    if family.adds_one_to_gains and module.endswith("norm"):
        weight = _less_one(weight)
    yield f"model.layers.{layer}.{inner[module]}.{kind}" if layer else f"{OUTER[module]}.{kind}", weight


def _less_one(gains: Tensor) -> Tensor:
    wide = np.dtype(np.float32)
    return Tiled(gains.shape, wide, spans_of(gains), "less one", "", lambda: [gains.values().astype(wide) - 1])
