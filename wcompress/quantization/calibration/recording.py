"""Records what each part of an optimum-intel model is really given, while the model runs on the user's data."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from ...data.media import Feeds
from ...primitives.errors import WcompressError, import_extra
from ...runtime.feeds import given_feeds
from ...system.quiet import restore_openvino_converter
from ...system.terminal import progress

_DIFFUSION_STEPS = 4


class _Recorder:
    """Stands in for a compiled model or its request."""

    def __init__(self, request: Any, graph: ov.Model, calls: list[Feeds]) -> None:
        self.request, self._graph, self._calls = request, graph, calls

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("__call__")(inputs, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.request, name)

        def recorded(inputs: Any, *args: Any, **kwargs: Any) -> Any:
            self._calls.append({name: np.array(value) for name, value in given_feeds(self._graph, inputs).items()})
            return found(inputs, *args, **kwargs)

        return recorded if name in ("__call__", "infer", "start_async") else found


def pipeline_of(folder: Path, parts: Mapping[str, ov.Model]) -> Any:
    """A diffusion pipeline of these graphs, with the folder's tokenizers and scheduler."""
    restore_openvino_converter()
    with warnings.catch_warnings(action="ignore"):
        import_extra("diffusers", "hf", "Calibrating a diffusion pipeline")
        optimum = import_extra("optimum.intel", "hf", "Calibrating a diffusion pipeline")
        pipeline = optimum.OVDiffusionPipeline.from_pretrained(folder, export=False, compile=False, **parts)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def record(model: Any, parts: Mapping[str, ov.Model], items: Iterable[Any]) -> dict[str, list[Feeds]]:
    """Each item is a dict of the model's keyword arguments, or a diffusion pipeline's prompt."""
    import torch

    calls: dict[str, list[Feeds]] = {part: [] for part in parts}
    model.compile()
    hosts = [
        (host, part)
        for host in (model, *model.components.values())
        for part in parts
        if vars(host).get("model") is parts[part]
    ]
    try:
        for host, part in hosts:
            host.request = _Recorder(host.request, parts[part], calls[part])
        for number, item in enumerate(_with_progress(list(items)), 1):
            arguments = {"prompt": item} if isinstance(item, str) else item
            if not isinstance(arguments, Mapping):
                raise WcompressError(f"Item {number} of the dataset must be a dict of the model's keyword arguments.")
            arguments = {k: torch.as_tensor(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
            if "prompt" in arguments:
                seeded = torch.Generator().manual_seed(number)
                arguments = {"num_inference_steps": _DIFFUSION_STEPS, "generator": seeded, **arguments}
            model(**arguments)
    finally:
        for host, _ in hosts:
            host.request = host.request.request if isinstance(host.request, _Recorder) else host.request
    return calls


def _with_progress(items: Sequence[Any]) -> Iterator[Any]:
    with progress("Recording inputs", len(items)) as advance:
        for item in items:
            yield item
            advance(1)
