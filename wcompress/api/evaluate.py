"""Opens two models, and has them compared."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any, Unpack

import openvino as ov

from ..core.evaluation import Evaluation
from ..data.dataset import Data
from ..data.request import DataRequest
from ..evaluation.compare import compare
from ..evaluation.request import EvaluationRequest, checked_prompts
from ..frameworks.open import is_module
from ..frameworks.optimum import folder_of, parts_of
from ..ir.three_bits import repacked
from ..primitives.backends.openvino.devices import checked_device
from ..primitives.errors import WcompressError, switch
from ..resources.request import ExecutionRequest
from ..runtime.model import LoadedModel
from ..sources.request import SourceOptions, SourceRequest
from ..system.pinned import leaving_nothing_pinned
from .keywords import check_names
from .open import open_source


@leaving_nothing_pinned
def evaluate(
    original: Any,
    compressed: Any,
    *,
    dataset: Any = None,
    text_field: str | None = None,
    samples: int | None = None,
    tokens: int | None = None,
    device: str = "CPU",
    tokenizer: Any = None,
    prompts: str | Sequence[str] | None = None,
    context: int | None = None,
    quick: bool = False,
    max_memory: str | int | None = None,
    **options: Unpack[SourceOptions],
) -> Evaluation:
    """Measure how far a compressed model is from its original, and how their sizes, speeds and memory compare.

    The measures are those of the model's task. One model runs after the other, and in segments where it can.

    Args:
        original: Any source that `compress_checkpoint` takes, an `openvino.Model`, an optimum-intel model or a
            `torch.nn.Module`.
        compressed: The same model, compressed by any tool.
        dataset: A file, folder or Hugging Face dataset; a list of texts; or a `Dataset` or list of the model's inputs.
            With none, a language model is judged on text that the original samples.
        text_field: The field or column that holds the text.
        samples: How many windows of text, images, clips, queries or inputs to use.
        tokens: The length of a window of text.
        device: The OpenVINO device that runs both.
        tokenizer: One of transformers', for a model that has none beside it.
        prompts: What both models are to answer, side by side. With a dataset of pictures, they are asked about those.
        context: The length in tokens of the long text at whose end a language model is judged too. By default it is
            4096, or less if the model or the data has less.
        quick: Measure only what the weights cost in accuracy: no speed, memory, default settings or long context.
        max_memory: A size such as "4GB". What needs a whole model is left out if that model would not fit.
        **options: `revision`, `subfolder`, `variant`, `adapter`, `task`, `exporter`, `isolated_export` and
            `trust_remote_code`, as in `compress_checkpoint`. All but the last are for `original`.
    """
    check_names("evaluate", options, SourceOptions)
    trusted = {"trust_remote_code": options.get("trust_remote_code")}
    request = DataRequest(dataset, text_field, samples, tokens, tokenizer)
    if any(a is b for a in _graphs_of(original) for b in _graphs_of(compressed)):
        raise WcompressError(
            "Both arguments are one model: compress_weights works in place. Compress a clone or a deep copy."
        )
    limit, is_quick = ExecutionRequest.checked({}, max_memory, None).max_memory, bool(switch(quick, "`quick`"))
    asked = EvaluationRequest(
        samples, tokens, checked_device(device), checked_prompts(prompts), context, is_quick, limit
    )
    data = request.open()
    if is_module(original) or is_module(compressed):
        return _of_modules(original, compressed, data, tokenizer, asked, options)
    with (
        _loaded(compressed, trusted) as after,
        _loaded(original, options, tokenizer) as before,
    ):
        return compare(before, after, data, asked)


def _of_modules(
    original: Any,
    compressed: Any,
    data: Data | None,
    tokenizer: Any,
    asked: EvaluationRequest,
    options: Mapping[str, Any],
) -> Evaluation:
    from ..evaluation.modules import compare_modules
    from ..frameworks.torch.target import ModuleTarget

    if not (is_module(original) and is_module(compressed)):
        raise WcompressError("A Torch module can be compared only with another Torch module.")
    _refuse_source_options(options)
    return compare_modules(ModuleTarget(original), ModuleTarget(compressed), data, tokenizer, asked)


def _refuse_source_options(options: Mapping[str, Any]) -> None:
    for name in (name for name, value in options.items() if value and name not in ("task", "trust_remote_code")):
        raise WcompressError(f"`{name}` is for a model that is named, and `original` is in memory. Leave it out.")


@contextmanager
def _loaded(model: Any, options: Mapping[str, Any], tokenizer: Any = None) -> Iterator[LoadedModel]:
    trust_remote_code = bool(switch(options.get("trust_remote_code"), "trust_remote_code"))
    if isinstance(model, str | PathLike):
        with open_source(SourceRequest.checked(model, options)) as source:
            yield LoadedModel.of_files(source.files, trust_remote_code, tokenizer)
        return
    _refuse_source_options(options)
    if isinstance(model, ov.Model):
        yield LoadedModel({"": repacked(model.clone())}, None, None, tokenizer, trust_remote_code)
    elif hasattr(model, "ov_models"):
        parts = {name: repacked(part.clone()) for name, part in parts_of(model).items()}
        yield LoadedModel(parts, folder_of(model), None, tokenizer, trust_remote_code)
    else:
        raise TypeError(
            f"Expected a path, an openvino.Model, an optimum-intel model or a Torch module, not {type(model).__name__}."
        )


def _graphs_of(model: Any) -> list[Any]:
    """Those that the caller holds. Opening a model clones them."""
    if isinstance(model, str | PathLike):
        return []
    return list(parts_of(model).values()) if hasattr(model, "ov_models") else [model]
