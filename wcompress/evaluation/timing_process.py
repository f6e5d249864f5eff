"""The process in which one model is timed, a turn for each line that it is sent. performance.py starts it."""

import sys
import time
from pathlib import Path

from ..sources.jobs import serve
from ..system.quiet import block_telemetry, import_openvino_runtime


def _job(folder: Path) -> list[str]:
    import msgspec

    from ..ir.files import ModelFiles
    from ..primitives.errors import WcompressError
    from ..runtime.head import predicting_only_the_next
    from ..runtime.runner import Runner
    from ..system.memory import peak_memory
    from .workload import TOLD, Stage, Turn, read_order

    device, stored, stages = read_order(folder)
    links = {name: part.links for name, part in stored.items() if part.links}
    parts = ModelFiles({name: Path(part.file) for name, part in stored.items()}, None, links).read()
    parts |= {stage.decoder: predicting_only_the_next(parts[stage.decoder]) for stage in stages if stage.decoder}
    runners = {name: Runner(model, device, exact=False) for name, model in parts.items()}
    precision, peak = next(iter(runners.values())).precision, 0

    def milliseconds(stage: Stage) -> float:
        for part, feeds in stage.start or ():
            runners[part].reset()
            runners[part](feeds)
        started = time.perf_counter()
        for part, feeds in stage.calls:
            if stage.start is None:
                runners[part].reset()
            runners[part](feeds)
        return (time.perf_counter() - started) * 1e3 / stage.units

    def of_a_batch(stage: Stage) -> float | None:
        try:
            return milliseconds(stage)
        except WcompressError:  # the batch's size is fixed within the graph
            return None

    for _ in sys.stdin:
        single = [milliseconds(stage) for stage in stages if not stage.is_batched]
        peak = peak or peak_memory()
        batched = [of_a_batch(stage) for stage in stages if stage.is_batched]
        print(f"\n{TOLD}{msgspec.json.encode(Turn([*single, *batched], peak, precision)).decode()}", flush=True)
    return []


if __name__ == "__main__":
    block_telemetry()
    import_openvino_runtime()
    serve(lambda: _job(Path(sys.argv[1])), lambda error: " ".join(str(error).split()) or type(error).__name__)
