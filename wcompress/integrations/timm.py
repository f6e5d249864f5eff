"""Exports timm's image classifiers, which optimum's exporter does not take. It runs in the exporting process."""

import json
from pathlib import Path

from ..files.text import read_config
from ..primitives.errors import WcompressError, import_extra

_RESAMPLING = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}  # as Pillow numbers them


def is_timm(source: str) -> bool:
    folder = Path(source)
    return "pretrained_cfg" in read_config(folder / "config.json") if folder.is_dir() else source.startswith("timm/")


def export_timm(source: str, output: Path, task: str) -> None:
    import openvino as ov
    import torch

    if task not in ("auto", "image-classification"):
        raise WcompressError(f"a timm model is exported for image-classification, not {task}.")
    timm = import_extra("timm", "hf", "A timm model")
    module = timm.create_model(f"{'local-dir' if Path(source).is_dir() else 'hf-hub'}:{source}", pretrained=True).eval()
    settings = module.pretrained_cfg
    shape = list(settings["input_size"])
    model = ov.convert_model(module, example_input=torch.zeros(2, *shape), input=[[-1, *shape]])
    model.input().get_tensor().set_names({"pixel_values"})
    model.output().get_tensor().set_names({"logits"})
    ov.save_model(model, output / "openvino_model.xml", compress_to_fp16=False)
    # CLIP's processor does what timm's does: it resizes the shorter side, and crops the middle.
    processor = {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"shortest_edge": int(max(shape[1:]) / settings["crop_pct"])},
        "crop_size": {"height": shape[1], "width": shape[2]},
        "resample": _RESAMPLING[settings["interpolation"]],
        "image_mean": settings["mean"],
        "image_std": settings["std"],
    }
    config = {"architecture": settings["architecture"], "num_classes": module.num_classes}
    for name, content in (("preprocessor_config.json", processor), ("config.json", config)):
        (output / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
