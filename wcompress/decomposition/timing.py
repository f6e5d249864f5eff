"""Times layers and their factors on the target device, with the runtime's default settings."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import openvino as ov

from ..algorithms.tucker import Factors, Ranks
from ..primitives.backends.cache import GRAPHS
from ..primitives.backends.native import instruction_sets
from ..primitives.backends.openvino.devices import core
from ..primitives.layout import Shape
from ..primitives.parallel import usable_cores
from ..runtime.latency import LatencyTable, setup_of
from ..runtime.runner import runtime_errors
from ..system.terminal import progress
from .network import Layer
from .nodes import layer_model

WHOLE = Ranks(None, None)

_LAYER_ROUNDS, _LAYER_SECONDS = 7, 0.02
_MOST_RIVALS = 12
_MOST_VALUES = 1 << 26  # in the weights that are compiled at one time


def vector_width(device: str) -> int:
    """In float32 channels. Where it is not known, 16, which suits narrower vectors too."""
    return 8 if device == "CPU" and instruction_sets()[:1] in (("avx2",), ("neon",)) else 16


def layer_times(
    menus: Mapping[Layer, Sequence[Ranks]], shapes: Mapping[Layer, Shape], device: str
) -> dict[Layer, dict[Ranks, float]]:
    """Milliseconds of each layer as it is and at each of its ranks, from the table or else measured."""
    table, found = LatencyTable(setup_of(device)), {}
    try:
        with progress("Timing layers", len(menus)) as advance:
            for layer, menu in menus.items():
                found[layer] = _times(table, layer, shapes[layer], [WHOLE, *menu], device)
                advance(1)
    finally:
        table.save()
    return found


def _times(table: LatencyTable, layer: Layer, shape: Shape, menu: Sequence[Ranks], device: str) -> dict[Ranks, float]:
    together = min(_MOST_RIVALS, max(1, _MOST_VALUES // layer.weight.count))

    def rival(ranks: Ranks) -> Callable[[], object]:
        def build() -> ov.CompiledModel:
            return core().compile_model(layer_model(layer, Factors.blank(layer.shape, ranks), shape), device)

        key = ("layer", device, usable_cores(), _layer_key(layer, shape), ranks)
        too_large = layer.weight.count * GRAPHS.info().capacity > _MOST_VALUES  # to stay in the cache afterwards
        request = GRAPHS.get(key, build, bypass=too_large).create_infer_request()
        request.input_tensors[0].data[...] = np.random.default_rng(0).random(shape, np.float32)
        return partial(request.infer, None, share_outputs=True)

    rivals = {_ranks_key(ranks): partial(rival, ranks) for ranks in menu}
    with runtime_errors(f"time {layer.weight.name} on {device}"):
        times = table.times(_layer_key(layer, shape), rivals, together, _LAYER_ROUNDS, _LAYER_SECONDS)
    return dict(zip(dict.fromkeys(menu), times, strict=True))


def _layer_key(layer: Layer, shape: Shape) -> str:
    def sizes(values: Sequence[int]) -> str:
        return "x".join(map(str, values))

    window, key = layer.window, f"{layer.weight.precision} {sizes(shape)} to {layer.shape[0]}"
    if not window.kernel:
        return key
    pads = sizes([pad for pair in window.pads_for(shape[2:]) for pad in pair])
    steps = f"strides {sizes(window.strides)} dilations {sizes(window.dilations)}"
    return f"{key} kernel {sizes(window.kernel)} {steps} pads {pads}"


def _ranks_key(ranks: Ranks) -> str:
    return "x".join(str(rank or "all") for rank in ranks)
