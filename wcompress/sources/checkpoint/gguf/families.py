"""What llama.cpp knows of each architecture without being told by the file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....primitives.errors import WcompressError
from .fields import Fields
from .header import Gguf

_TWO_NORMS = {"ffn_norm": "post_attention_layernorm"}
FOUR_NORMS = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


@dataclass(frozen=True)
class Family:
    model_type: str
    class_name: str
    constants: Mapping[str, Any] = field(default_factory=lambda: {"hidden_act": "silu"})
    # Each of the file's fields with transformers' name for it, and its value if it is absent.
    numbers: Mapping[str, tuple[str, float | None]] = field(default_factory=dict)
    modules: Mapping[str, str] = field(default_factory=lambda: _TWO_NORMS)  # beside those that all families name alike
    biases: Mapping[str, str] = field(default_factory=dict)  # the config's switch that each tensor turns on
    interleaves_rotary: bool = False  # the converter moved the two halves of each head's queries and keys into pairs
    adds_one_to_gains: bool = False
    has_window: bool = False
    usual_window: int = 0  # if the file names none
    full_attention_every: int | None = None  # the other layers have the window
    no_rotary_every: int | None = None
    has_partial_rotary: bool = False
    # No field holds query_pre_attn_scalar. It is a head's size, but the hidden size per head with this many layers.
    layers_of_largest: int | None = None
    expert_fields: tuple[str, str] | None = None  # transformers' names for their count and their width
    strips_after_special_tokens: bool = False


_BIASES = {"blk.0.attn_q.bias": "attention_bias", "blk.0.ffn_up.bias": "mlp_bias"}
_QKV_BIAS = {"blk.0.attn_q.bias": "attention_bias"}
_GELU = {"hidden_activation": "gelu_pytorch_tanh"}

_FAMILIES = {
    "llama": Family("llama", "Llama", biases=_BIASES, interleaves_rotary=True),
    "smollm3": Family("smollm3", "SmolLM3", biases=_BIASES, interleaves_rotary=True, no_rotary_every=4),
    "qwen2": Family("qwen2", "Qwen2"),
    "qwen3": Family("qwen3", "Qwen3", biases=_QKV_BIAS),
    "qwen3moe": Family(
        "qwen3_moe",
        "Qwen3Moe",
        {"hidden_act": "silu", "norm_topk_prob": True},
        biases=_QKV_BIAS,
        expert_fields=("num_experts", "moe_intermediate_size"),
    ),
    "phi3": Family(
        "phi3",
        "Phi3",
        modules={**_TWO_NORMS, "attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"},
        has_window=True,
        has_partial_rotary=True,
        strips_after_special_tokens=True,
    ),
    "gemma2": Family(
        "gemma2",
        "Gemma2",
        _GELU,
        {
            "attn_logit_softcapping": ("attn_logit_softcapping", 50.0),
            "final_logit_softcapping": ("final_logit_softcapping", 30.0),
        },
        FOUR_NORMS,
        adds_one_to_gains=True,
        has_window=True,
        usual_window=4096,
        full_attention_every=2,
        layers_of_largest=46,
    ),
    "gemma3": Family(
        "gemma3_text",
        "Gemma3",
        _GELU,
        {
            "final_logit_softcapping": ("final_logit_softcapping", None),
            "rope.freq_base_swa": ("rope_local_base_freq", 10000.0),
        },
        FOUR_NORMS,
        adds_one_to_gains=True,
        has_window=True,
        full_attention_every=6,
        layers_of_largest=62,
    ),
    "granite": Family(
        "granite",
        "Granite",
        numbers={
            "embedding_scale": ("embedding_multiplier", 1.0),
            "residual_scale": ("residual_multiplier", 1.0),
            "logit_scale": ("logits_scaling", 1.0),
            "attention.scale": ("attention_multiplier", None),
        },
        biases=_BIASES,
        interleaves_rotary=True,
    ),
}
# Such a file holds only the language model, which reads text as Qwen3 does.
_FAMILIES |= {"qwen3vl": _FAMILIES["qwen3"], "qwen3vlmoe": _FAMILIES["qwen3moe"]}
# llama.cpp calls this llama too. Mistral's files cannot be told from Llama's, and need not be.
_MIXTRAL = Family(
    "mixtral", "Mixtral", interleaves_rotary=True, expert_fields=("num_local_experts", "intermediate_size")
)


def fields_of(file: Gguf, others: Collection[str]) -> tuple[str, Fields]:
    """Its architecture, which has a family here or is one of the `others`, and the fields that describe the model."""
    general = Fields(file, "general")
    if (kind := general.get("type", "model")) != "model":
        raise WcompressError(f"{file.path} is of the type {kind}, and holds no language model. Name the model's file.")
    if (name := general.get("architecture", "unnamed")) not in (known := [*_FAMILIES, *others]):
        raise file.refusal(f"its architecture is {name}, and GGUF files are read only for {', '.join(known)}")
    return name, Fields(file, name)


def family_of(name: str, fields: Fields) -> Family:
    return _MIXTRAL if name == "llama" and fields.get("expert_count", 0) else _FAMILIES[name]
