"""The decoders that are built directly, each as a record of how it differs from Llama."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .attention import Attention
from .experts import Experts
from .mlp import Mlp
from .parts import PartReader
from .windows import Window


@dataclass(frozen=True)
class Family:
    architecture: str
    # The optional fields that it reads, and what transformers takes where a config leaves a field out.
    defaults: Mapping[str, Any]
    # In each list, a part takes its blocks from those that the parts before it left, and the last must take the rest.
    mixers: Sequence[PartReader] = (Attention,)
    feed_forwards: Sequence[PartReader] = (Mlp,)
    offset_gains: bool = False  # a norm's gain is stored less one
    output_norms: bool = False  # a block's two parts are normalized on the way out too
    scaled_embedding: bool = False  # by the root of its width
    embedding_module: bool = False  # it has a class of its own, which scales in the checkpoint's float type
    lists_hidden_states: bool = False  # in rt_info, where DFlash drafts look for them
    harmless: tuple[str, ...] = ()  # fields of published configs that its code does not read
    neutral: Mapping[str, Any] = field(default_factory=dict)  # those that say what it does anyway, at these values


def _sizes(vocabulary: int, width: int, inner: int, layers: int, heads: int, kv_heads: int | None) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    }


COMMON = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768}
_BIASES = {"attention_bias": False, "mlp_bias": False}
_LLAMA = _sizes(32000, 4096, 11008, 32, 32, None) | _BIASES | {"max_position_embeddings": 2048}
_MISTRAL = _sizes(32000, 4096, 14336, 32, 32, 8) | {"max_position_embeddings": 131072}
_QWEN_WINDOW = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
_QWEN = _sizes(151936, 4096, 22016, 32, 32, 32) | _QWEN_WINDOW
_GEMMA = _sizes(256000, 2304, 9216, 26, 8, 4) | {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
    "attention_bias": False,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_LISTED = partial(Attention, window=Window.LISTED)
_AS_GEMMA: dict[str, Any] = {
    "offset_gains": True,
    "output_norms": True,
    "scaled_embedding": True,
    "harmless": ("hidden_act", "sliding_window_size", "_sliding_window_pattern", "attn_logit_softcapping"),
}

FAMILIES = {
    "llama": Family("LlamaForCausalLM", _LLAMA),
    "mistral": Family("MistralForCausalLM", _MISTRAL | {"sliding_window": 4096}, [_LISTED]),
    "ministral": Family("MinistralForCausalLM", _MISTRAL | {"sliding_window": 4096}, [_LISTED]),
    "smollm3": Family(
        "SmolLM3ForCausalLM",
        _sizes(128256, 2048, 11008, 36, 16, 4)
        | _BIASES
        | {"rope_theta": 2e6, "tie_word_embeddings": True, "use_sliding_window": False, "no_rope_layer_interval": 4},
        [partial(Attention, window=Window.WITHOUT_ROTARY)],
        harmless=("max_window_layers",),
    ),
    "qwen2": Family("Qwen2ForCausalLM", _QWEN, [partial(Attention, window=Window.LATER, qkv_bias=True)]),
    "qwen3": Family(
        "Qwen3ForCausalLM",
        _QWEN | {"head_dim": 128, "attention_bias": False},
        [partial(Attention, window=Window.LATER, head_norm="before transpose")],
        lists_hidden_states=True,
    ),
    "qwen3_moe": Family(
        "Qwen3MoeForCausalLM",
        _sizes(151936, 2048, 6144, 24, 32, 4)
        | _QWEN_WINDOW
        | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": False}
        | {"decoder_sparse_step": 1, "attention_bias": False},
        [partial(Attention, window=Window.ALL, head_norm="before transpose")],
        [partial(Experts, module="mlp", matrices=("gate_proj", "up_proj", "down_proj")), Mlp],
        lists_hidden_states=True,
        harmless=("max_window_layers",),
        neutral={"use_qk_norm": True, "qkv_bias": False, "shared_expert_intermediate_size": 0},
    ),
    "mixtral": Family(
        "MixtralForCausalLM",
        _MISTRAL | {"rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2},
        [partial(Attention, window=Window.ALL)],
        [partial(Experts, module="block_sparse_moe", matrices=("w1", "w3", "w2"))],
    ),
    "phi3": Family(
        "Phi3ForCausalLM",
        _sizes(32064, 3072, 8192, 32, 32, None)
        | {"rms_norm_eps": 1e-5, "partial_rotary_factor": 1.0}
        | {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096},
        [partial(Attention, window=Window.ALL, fused=True, rope_aliases={"su": "longrope", "yarn": "longrope"})],
        [partial(Mlp, fused=True)],
    ),
    "gemma2": Family(
        "Gemma2ForCausalLM",
        _GEMMA | {"max_position_embeddings": 8192, "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0},
        [partial(Attention, window=Window.BETWEEN)],
        **_AS_GEMMA,
    ),
    "gemma3_text": Family(
        "Gemma3ForCausalLM",
        _GEMMA
        | {"vocab_size": 262208, "max_position_embeddings": 131072, "sliding_window_pattern": 6}
        | {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "final_logit_softcapping": None},
        [partial(Attention, window=Window.BETWEEN, head_norm="after transpose")],
        embedding_module=True,
        **_AS_GEMMA,
    ),
    "granite": Family(
        "GraniteForCausalLM",
        _LLAMA
        | dict.fromkeys(("embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling"), 1.0),
    ),
}
