"""The layers that Gemma 4's towers share."""

import math

from ..layers import Layers
from ..nodes import Port, Scope


def clipped_linear(layers: Layers, scope: Scope, source: Port, outputs: int, *, clips: bool) -> Port:
    """Its input and output may be held within the ranges that they had in training."""

    def within(values: Port, side: str) -> Port:
        least, most = (float(layers.values(scope, f"{side}_{end}")) for end in ("min", "max"))
        return scope.clamp(values, least, most) if least <= most and math.isfinite(min(-least, most)) else values

    if not clips:
        return layers.linear(scope / "linear", source, outputs)
    return within(layers.linear(scope / "linear", within(source, "input"), outputs), "output")


def as_embeddings(layers: Layers, scope: Scope, features: Port, text_width: int) -> Port:
    return layers.linear(scope / "embedding_projection", scope.over_its_rms(features, layers.epsilon), text_width)
