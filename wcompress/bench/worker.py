"""Compresses one model with one contender and prints what it took. model.py runs it in a fresh process."""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

from ..system.quiet import block_telemetry, import_openvino_runtime


def _windows(options: dict[str, Any]) -> Any:
    """The same windows of text that wcompress would take from the dataset."""
    from ..data.dataset import open_dataset
    from ..data.tokens import Tokenizer, text_windows

    tokenizer, data = Tokenizer(options.pop("tokenizer")), open_dataset(options["dataset"])
    return text_windows(tokenizer, data, options["subset_size"], options.pop("tokens"), framed=True)


def _for_nncf(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    import nncf

    options = {**options, "mode": nncf.CompressWeightsMode(options["mode"])}
    if "dataset" in options:
        from ..runtime.feeds import token_feeds

        options["dataset"] = nncf.Dataset([token_feeds(model, window[None]) for window in _windows(options)])
    return options


def _compress(contender: str, model: Any, options: dict[str, Any]) -> tuple[Any, dict[str, float]]:
    if contender == "auto-round":
        from ..primitives.formats import Scheme, format_of
        from .auto_round import auto_rounded

        scheme = Scheme(format_of(options["mode"]), max(options["group_size"], 0) or None)
        model, seconds = auto_rounded(model, options["checkpoint"], scheme, _windows(options))
        return model, {"seconds": seconds}
    function = importlib.import_module("nncf" if contender == "nncf" else "wcompress").compress_weights
    options = _for_nncf(model, options) if contender == "nncf" else options
    start, busy = time.perf_counter(), time.process_time()
    function(model, **options)
    return model, {"seconds": time.perf_counter() - start, "busy_seconds": time.process_time() - busy}


if __name__ == "__main__":
    block_telemetry()
    contender, source, output, options = json.loads(sys.argv[1])
    if contender != "nncf":  # as the command does
        import_openvino_runtime()
    import openvino as ov

    original = ov.Core().read_model(source)
    model, times = _compress(contender, original, options)
    ov.serialize(model, output, str(Path(output).with_suffix(".bin")))
    print(f"\n{json.dumps(times)}")
