"""Tiny decoders of each family, with their windows and rotary scalings set low enough to matter."""

import json

import numpy as np
import openvino as ov
import torch
import transformers as hf

from wcompress.sources.checkpoint.open import open_checkpoint
from wcompress.sources.direct.export import build

from ...checkpoints import TEXT

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
TOKENS = np.random.default_rng(0).integers(4, 512, (2, 26))
PROMPT_LENGTH = 22

_WINDOW = {"sliding_window": 8}
_QWEN_WINDOW = {"use_sliding_window": True, "max_window_layers": 1, **_WINDOW}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
_TRAINED = {"original_max_position_embeddings": 16}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **_TRAINED}
_LONG = {"short_factor": [1 + n / 7 for n in range(12)], "long_factor": [2 + n / 3 for n in range(12)]}
_GEMMA = {"query_pre_attn_scalar": 48, **_WINDOW}

FAMILIES = {
    "llama": ("llama", {"tie_word_embeddings": True, "rope_scaling": _LLAMA3}),
    "mistral": ("mistral", _WINDOW),
    "ministral": ("ministral", {"layer_types": ["full_attention", "sliding_attention"], **_WINDOW}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "qwen2": ("qwen2", _QWEN_WINDOW),
    "qwen3": ("qwen3", {"num_key_value_heads": 1, "rope_scaling": {"rope_type": "yarn", "factor": 16.0, **_TRAINED}}),
    "qwen3_moe": ("qwen3_moe", {"norm_topk_prob": True, **_EXPERTS}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "phi3": ("phi3", {"num_key_value_heads": 4, **_WINDOW}),
    "phi4": ("phi3", {"partial_rotary_factor": 0.75, "rope_scaling": {"type": "longrope", **_LONG}, **_TRAINED}),
    "gemma2": ("gemma2", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 1.5, **_GEMMA}),
    "gemma3": (
        "gemma3_text",
        {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}, **_GEMMA},
    ),
    "granite": (
        "granite",
        {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2.0},
    ),
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "beta_fast": 2.0, "beta_slow": 0.25, "attention_factor": 1.3, **_TRAINED}
VARIANTS = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "dtype": "float32"}),
    "half": ("qwen2", {"dtype": "float16", "head_dim": 64, "rope_theta": 500.0}),
    "yarn": ("llama", {"rope_scaling": _YARN}),
    "one head": ("llama", {"num_attention_heads": 1, "num_key_value_heads": 1}),
    "listed windows": ("qwen3", _QWEN_WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}),
    "unused window": ("qwen2", _QWEN_WINDOW | {"use_sliding_window": False}),
    "window without rotary": ("smollm3", {"no_rope_layers": [0, 1], "use_sliding_window": True, **_WINDOW}),
    "dense layer": ("qwen3_moe", {"mlp_only_layers": [0], "dtype": "float32", **_EXPERTS}),
    "sparse step": ("qwen3_moe", {"decoder_sparse_step": 2, "use_sliding_window": True, **_EXPERTS, **_WINDOW}),
    "short rope": ("phi3", FAMILIES["phi4"][1] | {"original_max_position_embeddings": 64}),
}


def write_decoder(name, folder, **changes):
    """The config is written as it was given, as older checkpoints spell it, and not as transformers would save it."""
    kind, fields = (FAMILIES | VARIANTS)[name]
    fields = json.loads(json.dumps({"model_type": kind, "dtype": "bfloat16", **TEXT, **fields, **changes}))
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(fields))
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.from_pretrained(folder))
    for tensor, parameter in model.named_parameters():
        if parameter.ndim == 1:
            noise = torch.randn_like(parameter) / 3
            parameter.data = noise if tensor.endswith("bias") else noise.exp()
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({**fields, "architectures": [type(model).__name__]}))
    return folder


def built(checkpoint, folder):
    folder.mkdir(exist_ok=True)
    return build(open_checkpoint(checkpoint, folder), folder).read()[""]


def padding_mask(padded):
    mask = np.ones_like(TOKENS)
    mask[1, :3] = not padded
    return mask


def logits_in_torch(checkpoint, padded=True):
    way = "eager" if "gemma2" in (checkpoint / "config.json").read_text() else "sdpa"  # only that caps the scores
    model = hf.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32, attn_implementation=way)
    mask = padding_mask(padded)
    inputs = map(torch.from_numpy, (TOKENS, mask, np.maximum(mask.cumsum(1) - 1, 0)))
    with torch.no_grad():
        return model(*inputs).logits.numpy() * mask[..., None]


def logits_step_by_step(compiled, rows=2):
    """A prompt, whose second row is padded, and then one token at a time through the cache."""
    request, mask, steps = compiled.create_infer_request(), padding_mask(True)[:rows], []
    positions = np.maximum(mask.cumsum(1) - 1, 0)
    for start, stop in [(0, PROMPT_LENGTH), *((n, n + 1) for n in range(PROMPT_LENGTH, TOKENS.shape[1]))]:
        inputs = {"input_ids": TOKENS[:rows, start:stop], "attention_mask": mask[:, :stop]}
        inputs |= {"position_ids": positions[:, start:stop], "beam_idx": np.arange(rows, dtype=np.int32)}
        for name, values in inputs.items():
            request.set_tensor(name, ov.Tensor(values.copy()))
        request.infer()
        logits = request.get_tensor("logits").data[:, start - stop :]  # NPUW gives the last token's, or pads them
        steps.append(logits * mask[:, stop - logits.shape[1] : stop, None])
    return np.concatenate(steps, axis=1)
