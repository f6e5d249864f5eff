"""Checkpoints of random values for any config that is built directly. They need no Torch."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from wcompress.sources.checkpoint.tiles import Tiled
from wcompress.sources.direct.export import model_of
from wcompress.sources.direct.ledger import Ledger


class _Asking(Ledger):
    """Holds whatever is asked for, but draft layers."""

    def __init__(self):
        super().__init__({})
        self.shapes = {}

    def holds(self, prefix):
        return prefix in ("model.layers.", "bert.", "roberta.")

    def take(self, name, shape):
        self.shapes[name] = shape
        return Tiled(shape, np.dtype(np.float32), (), "", "", list)


def shapes_of(config):
    asking = _Asking()
    model_of(config, None).graphs(asking, "float32")
    return asking.shapes


def write_random(config, folder):
    rng, tensors, kind = np.random.default_rng(0), {}, getattr(ml_dtypes, config["dtype"], config["dtype"])
    for name, shape in shapes_of(config).items():
        noise = rng.standard_normal(shape, np.float32)
        tensors[name] = np.asarray(np.exp(noise / 3) if name.endswith(("norm.weight", "scalar")) else noise / 20, kind)
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder
