"""From a model's files to a compressed model's, a block at a time: all that `wcompress compress` does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from os import PathLike
from typing import Any, Unpack

from ..core.plan import Plan
from ..core.report import Curve
from ..data.request import DataRequest
from ..evaluation.request import ScoringOptions
from ..frameworks.openvino.target import GraphTarget
from ..ir.files import ModelFiles
from ..primitives.errors import WcompressError, switch
from ..quantization import pipeline
from ..quantization.job import Job, prepare
from ..quantization.preflight import with_memory_checked
from ..quantization.request.compression import CompressionRequest
from ..resources.job import Disk, Resources
from ..sources.request import SourceRequest
from ..system.digest import digest
from ..system.pages import mapped
from ..system.pinned import leaving_nothing_pinned
from .floats import export_floats
from .keywords import Call, CheckpointKeywords, check_names, named_dataset, parsed
from .open import Input, open_input
from .outputs import Judging, Location, OutputRequest
from .weight_format import FLOAT_FORMATS, mode_of
from .writing import CheckpointResult, judge_for, record_of, save_plan, with_notes, write_model


@leaving_nothing_pinned
def compress_checkpoint(
    source: Location, output: Location, mode: str | None = None, **options: Unpack[CheckpointKeywords]
) -> CheckpointResult:
    """Compress a model's files into a folder that optimum-intel and OpenVINO GenAI load, as `wcompress compress` does.

    It needs memory for one block of the model, and not for all of it. If it is stopped, the same call goes on from
    where it was.

    Args:
        source: A Hugging Face id; the folder of a checkpoint, a LoRA adapter or an exported model; a .wcz archive; or a
            .gguf, .xml, .onnx or .tflite file. A GGUF file on Hugging Face is "owner/repository/file.gguf".
        output: The folder to write, or the name of a .wcz archive.
        mode: `INT8_ASYM` (the default), `INT4_ASYM`, or any other `CompressWeightsMode`.
        **options: Any keyword of `compress_weights`, and those below.

    Keyword Args:
        revision (str): A branch, tag or commit of a model on Hugging Face.
        subfolder (str): Where the model lies in its repository or folder.
        variant (str): Which weights to read, such as "fp16" for model.fp16.safetensors.
        adapter (str): The folder or Hugging Face id of a PEFT LoRA adapter to merge into the checkpoint.
        task (str): The task to export a checkpoint for. By default it is found from the model.
        exporter (str): "direct" or "optimum". By default a model is built directly if it is understood.
        isolated_export (bool): Let uv install the packages that optimum needs for this model, apart from yours.
        trust_remote_code (bool): Allow code from the model's repository.
        force (bool): Replace the outputs that exist. Other files beside them stay.
        copy (list[str]): Patterns of the source's files to copy, beside those that loaders read.
        disable_convert_tokenizer (bool): Write no tokenizer IR, which only OpenVINO GenAI needs.
        save_plan (str): Write the plan to this file too.
        weight_format (str): In place of `mode`, as optimum-cli spells it. "fp16" and "fp32" give a float model.
        evaluate (bool): Compare the result with the original.
        report (str): Do that, and write it all up as an HTML page of this name.
        eval_dataset (Any): The data to compare on. By default it is `dataset`, if there is one.
        prompts (list[str]): Prompts for both models to answer in that comparison.
        max_drop (str): Make the smallest model whose score on `eval_dataset` or `tasks` is within this drop, such as
            "2%". Its items are never calibrated on.
        require (list[str]): What the result must reach, as in `evaluate`, whose `answer_field`, `match`, `system`,
            `max_new_tokens`, `tasks` and `junit` are taken too. The model is written in any case.
        sweep (bool): Also measure the KL divergence at several sizes.
        max_memory (str | int): A size such as "4GB". Past it, activations go to disk, and a job that cannot fit is
            refused.
        work_dir (str): Where the work is kept meanwhile. By default it lies beside the output.
        ray_address (str): The HOST:PORT of a running Ray cluster that is to solve the weights.
    """
    check_names("compress_checkpoint", options, CheckpointKeywords)
    is_implied = any(options.get(name) is not None for name in ("report", "require", "max_drop", "tasks"))
    compares = bool(switch(options.get("evaluate"), "evaluate") or is_implied)
    sweeps, eval_dataset = bool(switch(options.get("sweep"), "sweep")), named_dataset(options.get("eval_dataset"))
    for name in ("eval_dataset", "prompts", *ScoringOptions.__annotations__):
        if options.get(name) is not None and not compares:
            raise WcompressError(f"`{name}` is for `evaluate` and `report`. Pass one of them too.")
    if options.get("weight_format") is not None:
        if mode is not None:
            raise WcompressError("`mode` says all that `weight_format` does. Give one or the other.")
        if (mode := mode_of(options["weight_format"], False, options.get("for_device"))) in FLOAT_FORMATS:
            return export_floats(source, output, mode, options, compares)
    call = parsed(mode, options, sweeps, evaluates_on_data=compares and eval_dataset is None)
    call, judging = _with_judging(call, eval_dataset, options) if compares else (call, None)
    with _opened(source, output, call, judging, options) as opened:
        read, request, sweeping = opened.read, replace(call.compression, is_timed_later=compares), None
        budget = request.recipe.budget
        max_drop = budget.limit if budget and budget.kind == "max_drop" else None
        judge = judge_for(opened.outputs, read.source.files, max_drop)
        if judge and max_drop:
            request = replace(request, data=judge.apart(request.data), drop_of=judge.drop_of)
        if sweeps:  # it is a job of its own, so that it changes nothing in the model that is written
            for_sweep, data = request.data.copies(2)
            sweeping = with_memory_checked(opened.job(replace(request, data=for_sweep)))
            request = replace(request, data=data, sweeps=False)
        compares_for = "`report`" if opened.outputs.page else "`evaluate`" if compares else None
        job = with_memory_checked(opened.job(request), compares_for)
        if job.strategy.is_long or sweeping:  # a fault of the tokenizer must not wait for the end
            read.tokenizer.wait()
        read.source.stamps.check()
        curve = pipeline.sweep(sweeping) if sweeping else None
        report = pipeline.compress(job, lambda report: call.receive(with_notes(report, read.source)))
        record = record_of(opened.outputs.source, read.source, report, curve)
        threads = call.execution.engine.get("threads")
        return write_model(opened.outputs, record, Plan(report.weights), read, opened.target, threads, judge=judge)


@leaving_nothing_pinned
def plan_checkpoint(source: Location, mode: str | None, options: Mapping[str, Any]) -> Plan:
    call = parsed(mode, options)
    with _opened(source, None, call, None, options) as opened:
        plan = pipeline.plan(with_memory_checked(opened.job(call.compression), solves=False))
        save_plan(opened.outputs, plan)
        return plan


@leaving_nothing_pinned
def sweep_checkpoint(source: Location, mode: str | None, options: Mapping[str, Any]) -> Curve:
    call = parsed(mode, options, sweeps=True)
    with _opened(source, None, call, None, options) as opened:
        return pipeline.sweep(with_memory_checked(opened.job(call.compression)))


def _with_judging(call: Call, eval_dataset: Any, options: Mapping[str, Any]) -> tuple[Call, Judging]:
    """Under min/max rounding, the one dataset is for judging alone."""
    request, data = call.compression, call.compression.data
    judging = partial(Judging.of, options=options, max_memory=call.execution.max_memory)
    if eval_dataset is not None or options.get("max_drop") is not None:
        is_same = data.location is not None and data.location == replace(data, dataset=eval_dataset).location
        return call, replace(judging(replace(data, dataset=eval_dataset)), seen_by="calibration" if is_same else None)
    if not request.uses_data:
        return replace(call, compression=replace(request, data=DataRequest())), judging(data)
    if isinstance(data.dataset, Iterator):
        raise WcompressError("Calibration uses up a dataset that is an iterator. Give a list, or an `eval_dataset`.")
    return call, replace(judging(data), seen_by="calibration")


@dataclass(frozen=True)
class _Opened:
    outputs: OutputRequest
    read: Input
    target: GraphTarget
    resources: Resources

    def job(self, request: CompressionRequest) -> Job:
        job = prepare(self.target, request, self.resources)
        if job.draft.shortfall:  # it would stay wider than was asked, since it is compressed already
            raise WcompressError(job.draft.shortfall)
        self.target.check_values(job.unrounded_weights, self.read.source.label)
        return job


@contextmanager
def _opened(
    location: Location, output: Location | None, call: Call, judging: Judging | None, options: Mapping[str, Any]
) -> Iterator[_Opened]:
    """Everything that can be refused is refused before the export, which may take minutes."""
    source = SourceRequest.checked(location, options)
    data, plan = call.compression.data, options.get("plan")
    others = [data.location, plan if isinstance(plan, str | PathLike) else None]
    outputs = OutputRequest.checked(source, output, options, others, judging, call.compression.settings)
    data.check_location()
    engine = call.execution.open_engine()
    with (
        call.execution.open_executor(engine) as executor,
        outputs.work_folder() as work,
        open_input(outputs, work.scratch, defers=True) as read,
    ):
        files = read.source.files
        target = GraphTarget(read.parts, files.folder, source.trust_remote_code, read.source.label)
        disk = Disk(work, call.execution.max_memory, cache(partial(_digest_of, files, target)))
        yield _Opened(outputs, read, target, Resources(engine, executor, disk))


def _digest_of(files: ModelFiles, target: GraphTarget) -> str:
    """The files give the graphs, and the constants their values, wherever those are stored."""
    return digest(chain(map(mapped, files.parts.values()), target.constants()))
