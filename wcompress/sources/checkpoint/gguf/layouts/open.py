"""The config and the tensors of a GGUF file of one of these architectures."""

from collections.abc import Callable

from ...tensors import WITHOUT_DRAFTS, Tensor
from ..config import check_all_read
from ..fields import Fields
from .deepseek import deepseek
from .gemma4 import gemma4
from .gpt_oss import gpt_oss
from .hybrids import granite4, lfm2
from .qwen3_5 import qwen3_5
from .restoring import Config, Restoring

# transformers' type and class, and what completes the config and takes the tensors.
LAYOUTS: dict[str, tuple[str, str, Callable[[Restoring, Config], Config]]] = {
    "qwen35": ("qwen3_5_text", "Qwen3_5", qwen3_5),
    "qwen35moe": ("qwen3_5_moe_text", "Qwen3_5Moe", qwen3_5),
    "gemma4": ("gemma4_text", "Gemma4", gemma4),
    "gpt-oss": ("gpt_oss", "GptOss", gpt_oss),
    "lfm2": ("lfm2", "Lfm2", lfm2),
    "granitehybrid": ("granitemoehybrid", "GraniteMoeHybrid", granite4),
    "deepseek2": ("deepseek_v3", "DeepseekV3", deepseek),
}


def restored(architecture: str, fields: Fields) -> tuple[Config, dict[str, Tensor], list[str]]:
    """And notes for the summary."""
    (model_type, class_name, complete), source = LAYOUTS[architecture], Restoring(fields)
    if "token_embd.weight" not in source.left or not fields.get("attention.causal", True):
        raise source.file.refusal("it holds no token_embd.weight, or its attention is not causal")
    config = {
        "architectures": [f"{class_name}ForCausalLM"],
        "model_type": model_type,
        "transformers_version": "4.57.0",  # with none, transformers warns of a fault that these tokenizers lack
        "vocab_size": source.left["token_embd.weight"].shape[0],
        "hidden_size": source.size("embedding_length"),
        "num_hidden_layers": source.layers,
        "num_attention_heads": fields.of_every_layer("attention.head_count"),
        "max_position_embeddings": source.size("context_length"),
        "rms_norm_eps": fields.positive("attention.layer_norm_rms_epsilon", float),
        "tie_word_embeddings": "output.weight" not in source.left,
    }
    if inner := max(source.sizes("feed_forward_length")):
        config["intermediate_size"] = inner
    config = complete(source, config)
    check_all_read(fields)
    return config, source.tensors, [WITHOUT_DRAFTS] * bool(source.drafts)
