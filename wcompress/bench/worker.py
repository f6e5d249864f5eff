"""Compresses one model with one contender and prints what it took. model.py runs it in a fresh process."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from ..quiet import block_telemetry


def _compress(contender: str, model: Any, options: dict[str, Any]) -> float:
    if contender == "nncf":
        import nncf

        function, options = nncf.compress_weights, {**options, "mode": nncf.CompressWeightsMode(options["mode"])}
    else:
        from ..api import compress_weights as function
    start = time.perf_counter()
    function(model, **options)
    return time.perf_counter() - start


if __name__ == "__main__":
    block_telemetry()
    import openvino as ov

    contender, source, output, options = json.loads(sys.argv[1])
    model = ov.Core().read_model(source)
    seconds = _compress(contender, model, options)
    ov.save_model(model, Path(output), compress_to_fp16=False)
    print(f"\n{json.dumps({'seconds': seconds})}")
