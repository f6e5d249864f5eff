"""Takes a GGUF file's tensors one after another, so that any which nothing has understood remain."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....primitives.layout import Shape
from ...tensors import Tensor, damaged, spans_of
from ...tiles import Tiled
from ..fields import Fields
from ..header import GgufTensor
from ..names import INNER, OUTER
from ..weights import Order, float_weight, unstacked

Config = dict[str, Any]
_NAME = re.compile(r"(?:blk\.(\d+)\.)?(.+?)(\.weight|\.bias|)")
EXPERTS = {"ffn_gate_exps": "gate_proj", "ffn_up_exps": "up_proj", "ffn_down_exps": "down_proj"}


class Restoring:
    """Within a block, names on both sides leave out the block's own."""

    def __init__(self, fields: Fields) -> None:
        self.fields, self.file = fields, fields.file
        self.tensors: dict[str, Tensor] = {}
        self.left = dict(fields.file.tensors)
        self.drafts = fields.get("nextn_predict_layers", 0)
        self.layers = fields.positive("block_count", int) - self.drafts
        if not 0 < self.layers <= len(self.left):
            raise damaged(self.file.path, f"it claims {self.layers} layers, and has {len(self.left)} tensors")

    def having(self, name: str) -> list[int]:
        """The blocks."""
        return [block for block in range(self.layers) if f"blk.{block}.{name}" in self.file.tensors]

    def size(self, key: str) -> int:
        return self.fields.positive(key, int)

    def sizes(self, key: str) -> list[int]:
        """For each block."""
        is_listed = isinstance(self.fields.raw(key), list)
        return self.fields.items(key, int)[: self.layers] if is_listed else [self.fields.get(key, 0)] * self.layers

    def stored(self, block: int | None, name: str) -> GgufTensor:
        name = name if block is None else f"blk.{block}.{name}"
        if name not in self.file.tensors or not self.file.tensors[name].shape:
            raise self.file.refusal(f"it holds no {name}")
        self.left.pop(name, None)
        return self.file.tensors[name]

    def weight(self, block: int | None, name: str, order: Order | None = None) -> Tensor:
        return float_weight(self.file, name, self.stored(block, name), order)

    def put(self, block: int, name: str, tensor: Tensor) -> None:
        self.tensors[f"model.layers.{block}.{name}"] = tensor

    def experts(self, block: int, name: str) -> list[GgufTensor]:
        if len((stack := self.stored(block, name)).shape) != 3:
            raise self.file.refusal(f"its {name} is no stack of matrices")
        return unstacked(stack)

    def put_experts(self, block: int, module: str, matrices: Mapping[str, str] = EXPERTS) -> None:
        """The converter may have joined each expert's gate and up."""
        for stack, matrix in matrices.items():
            is_joined = stack != "ffn_down_exps" and block in self.having("ffn_gate_up_exps.weight")
            name = "ffn_gate_up_exps.weight" if is_joined else f"{stack}.weight"
            for index, expert in enumerate(self.experts(block, name)):
                half = np.arange(expert.shape[0] // 2) + expert.shape[0] // 2 * (stack == "ffn_up_exps")
                weight = float_weight(self.file, name, expert, half if is_joined else None)
                self.put(block, f"{module}.{index}.{matrix}.weight", weight)

    def joined(self, name: str, upper: GgufTensor, lower: GgufTensor, *, in_turns: bool = False) -> Tensor:
        """The rows of both. It keeps their codes if they are of one type."""
        if upper.shape != lower.shape:
            raise self.file.refusal(f"its {name} and the matrix that goes with it differ in their shapes")
        order = np.arange(2 * upper.shape[0]).reshape(2, -1).ravel("F" if in_turns else "C")
        if upper.type == lower.type:
            return float_weight(self.file, name, upper, order, lower)
        both = (float_weight(self.file, name, each) for each in (upper, lower))
        return self.changed((len(order), *upper.shape[1:]), "joined", lambda *two: np.concatenate(two)[order], *both)

    def changed(self, shape: Shape, recipe: str, change: Callable[..., NDArray[Any]], *sources: Tensor) -> Tensor:
        """`change` is given the sources' values, and keeps their number."""
        if math.prod(shape) != sum(math.prod(source.shape) for source in sources):
            raise self.file.refusal(f"a tensor of shape {list(sources[0].shape)} does not fit the sizes that it states")

        def tiles() -> Iterator[NDArray[Any]]:
            yield change(*(source.values().astype(np.float32) for source in sources)).reshape(shape)

        rounded_as = next(filter(None, (getattr(source, "rounded_as", "") for source in sources)), "")
        spans = tuple(span for source in sources for span in spans_of(source))
        return Tiled(shape, np.dtype(np.float16 if rounded_as else np.float32), spans, recipe, rounded_as, tiles)

    def reshaped(self, source: Tensor, *shape: int) -> Tensor:
        """One size may be -1."""
        rest = math.prod(source.shape) // abs(math.prod(shape))
        return self.changed(tuple(rest if size < 0 else size for size in shape), "reshaped", np.asarray, source)

    def rename_the_rest(self, modules: Mapping[str, str], outer: Mapping[str, str] | None = None) -> None:
        """`modules` may name a whole tensor too."""
        inner, outer = {**INNER, "ffn_norm": "post_attention_layernorm", **modules}, {**OUTER, **(outer or {})}
        for name, tensor in self.left.items():
            block, module, kind = match.groups() if (match := _NAME.fullmatch(name)) else (None, name, "")
            table, start = (inner, f"model.layers.{block}.") if block else (outer, "")
            if block and self.layers <= int(block) < self.layers + self.drafts:
                continue
            if module + kind not in table and module not in table:
                raise self.file.refusal(f"it holds {name}, for which its architecture has no place")
            self.tensors[start + (table.get(module + kind) or table[module] + kind)] = float_weight(
                self.file, name, tensor
            )
