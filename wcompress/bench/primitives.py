"""Times each primitive on each contender."""

import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..primitives.arithmetic import Primitive
from ..primitives.backends.cache import clear_cache
from ..primitives.engine import Engine
from ..primitives.errors import WcompressError, one_of
from ..primitives.formats import FORMATS, Scheme
from ..primitives.layout import Layout
from ..primitives.parallel import for_each
from ..system.terminal import progress
from .contenders import Call, Task, contenders, engine_call, is_torch_device
from .results import Results, Settings, selected

_SHAPES = ("14336x4096", "4096x4096", "1024x4096")  # Llama 3 8B: MLP, query and key projections
_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
_PRIMITIVES = {
    "compress": (True, False),
    "compress_with_scale": (False, False),
    "compress_decompress": (True, True),
    "compress_decompress_with_scale": (False, True),
}
_MAX_VALUES = 1 << 31

Case = tuple[tuple[int, int], str, str]


def bench_primitives(settings: Settings, shapes: Sequence[str] | None, dtypes: Sequence[str] | None) -> Results:
    present = contenders(settings.device, settings.threads)
    names = selected(present, settings.only)
    types = [one_of(name, _DTYPES, "--dtypes") for name in dtypes or _DTYPES]
    cases = list(_cases(list(map(_shape, shapes or _SHAPES)), types))
    card = _card(str(settings.device), settings.repeats) if is_torch_device(settings.device) else {}
    rows: list[dict[str, Any]] = []
    others = _other_formats(settings) if "openvino" in names else []
    with progress("Timing", len(cases) + len(others)) as advance:
        for index, case in enumerate(cases):
            wanted = [name for name in names if index == 0 or settings.only or "=" not in name]  # toggles: once
            rows += _rows(case, {name: present[name] for name in wanted}, settings)
            advance(1)
        for scheme in others:
            case = cases[-1][0], types[0], "compress"
            found = _rows(case, {"openvino": present["openvino"]}, replace(settings, scheme=scheme))
            rows += [row | {"mode": scheme.format.name} for row in found]
            advance(1)
    return settings.results(rows, repeats=settings.repeats, **card)


def _other_formats(settings: Settings) -> list[Scheme]:
    """On a GPU, one run should show whether each gives the right bytes."""
    if not (settings.device or "").upper().startswith("GPU") or settings.only:
        return []
    formats = (fmt for fmt in FORMATS.values() if fmt.table != () and fmt != settings.scheme.format)
    return [Scheme(fmt, fmt.group_size or settings.scheme.group_size) for fmt in formats]


def _shape(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,9})[x×,]([1-9]\d{0,9})", text.strip().lower())
    if not match or int(match[1]) * int(match[2]) > _MAX_VALUES:
        raise WcompressError(f"A shape must look like 4096x4096 and hold at most 2^31 values, not {text!r}.")
    return int(match[1]), int(match[2])


def _cases(shapes: Sequence[tuple[int, int]], dtypes: Sequence[str]) -> Iterator[Case]:
    """The first shape and type with every primitive; then each other type and shape with `compress`."""
    yield from ((shapes[0], dtypes[0], primitive) for primitive in _PRIMITIVES)
    yield from ((shapes[0], dtype, "compress") for dtype in dtypes[1:])
    yield from ((shape, dtypes[0], "compress") for shape in shapes[1:])


def _rows(case: Case, makers: dict[str, Callable[[Task], Call]], settings: Settings) -> Iterator[dict[str, Any]]:
    scheme, repeats = settings.scheme, settings.repeats
    shape, dtype, primitive = case
    layout, reference = Layout.checked(shape, -1, scheme.group_size), Engine.open(backend="numpy")
    weight = (np.random.default_rng(0).standard_normal(shape, np.float32) * 0.02).astype(_DTYPES[dtype])
    fits_scale, decompresses = _PRIMITIVES[primitive]
    fitted = None if fits_scale else reference.compress(weight, scheme.format, layout)
    given = (fitted.scale, fitted.zero_point) if fitted else None
    task = Task(Primitive(scheme.format, fits_scale, decompresses), weight, layout, given)
    truth = engine_call(reference, task)
    expected = truth.outputs(truth.run())
    read = _reader(weight, settings.device, settings.threads)
    for name, make in makers.items():
        clear_cache()
        call = make(task)
        first, result = _timed(call.run)
        outputs = call.outputs(result)
        agrees = len(outputs) == len(expected) and all(map(np.array_equal, outputs, expected))
        del result, outputs
        warm = _median(call.run, repeats)
        yield {
            "primitive": primitive,
            "shape": f"{shape[0]}x{shape[1]}",
            "dtype": dtype,
            "contender": name,
            "first_ms": first * 1e3,
            "warm_ms": warm * 1e3,
            "read_ms": _median(read, repeats) * 1e3,
            "billion_weights_per_s": weight.size / warm / 1e9,
            "gb_per_s": (weight.nbytes + sum(array.nbytes for array in expected)) / warm / 1e9,
            "same_bytes": agrees,
        }


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """Every contender waits for its device before it returns."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def _median(function: Callable[[], Any], repeats: int) -> float:
    return statistics.median(_timed(function)[0] for _ in range(repeats))


def _reader(weight: NDArray[Any], device: str | None, threads: int) -> Callable[[], Any]:
    """Reads every byte of the weight and does next to nothing else."""
    if is_torch_device(device):
        tensor = Engine.open(backend="torch", device=device).backend.arrays.adopt(weight)
        return lambda: tensor.sum().item()
    pieces = np.array_split(weight.reshape(-1).view(np.uint8), threads)
    return lambda: for_each(lambda piece: piece.max(initial=0), pieces, threads)


def _card(device: str, repeats: int) -> dict[str, Any]:
    """Its name, and its bandwidth by a large copy, counting the bytes read and written."""
    source = Engine.open(backend="torch", device=device).backend.arrays.empty((1 << 30,), "uint8").random_()
    import torch

    target = source.clone()
    seconds = _median(lambda: (target.copy_(source), torch.accelerator.synchronize(source.device)), repeats)  # type: ignore[func-returns-value]
    name = torch.get_device_module(source.device).get_device_name(source.device)
    return {"device": name, "copy_gb_per_s": round(2 * len(source) / seconds / 1e9)}
