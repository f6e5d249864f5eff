"""A decomposed layer of a Torch module."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..algorithms.tucker import Factors
from .network import Layer


class TuckerLayer(nn.Sequential):
    """`down`, `core` and `up` are ordinary layers, so they can be trained and exported. The last holds the bias."""

    def __init__(self, original: Any, layer: Layer, factors: Factors) -> None:
        super().__init__()
        weight, bias = original.weight, original.bias
        for name, values in layer.kernels(factors):
            sizes: list[Any] = [values.shape[1], values.shape[0], *[values.shape[2:]] * bool(layer.window.kernel)]
            steps = ("stride", "padding", "dilation", "padding_mode") if name == "core" and layer.window.kernel else ()
            part = type(original)(*sizes, bias=False, device="meta", **{key: getattr(original, key) for key in steps})
            part.weight = nn.Parameter(torch.tensor(values.astype(np.float32)).to(weight), weight.requires_grad)
            self.add_module(name, part)
        if bias is not None or factors.shift is not None:
            terms = (torch.as_tensor(term).detach().to(weight) for term in (bias, factors.shift) if term is not None)
            trained = (weight if bias is None else bias).requires_grad
            part.bias = nn.Parameter(torch.stack(list(terms)).sum(0), trained)
        self.train(original.training)

    @property
    def weight(self) -> Tensor:
        """Multiplied out, for a parent that reads its layer's weight, as Torch's transformer layers do."""
        weight: Tensor = self.get_parameter("core.weight")
        if hasattr(self, "down"):
            weight = torch.einsum("or...,ri->oi...", weight, self.get_parameter("down.weight").flatten(1))
        if hasattr(self, "up"):
            weight = torch.einsum("or,r...->o...", self.get_parameter("up.weight").flatten(1), weight)
        return weight

    @property
    def bias(self) -> Any:
        return self[-1].bias
