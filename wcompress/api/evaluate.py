"""Opens an original and its builds, and has them compared."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import openvino as ov

from ..core.comparison import Comparison
from ..core.evaluation import Evaluation
from ..core.gate import checked_against
from ..data.dataset import Data
from ..data.request import DataRequest
from ..evaluation.compare import compare as compare_builds
from ..evaluation.request import EvaluationRequest, Scoring, ScoringOptions, checked_prompts, requirements_in
from ..frameworks.open import is_module
from ..frameworks.optimum import folder_of, parts_of
from ..ir.three_bits import repacked
from ..output.comparison import write_comparison
from ..output.junit import check_junit, write_junit
from ..output.page import check_page
from ..primitives.backends.openvino.devices import checked_device
from ..primitives.errors import WcompressError, switch
from ..resources.request import ExecutionRequest
from ..runtime.model import LoadedModel
from ..sources.request import SourceOptions, SourceRequest
from ..system.atomic import check_writable
from ..system.pinned import leaving_nothing_pinned
from ..system.places import real
from .keywords import check_names
from .open import open_source
from .outputs import given_path

MAX_BUILDS = 64


class EvaluateKeywords(SourceOptions, ScoringOptions, total=False):
    dataset: Any
    text_field: str | None
    samples: int | None
    tokens: int | None
    device: str
    tokenizer: Any
    prompts: str | Sequence[str] | None
    context: int | None
    quick: bool
    max_memory: str | int | None
    report: str | PathLike[str] | None
    force: bool


def evaluate(original: Any, compressed: Any, **options: Unpack[EvaluateKeywords]) -> Evaluation:
    """Measure how far a compressed model is from its original, and how their sizes, speeds and memory compare.

    The measures are those of the model's task. Where the data has the right answers, both models are scored on them.

    Args:
        original: Any source that `compress_checkpoint` takes, an `openvino.Model`, an optimum-intel model or a
            `torch.nn.Module`.
        compressed: The same model, compressed by any tool.
        **options: The keywords below, and `revision`, `subfolder`, `variant`, `adapter`, `task`, `exporter`,
            `isolated_export` and `trust_remote_code`, as in `compress_checkpoint`. All those but the last are for
            `original`.

    Keyword Args:
        dataset (Any): A file, folder or Hugging Face dataset; a list of texts; or a `Dataset` or list of the model's
            inputs. With none, a language model is judged on text that the original samples.
        text_field (str): The field or column that holds the text.
        samples (int): How many windows of text, images, clips, queries or inputs to use.
        tokens (int): The length of a window of text.
        device (str): The OpenVINO device that runs both.
        tokenizer (Any): One of transformers', for a model that has none beside it.
        prompts (list[str]): What both models are to answer, side by side, or about a dataset's pictures.
        context (int): The length in tokens of the long text at whose end a language model is judged too. By default
            it is 4096, or less if the model or the data has less.
        quick (bool): Measure only the accuracy: no speed, memory, default settings or long context.
        max_memory (str | int): A size such as "4GB". What needs a whole model is left out if that would not fit.
        answer_field (str): The field or column that holds the right answer. By default it is found by its name.
        match (str): "exact", "number", "pattern", "json", "schema" or "chrf". By default the answers decide.
        system (str): A system message for every prompt.
        max_new_tokens (int): The longest reply that is scored. The default is 512.
        tasks (list[str]): Tasks of lm-evaluation-harness, by their names or their YAML files.
        require (list[str]): What the result must reach, such as "accuracy>=-2%" or "kl<0.1". Its `passed` tells.
        junit (str): Write how the requirements turned out to this file, as JUnit XML.
        report (str): Write it all up as an HTML page of this name.
        force (bool): Replace another report of that name.
    """
    check_names("evaluate", options, EvaluateKeywords)
    (evaluation,) = _compared(original, _named([compressed]), options).builds.values()
    return evaluation


def compare(
    original: Any, builds: Sequence[Any] | Mapping[str, Any], **options: Unpack[EvaluateKeywords]
) -> Comparison:
    """Evaluate several builds of a model on the same items. The original runs once, and all are timed in turns.

    Args:
        original: As in `evaluate`.
        builds: The compressed models, made by any tool: a list, or a mapping from the names to show.
        **options: Any keyword of `evaluate`.
    """
    check_names("compare", options, EvaluateKeywords)
    if not isinstance(builds, list | tuple | Mapping) or not 1 <= len(builds) <= MAX_BUILDS:
        raise WcompressError(f"Give a list of 1 to {MAX_BUILDS} builds to compare with the original.")
    named = {str(name): each for name, each in builds.items()} if isinstance(builds, Mapping) else _named(builds)
    return _compared(original, named, options)


def _named(builds: Sequence[Any]) -> dict[str, Any]:
    """By the last part of each path, or by as much more as tells them apart."""
    paths = [
        Path(os.path.abspath(each)).parts if isinstance(each, str | PathLike) else ("compressed",) for each in builds
    ]
    depths = range(1, max(map(len, paths)) + 1)
    depth = next(depth for depth in depths if len({path[-depth:] for path in paths}) == len(set(paths)))
    names = ["/".join(path[-depth:]) for path in paths]
    numbered = (name if names.count(name) == 1 else f"{name} {number}" for number, name in enumerate(names, 1))
    return dict(zip(numbered, builds, strict=True))


@leaving_nothing_pinned
def _compared(original: Any, builds: Mapping[str, Any], options: Mapping[str, Any]) -> Comparison:
    request, asked = (
        DataRequest(*map(options.get, ("dataset", "text_field", "samples", "tokens", "tokenizer"))),
        _asked(options),
    )
    if any(a is b for a in _graphs_of(original) for build in builds.values() for b in _graphs_of(build)):
        raise WcompressError(
            "Both arguments are one model: compress_weights works in place. Compress a clone or a deep copy."
        )
    page, junit, force = _checked_outputs(options)
    source = {name: options[name] for name in options.keys() & SourceOptions.__annotations__}
    if any(map(is_module, (original, *builds.values()))):
        copies = request.copies(len(builds))
        found = [
            _of_modules(original, build, own.open(), request.tokenizer, asked, source)
            for build, own in zip(builds.values(), copies, strict=True)
        ]
    else:
        with ExitStack() as stack:
            data, trusted = request.open(), {"trust_remote_code": options.get("trust_remote_code")}
            after = [stack.enter_context(_loaded(build, trusted)) for build in builds.values()]
            found = compare_builds(
                stack.enter_context(_loaded(original, source, request.tokenizer)), after, data, asked
            )
    name = SourceRequest.checked(original, source).name if isinstance(original, str | PathLike) else "The original"
    comparison = Comparison(name, dict(zip(builds, found, strict=True)))
    if junit:
        write_junit(junit, comparison.builds)
    if page:
        write_comparison(page, comparison, force)
    return comparison


def _asked(options: Mapping[str, Any]) -> EvaluationRequest:
    return EvaluationRequest(
        options.get("samples"),
        options.get("tokens"),
        checked_device(options.get("device", "CPU")),
        checked_prompts(options.get("prompts")),
        options.get("context"),
        bool(switch(options.get("quick"), "`quick`")),
        ExecutionRequest.checked({}, options.get("max_memory"), None).max_memory,
        scoring=Scoring.checked(options),
        requirements=requirements_in(options),
    )


def _checked_outputs(options: Mapping[str, Any]) -> tuple[Path | None, Path | None, bool]:
    page, junit = (given_path(options.get(name)) for name in ("report", "junit"))
    force = bool(switch(options.get("force"), "force"))
    if page and junit and real(page) == real(junit):
        raise WcompressError(f"`report` and `junit` share the path {page}. Give each its own.")
    if page:
        check_page(page, force)
    if junit:
        check_junit(junit)
    for file in filter(None, (page, junit)):
        check_writable(file)
    return page, junit, force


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
    found = compare_modules(ModuleTarget(original), ModuleTarget(compressed), data, tokenizer, asked)
    return replace(found, requirements=checked_against(found, asked.requirements))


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
