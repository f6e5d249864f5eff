"""The decoders that are built directly, each as a record of how it differs from Llama."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .attention import Attention
from .delta_net import DeltaNet
from .gemma4 import MlpBesideExperts, PerLayerInputs, SharingAttention
from .latent import LatentAttention
from .mamba import Mamba
from .mixtures import DeepseekMixture, GptOssMixture, Mixture, QwenMixture, granite_feed_forward
from .mlp import lfm2_mlp, mlp
from .parts import PartReader
from .short_conv import ShortConvolution
from .windows import FULL, SLIDING, Window

_COMMON = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768}


@dataclass(frozen=True)
class Family:
    name: str  # with which those of its classes in transformers begin
    # The optional fields that it reads, and what transformers takes where a config leaves a field out.
    defaults: Mapping[str, Any]
    # In each list, a part takes its blocks from those that the parts before it left, and the last must take the rest.
    mixers: Sequence[PartReader] = (Attention,)
    feed_forwards: Sequence[PartReader] = (mlp,)
    endings: Sequence[PartReader] = ()  # such a part gives the whole stream, and not what is added to it
    norms: tuple[str, str] = ("input_layernorm", "post_attention_layernorm")  # before a block's two parts
    output_norms: tuple[str, str] | None = None  # behind them
    last_norm: str = "norm"
    offset_gains: bool = False  # a norm's gain is stored less one
    scaled_embedding: bool = False  # by the root of its width
    embedding_module: bool = False  # it has a class of its own, which scales in the checkpoint's float type
    is_hybrid: bool = False  # some of its mixers may be recurrent
    draft_field: str | None = None  # counts the layers that predict further tokens
    lists_hidden_states: bool = False
    harmless: tuple[str, ...] = ()  # fields of published configs that its code does not read
    neutral: Mapping[str, Any] = field(default_factory=dict)  # those that say what it does anyway, at these values

    @property
    def fields(self) -> dict[str, Any]:
        return _COMMON | dict(self.defaults)


def _sizes(vocabulary: int, width: int, inner: int, layers: int, heads: int, kv_heads: int | None) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    }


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
_AS_GEMMA_4: dict[str, Any] = {
    "norms": ("input_layernorm", "pre_feedforward_layernorm"),
    "output_norms": ("post_attention_layernorm", "post_feedforward_layernorm"),
    "scaled_embedding": True,
}
_AS_GEMMA: dict[str, Any] = {
    **_AS_GEMMA_4,
    "offset_gains": True,
    "harmless": ("hidden_act", "sliding_window_size", "_sliding_window_pattern", "attn_logit_softcapping"),
}
_GRANITE = dict.fromkeys(("embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling"), 1.0)
_QWEN3_5 = {
    "head_dim": 256,
    "attention_bias": False,
    "partial_rotary_factor": 0.25,
    "mrope_section": [11, 11, 10],
    "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
_AS_QWEN3_5: dict[str, Any] = {
    "mixers": [DeltaNet, partial(Attention, head_norm="before transpose", gated=True)],
    "offset_gains": True,
    "is_hybrid": True,
    "draft_field": "mtp_num_hidden_layers",
    "lists_hidden_states": True,
    "harmless": ("mamba_ssm_dtype", "intermediate_size"),
    "neutral": {
        "attn_output_gate": True,
        "output_gate_type": "swish",
        "mlp_only_layers": [],
        "mtp_use_dedicated_embeddings": False,
    },
}
_GEMMA4_ROTARY = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}
_GPT_OSS_ROTARY = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "original_max_position_embeddings": 4096}

FAMILIES = {
    "llama": Family("Llama", _LLAMA),
    "mistral": Family("Mistral", _MISTRAL | {"sliding_window": 4096}, [_LISTED]),
    "ministral": Family("Ministral", _MISTRAL | {"sliding_window": 4096}, [_LISTED]),
    "smollm3": Family(
        "SmolLM3",
        _sizes(128256, 2048, 11008, 36, 16, 4)
        | _BIASES
        | {"rope_theta": 2e6, "tie_word_embeddings": True, "use_sliding_window": False, "no_rope_layer_interval": 4},
        [partial(Attention, window=Window.WITHOUT_ROTARY)],
        harmless=("max_window_layers",),
    ),
    "qwen2": Family("Qwen2", _QWEN, [partial(Attention, window=Window.LATER, qkv_bias=True)]),
    "qwen3": Family(
        "Qwen3",
        _QWEN | {"head_dim": 128, "attention_bias": False},
        [partial(Attention, window=Window.LATER, head_norm="before transpose")],
        lists_hidden_states=True,
    ),
    "qwen3_moe": Family(
        "Qwen3Moe",
        _sizes(151936, 2048, 6144, 24, 32, 4)
        | _QWEN_WINDOW
        | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": False}
        | {"decoder_sparse_step": 1, "attention_bias": False},
        [partial(Attention, window=Window.ALL, head_norm="before transpose")],
        [Mixture, mlp],
        lists_hidden_states=True,
        harmless=("max_window_layers",),
        neutral={"use_qk_norm": True, "qkv_bias": False, "shared_expert_intermediate_size": 0},
    ),
    "mixtral": Family(
        "Mixtral",
        _MISTRAL | {"rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2},
        [partial(Attention, window=Window.ALL)],
        [partial(Mixture, module="block_sparse_moe", matrices=("w1", "w3", "w2"))],
    ),
    "phi3": Family(
        "Phi3",
        _sizes(32064, 3072, 8192, 32, 32, None)
        | {"rms_norm_eps": 1e-5, "partial_rotary_factor": 1.0}
        | {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096},
        [partial(Attention, window=Window.ALL, fused=True, rope_aliases={"su": "longrope", "yarn": "longrope"})],
        [partial(mlp, matrices=("gate_up_proj", "down_proj"))],
    ),
    "gemma2": Family(
        "Gemma2",
        _GEMMA | {"max_position_embeddings": 8192, "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0},
        [partial(Attention, window=Window.BETWEEN)],
        **_AS_GEMMA,
    ),
    "gemma3_text": Family(
        "Gemma3",
        _GEMMA
        | {"vocab_size": 262208, "max_position_embeddings": 131072, "sliding_window_pattern": 6}
        | {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "final_logit_softcapping": None},
        [partial(Attention, window=Window.BETWEEN, head_norm="after transpose")],
        embedding_module=True,
        **_AS_GEMMA,
    ),
    "gemma4_text": Family(
        "Gemma4",
        _sizes(262144, 2304, 9216, 30, 8, 4)
        | {"head_dim": 256, "global_head_dim": 512, "hidden_activation": "gelu_pytorch_tanh"}
        | {"tie_word_embeddings": True, "final_logit_softcapping": None, "max_position_embeddings": 131072}
        | {"sliding_window": 512, "sliding_window_pattern": 6, "num_kv_shared_layers": 0}
        | {"rope_parameters": _GEMMA4_ROTARY, "rope_local_base_freq": 1e4}
        | {"vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256}
        | {"top_k_experts": None, "moe_intermediate_size": None},
        [SharingAttention],
        [MlpBesideExperts],
        [PerLayerInputs],
        embedding_module=True,
        lists_hidden_states=True,
        neutral={"use_bidirectional_attention": "vision"},
        **_AS_GEMMA_4,
    ),
    "granite": Family("Granite", _LLAMA | _GRANITE),
    "granitemoehybrid": Family(
        "GraniteMoeHybrid",
        _sizes(32000, 4096, 11008, 32, 32, None)
        | _GRANITE
        | {"attention_bias": False, "position_embedding_type": None, "max_position_embeddings": 2048}
        | {"num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024}
        | {"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2}
        | {"mamba_conv_bias": True},
        [Mamba, Attention],
        [granite_feed_forward],
        is_hybrid=True,
        harmless=("mamba_chunk_size", "intermediate_size", "num_experts_per_tok", "time_step_min", "time_step_max"),
        neutral={"normalization_function": "rmsnorm"},
    ),
    "qwen3_vl_text": Family(
        "Qwen3VLText",
        _sizes(151936, 4096, 22016, 32, 32, 32)
        | {"head_dim": 128, "attention_bias": False, "rope_theta": 5e5, "max_position_embeddings": 128000}
        | {"mrope_section": [24, 20, 20]},
        [partial(Attention, head_norm="before transpose")],
    ),
    "qwen3_5_text": Family("Qwen3_5", _sizes(248320, 4096, 12288, 32, 16, 4) | _QWEN3_5, **_AS_QWEN3_5),
    "qwen3_5_moe_text": Family(
        "Qwen3_5Moe",
        _sizes(248320, 2048, 512, 40, 16, 2)
        | _QWEN3_5
        | {"num_experts": 256, "num_experts_per_tok": 8}
        | {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512},
        feed_forwards=[QwenMixture],
        **_AS_QWEN3_5,
    ),
    "gpt_oss": Family(
        "GptOss",
        _sizes(201088, 2880, 2880, 36, 64, 8)
        | {"head_dim": 64, "attention_bias": True, "sliding_window": 128, "rms_norm_eps": 1e-5}
        | {"rope_theta": 150000.0, "rope_parameters": _GPT_OSS_ROTARY, "max_position_embeddings": 131072}
        | {"num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_limit": 7.0},
        [partial(Attention, window=Window.BETWEEN, sinks=True)],
        [GptOssMixture],
        harmless=("experts_per_token", "initial_context_length"),
    ),
    "lfm2": Family(
        "Lfm2",
        _sizes(65536, 2560, 12288, 32, 32, 8)
        | {"norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 128000}
        | {"tie_word_embeddings": True, "tie_embedding": None, "conv_L_cache": 3}
        | {"block_multiple_of": 256, "block_ffn_dim_multiplier": 1.0, "block_auto_adjust_ff_dim": True},
        [ShortConvolution, partial(Attention, head_norm="before transpose", modules=("layernorm", "out_proj"))],
        [lfm2_mlp],
        norms=("operator_norm", "ffn_norm"),
        last_norm="embedding_norm",
        is_hybrid=True,
        harmless=(
            *("block_dim", "block_norm_eps", "conv_dim", "conv_dim_out", "num_heads", "theta"),
            *("block_mlp_init_scale", "block_out_init_scale", "block_use_xavier_init", "conv_use_xavier_init"),
        ),
        neutral={"block_use_swiglu": True, "use_pos_enc": True},
    ),
    "deepseek_v3": Family(
        "DeepseekV3",
        _sizes(129280, 7168, 18432, 61, 128, None)
        | {"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
        | {"rope_interleave": True, "mscale_all_dim": None, "max_position_embeddings": 4096}
        | {"n_routed_experts": 256, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "norm_topk_prob": True}
        | {"moe_intermediate_size": 2048, "n_shared_experts": 1, "first_k_dense_replace": 3}
        | {"routed_scaling_factor": 2.5, "num_nextn_predict_layers": 1},
        [LatentAttention],
        [DeepseekMixture, mlp],
        draft_field="num_nextn_predict_layers",
        harmless=("ep_size", "num_mtp_layers"),
        neutral={"moe_layer_freq": 1, "scoring_func": "sigmoid", "topk_method": "noaux_tc"},
    ),
}
