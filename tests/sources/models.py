"""Small checkpoints and adapters for the tests of where a model comes from."""

import json

import numpy as np
import torch
import transformers as hf
from safetensors.torch import save_file

from wcompress.ir.files import read_model
from wcompress.runtime.feeds import token_feeds

from ..checkpoints import TEXT
from ..graphs import relative_error, run

IDS = np.arange(10, 30)[None]
ADAPTED = "model.layers.0.self_attn.v_proj"


def llama(folder, seed=0, dtype=torch.float32, layers=1, **saving):
    """It has no tokenizer. Gives the model."""
    torch.manual_seed(seed)
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT | {"num_hidden_layers": layers})).to(dtype).eval()
    model.save_pretrained(folder, **saving)
    return model


def lora(folder, base, model):
    """Writes an adapter as PEFT does, and merges it into `model`."""
    weight = model.get_submodule(ADAPTED).weight
    down, up = torch.randn(4, weight.shape[1]) / 4, torch.randn(weight.shape[0], 4) / 4
    weight.data += 2 * up @ down
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["v_proj"], "task_type": "CAUSAL_LM"}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(config | {"base_model_name_or_path": str(base)}))
    matrices = {f"base_model.model.{ADAPTED}.lora_{half}.weight": m for half, m in zip("AB", (down, up), strict=True)}
    save_file(matrices, folder / "adapter_model.safetensors")
    return folder


def error_of(output, model):
    graph = read_model(output / "openvino_model.xml")
    expected = model.float()(torch.tensor(IDS)).logits.detach().numpy()
    return relative_error(run(graph, token_feeds(graph, IDS))[0], expected)
