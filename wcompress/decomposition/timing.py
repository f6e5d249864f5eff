"""Times layers and whole models on the target device, with the runtime's default settings."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import openvino as ov

from ..algorithms.tucker import Factors, Ranks
from ..core.speed import Speedup
from ..data.media import Feeds
from ..primitives.backends.cache import GRAPHS
from ..primitives.backends.native import instruction_sets
from ..primitives.backends.openvino.devices import core, hardware_of
from ..primitives.layout import Shape
from ..primitives.parallel import usable_cores
from ..runtime.runner import Runner, runtime_errors
from ..system.terminal import progress
from ..system.timing import in_turns, turns_of, typical
from .network import Layer
from .nodes import layer_model
from .table import LatencyTable

WHOLE = Ranks(None, None)

_LAYER_ROUNDS, _LAYER_SECONDS = 7, 0.02
_MODEL_ROUNDS, _MODEL_SECONDS = 21, 2.0
_MOST_RIVALS = 12
_MOST_VALUES = 1 << 26  # in the weights that are compiled at one time


def vector_width(device: str) -> int:
    """In float32 channels. Where it is not known, 16, which suits narrower vectors too."""
    return 8 if device == "CPU" and instruction_sets()[:1] in (("avx2",), ("neon",)) else 16


def inference(model: ov.Model, feeds: Feeds, device: str) -> Callable[[], object]:
    runner = Runner(model, device, exact=False)

    def infer() -> None:
        runner.reset()
        runner(feeds)

    return infer


def model_times(rivals: Sequence[Callable[[], object]]) -> tuple[float, float, Speedup | None]:
    """The milliseconds of the first and of the last, and how much faster the last is."""
    turns = turns_of(rivals, _MODEL_ROUNDS, _MODEL_SECONDS)
    times = typical(turns)
    return times[0], times[-1], Speedup.of(turns[:, 0].tolist(), turns[:, -1].tolist())


def setup_of(device: str) -> dict[str, object]:
    """All that a layer's time depends on, beside the layer."""
    return {"device": device, "hardware": hardware_of(device), "threads": usable_cores(), "runtime": ov.get_version()}


def layer_times(
    menus: Mapping[Layer, Sequence[Ranks]], shapes: Mapping[Layer, Shape], device: str
) -> dict[Layer, dict[Ranks, float]]:
    """Milliseconds of each layer as it is and at each of its ranks, from the table or else measured."""
    table, found = LatencyTable(setup_of(device)), {}
    try:
        with progress("Timing layers", len(menus)) as advance:
            for layer, menu in menus.items():
                key = _layer_key(layer, shapes[layer])
                known = table.get(key)
                known = known if _ranks_key(WHOLE) in known else {}  # the others are in proportion to it
                if missing := [ranks for ranks in menu if _ranks_key(ranks) not in known]:
                    measured = _measured(layer, shapes[layer], missing, device)
                    scale = known.get(_ranks_key(WHOLE), measured[WHOLE]) / measured[WHOLE]
                    known |= {_ranks_key(ranks): round(ms * scale, 6) for ranks, ms in measured.items()}
                    table.put(key, known)
                found[layer] = {ranks: known[_ranks_key(ranks)] for ranks in (WHOLE, *menu)}
                advance(1)
    finally:
        table.save()
    return found


def _measured(layer: Layer, shape: Shape, menu: Sequence[Ranks], device: str) -> dict[Ranks, float]:
    values = np.random.default_rng(0).random(shape, np.float32)
    together = min(_MOST_RIVALS, max(1, _MOST_VALUES // layer.weight.count))

    def rival(ranks: Ranks) -> Callable[[], object]:
        def build() -> ov.CompiledModel:
            return core().compile_model(layer_model(layer, Factors.blank(layer.shape, ranks), shape), device)

        key = ("layer", device, usable_cores(), _layer_key(layer, shape), ranks)
        too_large = layer.weight.count * GRAPHS.info().capacity > _MOST_VALUES  # to stay in the cache afterwards
        request = GRAPHS.get(key, build, bypass=too_large).create_infer_request()
        request.input_tensors[0].data[...] = values
        return partial(request.infer, None, share_outputs=True)

    with runtime_errors(f"time {layer.weight.name} on {device}"):
        whole, times = rival(WHOLE), dict[Ranks, float]()
        for batch in (menu[start : start + together] for start in range(0, len(menu), together)):
            first, *others = in_turns([whole, *map(rival, batch)], _LAYER_ROUNDS, _LAYER_SECONDS)
            scale = times.setdefault(WHOLE, first) / first
            times |= {ranks: ms * scale for ranks, ms in zip(batch, others, strict=True)}
    return times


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
