"""Static int8 beside `nncf.quantize`: the time to make each model, its error on held-out items, and its speed.

python -m wcompress.bench.static DIR --dataset DATA --eval-dataset OTHER
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from ..api.quantize import quantize
from ..core.speed import Speedup
from ..data.dataset import open_dataset
from ..data.media import Feeds
from ..data.rows import texts_of
from ..ir.files import folder_files
from ..primitives.backends.openvino.devices import core
from ..primitives.errors import import_extra
from ..primitives.parallel import usable_cores
from ..runtime.examples import examples, text_feeds
from ..runtime.model import LoadedModel
from ..system.quiet import block_telemetry
from ..system.timing import turns_of
from .results import Results, machine

_ITEMS, _TOKENS, _TEXTS_AT_ONCE = 128, 128, 8
_TURNS, _SECONDS = 21, 3.0


def bench_static(folder: Path, dataset: str, eval_dataset: str, judged: int, alphas: Sequence[float]) -> Results:
    """With `alphas`, NNCF treats the model as a transformer, once for each strength of its SmoothQuant."""
    loaded = LoadedModel.of_files(folder_files(folder))
    (original,) = loaded.parts.values()
    seen, unseen = _items(loaded, dataset, _ITEMS), _items(loaded, eval_dataset, judged)
    makers: dict[str, Callable[[ov.Model], ov.Model]] = {
        f"nncf {alpha or ''}".strip(): _by_nncf(seen, alpha) for alpha in alphas or [0]
    }
    makers["wcompress"] = partial(quantize, calibration_dataset=seen, on_report=lambda report: None)
    models, rows = [], list[dict[str, Any]]()
    for name, make in makers.items():
        started = time.perf_counter()
        models.append(make(original.clone()))
        rows.append({"contender": name, "make_s": time.perf_counter() - started})
    expected = _outputs(_compiled(original, "f32"), unseen)
    default = core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    for precision in dict.fromkeys(("f32", default)):
        requests = [_compiled(model, precision) for model in (*models, original)]
        turns = turns_of([partial(each.infer, _timed_input(seen)) for each in requests], _TURNS, _SECONDS).T.tolist()
        for row, request, own in zip(rows, requests, turns, strict=False):
            error = np.linalg.norm(_outputs(request, unseen) - expected) / np.linalg.norm(expected)
            row[f"error_{precision}"] = float(error)
            for peer, times in (("nncf", turns[0]), ("float", turns[-1])):
                speed = Speedup.of(times, own)
                row[f"over_{peer}_{precision}"] = speed and f"{speed.ratio:.2f} ({speed.interval})"
    return Results({**machine(usable_cores()), "items": len(seen), "judged_on": len(unseen)}, rows)


def _items(loaded: LoadedModel, dataset: str, count: int) -> list[Feeds]:
    data, (model,) = open_dataset(dataset), loaded.parts.values()
    if data.kind != "text" or loaded.tokenizer is None:
        return list(examples(loaded, model, data, count, _TOKENS, "evaluation").feeds)
    return [text_feeds(loaded, model, _TOKENS, text) for text in texts_of(data, loaded.tokenizer, count)]


def _by_nncf(items: Sequence[Feeds], alpha: float) -> Callable[[ov.Model], ov.Model]:
    nncf, options = import_extra("nncf", "dev", "This benchmark"), {}
    if alpha:
        strengths = nncf.AdvancedSmoothQuantParameters(matmul=alpha)
        advanced = nncf.AdvancedQuantizationParameters(smooth_quant_alphas=strengths)
        options = {"model_type": nncf.ModelType.TRANSFORMER, "advanced_parameters": advanced}
    return partial(nncf.quantize, calibration_dataset=nncf.Dataset(items), subset_size=len(items), **options)


def _compiled(model: ov.Model, precision: str) -> ov.InferRequest:
    return core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision}).create_infer_request()


def _outputs(request: ov.InferRequest, items: Sequence[Feeds]) -> Any:
    return np.concatenate([request.infer(feeds)[0].ravel() for feeds in items])


def _timed_input(items: Sequence[Feeds]) -> Feeds:
    """One picture, or a batch of the longest text."""
    longest = max(items, key=lambda feeds: sum(value.size for value in feeds.values()))
    return {
        name: np.repeat(value, _TEXTS_AT_ONCE if "input_ids" in longest else 1, 0) for name, value in longest.items()
    }


if __name__ == "__main__":
    block_telemetry()
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the float model, as `--weight-format fp32` writes it")
    parser.add_argument("--dataset", required=True, help="pictures, or a text with an item on each line")
    parser.add_argument("--eval-dataset", required=True)
    parser.add_argument("--samples", type=int, default=_ITEMS, help="to judge on")
    parser.add_argument("--alphas", type=float, nargs="+", default=[], help="of NNCF's SmoothQuant, for a transformer")
    given = parser.parse_args()
    print(bench_static(given.folder, given.dataset, given.eval_dataset, given.samples, given.alphas))
