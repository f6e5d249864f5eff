"""The keywords that the compressing functions share, and the one place where they become requests."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, cast

from ..core.hardware import hardware_for
from ..core.report import Report, receiver_of
from ..data.request import DataRequest
from ..evaluation.request import ScoringOptions
from ..primitives.engine import EngineOptions
from ..primitives.errors import WcompressError, nearest
from ..quantization.request.compression import CompressionRequest, PlanSource, stored_plan
from ..quantization.request.method import MethodOptions, MethodRequest
from ..quantization.request.optimum import OPTIMUM_DATASETS, with_config
from ..quantization.request.recipe import PlanOptions, Recipe, SchemeOptions, check_compression_format
from ..resources.request import ExecutionRequest
from ..sources.request import SourceOptions


class _DataOptions(TypedDict, total=False):
    dataset: Any
    text_field: str | None
    subset_size: int | None
    tokens: int | None
    tokenizer: Any


class Keywords(SchemeOptions, MethodOptions, _DataOptions, EngineOptions, total=False):
    """Those of `compress_weights`, after the model and the mode."""

    plan: PlanSource
    quantization_config: Any
    compression_format: str
    on_report: Callable[[Report], object] | None


class PathKeywords(Keywords, SourceOptions, total=False):
    """And those for a model that is named, and so is read from its files."""

    max_memory: str | int | None
    work_dir: str | PathLike[str] | None
    ray_address: str | None


class PlanKeywords(PathKeywords, total=False):
    save_plan: str | PathLike[str] | None
    force: bool


class CheckpointKeywords(PlanKeywords, ScoringOptions, total=False):
    max_drop: str | None
    copy: str | Sequence[str] | None
    disable_convert_tokenizer: bool
    weight_format: str | None
    evaluate: bool
    eval_dataset: Any
    prompts: str | Iterable[str] | None
    report: str | PathLike[str] | None
    sweep: bool


# The order of a record's settings.
_SETTINGS = (
    "mode",
    *SchemeOptions.__annotations__,
    "max_drop",
    *MethodOptions.__annotations__,
    "text_field",
    "subset_size",
    "tokens",
)


@dataclass(frozen=True)
class Call:
    compression: CompressionRequest
    execution: ExecutionRequest
    receive: Callable[[Report], object]


def check_names(function: str, given: Collection[str], known: type) -> None:
    for name in (name for name in given if name not in known.__annotations__):
        if known is Keywords and name in PlanKeywords.__annotations__:
            raise TypeError(f"{function} takes no {name!r} for a model in memory. Use compress_checkpoint, or a path.")
        raise TypeError(f"{function} takes no {name!r}. Nearest: {nearest(name, known.__annotations__)}.")


def parsed(mode: object, keywords: Mapping[str, Any], sweeps: bool = False, evaluates_on_data: bool = False) -> Call:
    """A dataset that rounding has no use for is an error, unless the caller `evaluates_on_data`."""
    given, config = dict(keywords), keywords.get("quantization_config")
    if hasattr(mode, "to_nncf_dict"):
        if config is not None:
            raise WcompressError("A config is given both as the mode and as `quantization_config`. Give one.")
        mode, config = None, mode
    if given.get("compression_format") is not None:
        check_compression_format(given["compression_format"])
    given = with_config(given | {"mode": mode}, config, ("mode", *Keywords.__annotations__))
    options = cast(PlanOptions, _picked(given, PlanOptions))
    data = DataRequest(
        named_dataset(given.get("dataset")), *map(given.get, ("text_field", "subset_size", "tokens", "tokenizer"))
    )
    values = {name: getattr(given.get(name), "value", given.get(name)) for name in _SETTINGS}
    if isinstance(values["for_device"], list | tuple | set):
        values["for_device"] = hardware_for(values["for_device"]).name
    request = CompressionRequest(
        stored=stored_plan(given.get("plan"), options, sweeps),
        recipe=Recipe.checked(options),
        method=MethodRequest.checked(cast(MethodOptions, _picked(given, MethodOptions))),
        data=data,
        sweeps=sweeps,
        settings={name: value for name, value in values.items() if isinstance(value, str | int | float)},
    )
    if data.dataset is not None and not request.uses_data and not evaluates_on_data:
        raise WcompressError("Min/max rounding uses no data, so the dataset would be ignored. Raise the effort.")
    engine = cast(EngineOptions, _picked(given, EngineOptions))
    execution = ExecutionRequest.checked(engine, given.get("max_memory"), given.get("ray_address"))
    return Call(request, execution, receiver_of(given.get("on_report")))


def named_dataset(dataset: Any) -> Any:
    """optimum's short names stand for datasets on the Hub, unless a file has that name."""
    is_short = isinstance(dataset, str) and dataset in OPTIMUM_DATASETS and not Path(dataset).exists()
    return OPTIMUM_DATASETS[dataset] if is_short else dataset


def _picked(given: Mapping[str, Any], kind: type) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in kind.__annotations__}
