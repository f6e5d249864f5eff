"""Random decoders that are deep enough for NPUW to find their repeated block. They need no Torch."""

from ..sources.direct.configs import FAMILIES, TEXT
from ..sources.direct.random_weights import write_random

DEPTH = 12
WITH_EXPERTS = ("mixtral", "qwen3_moe")
LEFT_COMPRESSED = {"NPUW_DCOFF_TYPE": "", "NPUW_DCOFF_SCALE": "NO"}


def write_deep(family, folder):
    kind, fields = FAMILIES[family]
    config = {"model_type": kind, "dtype": "float16", **TEXT, **fields, "num_hidden_layers": DEPTH}
    if "layer_types" in config:
        config["layer_types"] = config["layer_types"] * (DEPTH // 2)
    if "no_rope_layer_interval" in config:  # as published; with 2 and a rotation, the NPU's compiler fails on the mask
        config["no_rope_layer_interval"] = 4
    return write_random(config, folder)
