"""One training step's memory and time. activations.py runs each contender through here in a fresh process."""

import json
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from ..activations.api import activation_report, compress_activations
from ..primitives.errors import WcompressError
from ..system.heap import release_free_memory
from ..system.text import read_text

Task: TypeAlias = tuple[Any, Callable[[int], torch.Tensor]]  # a model, and its loss on a batch of a given size

CONFIGS: dict[str, Any] = {
    "smaq": "smaq",
    "error_bounded": "error_bounded",
    **{f"{bits} bits": {"codec": "grouped", "bits": bits} for bits in (8, 4, 2)},
}
TOKENS = 512


def resnet18(folder: Path, batch: int, checkpointing: bool = False) -> Task:
    import torchvision
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageOps
    from safetensors.torch import load_file

    files = sorted(file for file in folder.glob("*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))[:batch]
    if len(files) < batch:
        raise WcompressError(f"{folder} holds {len(files)} images, and a batch takes {batch}.")
    pixels = np.stack([np.asarray(ImageOps.fit(Image.open(file).convert("RGB"), (224, 224))) for file in files])
    images, labels = (torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() - 114.0) / 58.0, torch.arange(batch) % 1000
    net = torchvision.models.resnet18()
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    stem = torch.nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    blocks: list[Any] = [stem, *net.layer1, *net.layer2, *net.layer3, *net.layer4]
    for block in blocks if checkpointing else []:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    model = torch.nn.Sequential(*blocks, net.avgpool, torch.nn.Flatten(), net.fc)
    return model, lambda size: torch.nn.functional.cross_entropy(model(images[:size]), labels[:size])


def distilgpt2(text: Path, batch: int, checkpointing: bool = False) -> Task:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, count = "distilbert/distilgpt2", batch * TOKENS
    ids = AutoTokenizer.from_pretrained(name)(read_text(text, 64_000_000)[: 20 * count], verbose=False)["input_ids"][
        :count
    ]
    if len(ids) < count:
        raise WcompressError(f"{text} holds {len(ids)} tokens, and a batch takes {count}.")
    tokens, model = torch.tensor(ids).view(batch, TOKENS), AutoModelForCausalLM.from_pretrained(name).train()
    if checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model, lambda size: model(tokens[:size], labels=tokens[:size], use_cache=False).loss


TASKS = {"resnet18": resnet18, "distilgpt2": distilgpt2}


def _status_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _measure(task: str, data: str, batch: int, contender: str, steps: int) -> dict[str, float]:
    model, loss = TASKS[task](Path(data), batch, contender == "checkpointing")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    if contender in CONFIGS:
        compress_activations(model, {"default": CONFIGS[contender]})
    # A step with gradients of zero makes the weights and the optimizer's state resident, and nothing else.
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    release_free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resting, seconds = _status_mb("VmRSS"), []
    for _ in range(steps):
        start = time.perf_counter()
        loss(batch).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    result = {"peak_mb": _status_mb("VmHWM") - resting, "seconds": min(seconds)}
    if contender in CONFIGS:
        report = activation_report(model)
        before = sum(layer.compressed_before for layer in report.layers)
        result["compressed_ratio"] = before / sum(layer.compressed_after for layer in report.layers)
        result["saved_ratio"] = report.bytes_before / report.bytes_after
    return result


if __name__ == "__main__":
    print(f"\n{json.dumps(_measure(*json.loads(sys.argv[1])))}")
