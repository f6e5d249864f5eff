"""Whole-model time and peak memory, each contender in a fresh process."""

import json
import shutil
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..primitives.backends.native import instruction_sets
from ..primitives.errors import WcompressError
from ..primitives.formats import FORMATS, Scheme
from ..system.leftovers import temporary_folder
from ..system.terminal import progress
from . import llama_cpp
from .contenders import is_torch_device
from .processes import Measured, measure, worker_command
from .results import Results, Settings, selected

_TABLES = ("nf4", "mxfp4")  # which are timed beside int4, at `fast`


def bench_model(folder: Path, settings: Settings) -> Results:
    source, threads, repeats = model_file(folder), settings.threads, settings.repeats
    with temporary_folder() as work:
        output, gguf = work / "out" / "model.xml", work / "model.gguf"
        present = _contenders(source, output, gguf, settings)
        names = selected(present, settings.only)
        if any(name.startswith("llama") for name in names):
            measure(
                "Writing a GGUF file", [sys.executable, "-P", "-m", llama_cpp.__name__, str(source), str(gguf)], threads
            )
        runs: dict[str, list[Measured]] = {name: [] for name in names}
        sizes = {}
        with progress("Timing", (repeats + 1) * len(names)) as advance:
            for _ in range(repeats + 1):  # in turns, so that a slow minute falls on all alike
                for name in names:
                    output.parent.mkdir()
                    runs[name].append(measure(name, present[name](), threads))
                    sizes[name] = output.with_suffix(".bin").stat().st_size
                    shutil.rmtree(output.parent)
                    advance(1)
    # The first round only warms the file cache.
    rows = [_row(name, measured[1:], sizes[name]) for name, measured in runs.items()]
    if peer := next((dict(row) for row in rows if row["contender"] == "nncf"), None):
        for row in rows:
            row["times_as_fast_as_nncf"] = row["compress_s"] and peer["compress_s"] / row["compress_s"]
            row["share_of_nncf_memory"] = row["peak_mb"] and row["peak_mb"] / peer["peak_mb"]
    return settings.results(rows, repeats=repeats)


def model_file(folder: Path) -> Path:
    source = folder / "openvino_model.xml" if folder.is_dir() else folder
    if not source.is_file():
        raise WcompressError(f"There is no {source}. Export the model first: optimum-cli export openvino -m ID DIR.")
    return source


def scheme_options(scheme: Scheme) -> dict[str, Any]:
    return {"mode": scheme.format.name, "group_size": scheme.group_size or -1}


def effort_options(source: Path, settings: Settings, effort: str) -> dict[str, Any]:
    tokenizer = {"tokenizer": str(source.parent)} if (source.parent / "tokenizer_config.json").exists() else {}
    return scheme_options(settings.scheme) | tokenizer | {"effort": effort}


def _contenders(source: Path, output: Path, gguf: Path, settings: Settings) -> dict[str, Callable[[], list[str]]]:
    device, threads = settings.device, settings.threads
    backends: dict[str, str | None] = {"native": None} if instruction_sets() else {}
    backends["openvino"] = None if is_torch_device(device) else device
    if find_spec("torch"):
        backends["torch"] = device if is_torch_device(device) else None
    options = scheme_options(settings.scheme)
    found: dict[str, Callable[[], list[str]]] = {
        name: partial(worker_command, name, source, output, options | {"effort": "fast", "backend": name, "device": on})
        for name, on in backends.items()
    }
    for mode in _TABLES if settings.scheme.format.name == "int4_asym" else ():
        own = {"mode": mode, "group_size": FORMATS[mode].group_size or options["group_size"], "effort": "fast"}
        found[mode] = partial(worker_command, mode, source, output, own)
    found["balanced"] = partial(
        worker_command, "balanced", source, output, effort_options(source, settings, "balanced")
    )
    if find_spec("nncf"):
        found["nncf"] = partial(worker_command, "nncf", source, output, options)
    if (program := shutil.which("llama-quantize")) and find_spec("gguf"):
        for kind in llama_cpp.TYPES:
            command = partial(llama_cpp.quantize_command, program, gguf, output.with_suffix(".bin"), kind, threads)
            found[f"llama-quantize {kind}"] = command
    return found


def _row(name: str, runs: Sequence[Measured], size: int) -> dict[str, Any]:
    inside = None if name.startswith("llama") else statistics.median(json.loads(r.last_line)["seconds"] for r in runs)
    return {
        "contender": name,
        "compress_s": inside,
        "file_to_file_s": statistics.median(run.wall_seconds for run in runs),
        "peak_mb": runs[0].peak_mb and statistics.median(run.peak_mb or 0 for run in runs),
        "file_mb": size / 1e6,
    }
