"""Replaces the tensors of each quantized layer by its float weight, and leaves none over."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from ....primitives.errors import WcompressError
from ....system.text import read_config
from ..grid import Dequantized
from ..tensors import FLOATS, Checkpoint, NotUnderstood, StoredTensor, Tensor, rounding_notes
from .auto_round import auto_round
from .awq import Awq
from .bitsandbytes import BitsAndBytes
from .compressed_tensors import CompressedTensors
from .fp8 import Fp8
from .gptq import Gptq
from .known import check_fields
from .layer import Layer
from .mxfp4 import Mxfp4


class _Method(Protocol):
    @property
    def marks(self) -> tuple[str, ...]:
        """A layer may be quantized if it has a tensor of one of these names."""

    def weight(self, layer: Layer) -> Dequantized | None: ...


_METHODS: dict[str, Callable[[Mapping[str, Any]], _Method]] = {
    "gptq": Gptq,
    "awq": Awq,
    "auto-round": auto_round,
    "intel/auto-round": auto_round,
    "compressed-tensors": CompressedTensors,
    "fp8": Fp8,
    "fbgemm_fp8": Fp8,
    "bitsandbytes": BitsAndBytes,
    "mxfp4": Mxfp4,
}
_FOR_ACTIVATIONS = re.compile(r".*\.(input|output|activation|q|k|v|kv)_(scale|scale_ub|global_scale|zero_point)")
_OF_A_DECODER = re.compile(r"(model\.)?(language_model\.)?layers\.|lm_head")
_FOR_WEIGHTS = re.compile(r".*\.(weight[_.].+|qweight|qzeros|scales|g_idx|SCB|.+_scale_inv)")


def dequantized(folder: Path, config: Mapping[str, Any], stored: Mapping[str, StoredTensor]) -> Checkpoint:
    """A float checkpoint passes through."""
    settings, left = _settings(folder, config, stored), dict(stored)
    config = {key: value for key, value in config.items() if key not in ("quantization_config", "compression_config")}
    if not settings:
        _check_floats(left, "no quantization_config explains")
        return Checkpoint(config, left, folder)
    method, weights = _method(settings), {}
    for name in stored:
        for mark in method.marks:
            if name in left and name.endswith(f".{mark}"):
                layer = Layer(name.removesuffix(f".{mark}"), left)
                if (weight := method.weight(layer)) is not None:
                    if layer.peek("weight"):
                        raise layer.error(f"it holds both {name} and {layer.name}.weight")
                    weights[f"{layer.name}.weight"] = weight
    dropped = [left.pop(name) for name in list(left) if _FOR_ACTIVATIONS.fullmatch(name)]
    _check_floats(left, "its quantization_config does not explain")
    notes = rounding_notes(weights)
    if dropped or _rounds_activations(settings):
        notes += ("The checkpoint's rounding of activations or of the key-value cache is not carried over.",)
    return Checkpoint(config, {**_without_idle_biases(left, weights, config), **weights}, folder, notes)


def _settings(folder: Path, config: Mapping[str, Any], stored: Mapping[str, StoredTensor]) -> Mapping[str, Any]:
    settings = config.get("quantization_config") or config.get("compression_config") or {}
    if not isinstance(settings, Mapping):
        raise WcompressError(f"The quantization_config of {folder / 'config.json'} must be a JSON object.")
    # These files predate the config's field, and can outlive the codes that they describe.
    if any(name.endswith(".qweight") for name in stored):
        for method, file in (("gptq", "quantize_config.json"), ("awq", "quant_config.json")):
            if settings.get("quant_method", method) == method and (beside := read_config(folder / file)):
                return {"quant_method": method, **beside, **settings}
    return settings


def _method(settings: Mapping[str, Any]) -> _Method:
    is_early_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    name = str(settings.get("quant_method", "bitsandbytes" if is_early_bitsandbytes else "an unnamed method")).lower()
    if name not in _METHODS:
        raise NotUnderstood(f"it is quantized by {name}")
    method = _METHODS[name](settings)
    check_fields(name, settings)
    return method


def _rounds_activations(settings: Mapping[str, Any]) -> bool:
    groups = settings.get("config_groups")
    holders = [settings, *(groups.values() if isinstance(groups, dict) else ())]
    fields = ("activation_scheme", "activation_scale_ub", "kv_cache_scheme", "input_activations", "output_activations")
    return settings.get("act_bits", 16) < 16 or any(
        holder.get(field) for holder in holders if isinstance(holder, Mapping) for field in fields
    )


def _check_floats(tensors: Mapping[str, StoredTensor], why: str) -> None:
    for name in tensors:
        if _FOR_WEIGHTS.fullmatch(name):
            raise NotUnderstood(f"it holds {name}, which {why}")
    for name, tensor in tensors.items():
        if name.endswith(".weight") and tensor.dtype not in FLOATS:
            raise NotUnderstood(f"{name} is of the type {tensor.dtype}, which {why}")


def _without_idle_biases(
    tensors: Mapping[str, StoredTensor], weights: Mapping[str, Tensor], config: Mapping[str, Any]
) -> dict[str, StoredTensor]:
    """AutoGPTQ used to give every layer a bias, which is zero where the model has none."""

    config = config.get("text_config") or config

    def is_expected(layer: str) -> bool:
        if not _OF_A_DECODER.match(layer):  # encoders and towers have biases
            return True
        if ".self_attn." not in layer:
            return bool(config.get("mlp_bias")) and ".mlp." in layer
        if config.get("model_type") == "qwen2":
            return not layer.endswith("o_proj")
        return bool(config.get("attention_bias"))

    layers = (name.removesuffix(".weight") for name in weights)
    idle = {f"{layer}.bias" for layer in layers if not is_expected(layer)}
    return {name: tensor for name, tensor in tensors.items() if name not in idle or tensor.values().any()}
