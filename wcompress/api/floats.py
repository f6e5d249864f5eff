"""From a model's files to a float model's: what `weight_format` fp16 and fp32 ask for."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..core.plan import Plan
from ..core.report import NO_EFFORT, Report, receiver_of
from ..core.weight import Choice, WeightInfo, WeightRecord
from ..data.request import DataRequest
from ..evaluation.request import ScoringOptions
from ..frameworks.openvino.target import GraphTarget
from ..ir.floats import save_float, save_widened
from ..primitives.errors import WcompressError
from ..sources.request import SourceOptions, SourceRequest
from .keywords import named_dataset
from .open import open_input
from .outputs import Judging, Location, OutputRequest
from .weight_format import FLOAT_FORMATS
from .writing import CheckpointResult, record_of, write_model

_SAVERS = {"fp16": save_float, "fp32": save_widened}
_OF_THE_FOLDER = ("force", "copy", "disable_convert_tokenizer")
_TAKEN = ("weight_format", *_OF_THE_FOLDER, "work_dir", "threads", "on_report", *SourceOptions.__annotations__)
_ABOUT_THE_DATA = ("text_field", "subset_size", "tokens", "tokenizer")
_FOR_JUDGING = (
    "evaluate",
    "report",
    "dataset",
    "eval_dataset",
    "prompts",
    *_ABOUT_THE_DATA,
    *ScoringOptions.__annotations__,
)


def export_floats(
    location: Location, output: Location, weight_format: str, options: Mapping[str, Any], compares: bool
) -> CheckpointResult:
    started, receive = time.perf_counter(), receiver_of(options.get("on_report"))
    for name, value in options.items():
        is_given = value is not None and value is not False and not (name == "rules" and not value)
        if is_given and name not in (*_TAKEN, *_FOR_JUDGING * compares):
            raise WcompressError(f"`weight_format` {weight_format} rounds no weight, so `{name}` cannot go with it.")
    request = SourceRequest.checked(location, options)
    outputs = OutputRequest.checked(request, output, options, [], _judging(options) if compares else None, {})
    with outputs.work_folder() as work, open_input(outputs, work.scratch, defers=True) as read:
        target = GraphTarget(read.parts)
        if any(weight.is_compressed for weight in target.weights):
            raise WcompressError(
                f"{read.source.label} is compressed already, so `weight_format` {weight_format} cannot give its floats "
                "back. Export the original."
            )
        target.check_values(target.weights, read.source.label)
        weights = tuple(_as_float(weight, FLOAT_FORMATS[weight_format]) for weight in target.weights)
        seconds, settings = time.perf_counter() - started, {"weight_format": weight_format}
        record = record_of(
            request, read.source, Report(weights, NO_EFFORT, None, "none", "CPU", seconds, settings, None)
        )
        receive(record.report)
        return write_model(outputs, record, Plan(weights), read, target, options.get("threads"), _SAVERS[weight_format])


def _judging(options: Mapping[str, Any]) -> Judging:
    dataset = next((options[name] for name in ("eval_dataset", "dataset") if options.get(name) is not None), None)
    data = DataRequest(named_dataset(dataset), *map(options.get, _ABOUT_THE_DATA))
    return Judging.of(data, options)


def _as_float(weight: WeightInfo, precision: str) -> WeightRecord:
    record = WeightRecord.of(weight, Choice(None))
    if weight.precision in (precision, "float64"):
        return record
    size = weight.stored_bytes * replace(weight, precision=precision).bits // weight.bits
    return replace(record, precision=precision, bytes_after=size, note=f"it was {weight.precision}")
