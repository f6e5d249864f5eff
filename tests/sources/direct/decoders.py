"""Tiny decoders of each family, and their logits."""

import json
import re

import numpy as np
import openvino as ov
import torch
import transformers as hf

from wcompress.sources.checkpoint.open import open_checkpoint
from wcompress.sources.direct.export import build

from .configs import FAMILIES, NEWER, NEWER_VARIANTS, TEXT, VARIANTS

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
TOKENS = np.random.default_rng(0).integers(4, 512, (2, 26))
PROMPT_LENGTH = 22


def write_decoder(name, folder, noise=1 / 3, **changes):
    """The config is written as it was given, as older checkpoints spell it, and not as transformers would save it."""
    kind, fields = (FAMILIES | VARIANTS | NEWER | NEWER_VARIANTS)[name]
    fields = json.loads(json.dumps({"model_type": kind, "dtype": "bfloat16", **TEXT, **fields, **changes}))
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(fields))
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.from_pretrained(folder))
    for tensor, parameter in model.named_parameters():
        if parameter.ndim == 1 or tensor.endswith("_bias"):
            values = torch.randn_like(parameter) / (1 / noise)
            parameter.data = values if tensor.endswith("bias") else values.exp()
    for tensor, buffer in model.named_buffers():
        if tensor.endswith(("e_score_correction_bias", "layer_scalar")):
            buffer.data = (buffer + torch.randn_like(buffer) / 10).to(buffer.dtype)
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({**fields, "architectures": [type(model).__name__]}))
    return folder


def built(checkpoint, folder):
    folder.mkdir(exist_ok=True)
    return build(open_checkpoint(checkpoint, folder), folder)[0].read()[""]


def padding_mask(padded):
    mask = np.ones_like(TOKENS)
    mask[1, :3] = not padded
    return mask


def logits_in_torch(checkpoint, padded=True):
    way = "eager" if re.search("gemma2|gpt_oss", (checkpoint / "config.json").read_text()) else "sdpa"  # caps, sinks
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
        for name in (port.any_name for port in compiled.inputs):
            request.set_tensor(name, ov.Tensor(inputs[name].copy()))
        request.infer()
        logits = request.get_tensor("logits").data[:, start - stop :]  # NPUW gives the last token's, or pads them
        steps.append(logits * mask[:, stop - logits.shape[1] : stop, None])
    return np.concatenate(steps, axis=1)
