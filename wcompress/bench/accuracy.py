"""KL divergence, size, time and memory of each effort, beside NNCF's plain and best settings, and auto-round."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..data.dataset import open_dataset
from ..primitives.errors import WcompressError
from ..system.leftovers import temporary_folder
from ..system.terminal import progress
from .model import model_file, scheme_options
from .processes import measure, worker_command
from .results import Results, Settings, selected

_SAMPLES, _TOKENS = 64, 256


def bench_accuracy(
    folder: Path, settings: Settings, dataset: str | None, eval_dataset: str | None, checkpoint: Path | None
) -> Results:
    """auto-round needs the `checkpoint` that the model was exported from."""
    if checkpoint is not None and (dataset is None or settings.scheme.format.table is not None):
        raise WcompressError(
            "With --accuracy, --checkpoint adds auto-round, which needs --dataset and an integer mode."
        )
    source = model_file(folder)
    for named in filter(None, (dataset, eval_dataset)):
        open_dataset(named)
    present = _contenders(source.parent, dataset, checkpoint)
    names, rows = selected(present, settings.only), []
    with temporary_folder() as work, progress("Measuring", 2 * len(names)) as advance:
        outputs = [work / f"{index}.xml" for index in range(len(names))]
        # All are compressed first: a child's peak memory starts from its parent's, and evaluating raises that.
        for name, output in zip(names, outputs, strict=True):
            command = worker_command(name.split()[0], source, output, scheme_options(settings.scheme) | present[name])
            run = measure(name, command, settings.threads)
            rows.append({"contender": name, "compress_s": json.loads(run.last_line)["seconds"], "peak_mb": run.peak_mb})
            advance(1)
        from ..api.evaluate import evaluate

        for row, output in zip(rows, outputs, strict=True):
            result = evaluate(source, output, dataset=eval_dataset, quick=True)
            row["file_mb"] = result.compressed_bytes / 1e6
            if result.predictions is not None:
                row |= {"kl": result.predictions.kl, "perplexity": result.predictions.compressed_perplexity}
            advance(1)
    calibration = dataset and f"{_SAMPLES}x{_TOKENS} tokens of {Path(dataset).name}"
    return settings.results(rows, dataset=calibration, judged_on=result.data)


def _contenders(folder: Path, dataset: str | None, checkpoint: Path | None) -> dict[str, dict[str, Any]]:
    ours = {"tokenizer": str(folder)}
    data = {**ours, "dataset": dataset, "subset_size": _SAMPLES, "tokens": _TOKENS}
    found: dict[str, dict[str, Any]] = {effort: {**ours, "effort": effort} for effort in ("fast", "balanced", "best")}
    found |= {"best with dataset": {**data, "effort": "best"}} if dataset else {}
    if find_spec("nncf"):
        found["nncf"] = {}
        if dataset:
            found["nncf best with dataset"] = {**data, "awq": True, "scale_estimation": True, "gptq": True}
    return found | ({"auto-round": {**data, "checkpoint": str(checkpoint)}} if checkpoint else {})
