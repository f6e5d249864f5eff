"""`compress_weights`, its dry run, and the sweep over sizes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar, Unpack

from ..core.options import CompressionFormat, Rule
from ..core.plan import Plan
from ..core.report import Curve, Report
from ..frameworks.open import open_target
from ..primitives.engine import EngineOptions
from ..quantization import pipeline
from ..quantization.job import Job, prepare
from ..quantization.request.compression import PlanSource
from ..resources.job import Resources
from .keywords import Call, Keywords, PathKeywords, PlanKeywords, check_names, parsed

Model = TypeVar("Model")


def compress_weights(
    model: Model,
    mode: str | None = None,
    *,
    ratio: float | None = None,
    group_size: int | None = None,
    ignored_scope: Any = None,
    all_layers: bool | None = None,
    backup_mode: str | None = None,
    target_size: str | int | None = None,
    bits: float | None = None,
    max_kl: float | None = None,
    fit_memory: str | int | None = None,
    context: int | None = None,
    effort: str | None = None,
    rules: Iterable[Rule] | None = None,
    plan: PlanSource = None,
    for_device: str | Sequence[str] | None = None,
    dq_group_size: int | None = None,
    quant_mode: str | None = None,
    prefer: str | None = None,
    quantization_config: Any = None,
    on_report: Callable[[Report], object] | None = None,
    dataset: Any = None,
    sensitivity_metric: str | None = None,
    subset_size: int | None = None,
    tokens: int | None = None,
    text_field: str | None = None,
    tokenizer: Any = None,
    awq: bool | None = None,
    scale_estimation: bool | None = None,
    gptq: bool | None = None,
    lora_correction: bool | None = None,
    keep_activations: bool | None = None,
    compression_format: str = CompressionFormat.DQ,
    advanced_parameters: Any = None,
    **engine_options: Unpack[EngineOptions],
) -> Model:
    """Compress a model's weights in place, and return the model. After an error it is as it was.

    Args:
        model: An `openvino.Model`, an optimum-intel model or pipeline, or a `torch.nn.Module`.
        mode: `INT8_ASYM` (the default), `INT4_ASYM`, or any other `CompressWeightsMode`.
        ratio: The share of the values that get 4 bits. It goes to the weights that lose least.
        group_size: How many values share a scale; -1 for a whole channel. By default, one that fits each weight.
        ignored_scope: An `IgnoredScope` of nodes whose weights stay as they are.
        all_layers: Give 4 bits to embeddings and the last MatMul too.
        backup_mode: For the weights that do not get 4 bits: a `BackupMode`, "int8_asym" by default.
        target_size, bits, max_kl: Give each weight the scheme that serves best, for a size of the .bin files (bytes, or
            text such as "75MB"), an average width, or a KL divergence on held-out data.
        fit_memory, context: Do that for the memory, such as "8GB", in which OpenVINO GenAI is to run a language model
            on so many tokens (4096 by default).
        effort: "fast" is the min/max rule, and the default for int8. "balanced", the default otherwise, probes the
            model, balances channels and searches the scales. "best" adds GPTQ and rotation.
        rules: `Rule`s that set the mode and group size of chosen weights.
        plan: A `Plan`, or the path of a saved one, to replay.
        for_device: "cpu", "gpu" or "npu": where the result will run. For several, give a list or "cpu,gpu,npu".
        dq_group_size: The group size in which the runtime is to quantize activations; 0 for not at all.
        quant_mode: "int8" rounds the layers' inputs too, as `quantize` does.
        prefer: "speed" gives the model that is fastest on this machine's CPU within `max_kl`, or else within the loss
            of `mode` at the default effort. For a decoder that is `INT4_ASYM` by default. Any other gets static int8.
        quantization_config: optimum's `OVWeightQuantizationConfig`, in place of the arguments that it holds.
        on_report: Receives the `Report`. By default its summary is shown if there is a terminal.
        dataset: Calibration data: a file, folder or Hugging Face dataset; a list of texts; or a `Dataset` or list of
            the model's inputs. None is needed.
        subset_size: How many windows of text, or items, to calibrate on.
        tokens: The length of a window of text.
        text_field: The field or column that holds the text.
        tokenizer: One of transformers', or its folder, for a model that has none beside it.
        awq, scale_estimation, gptq, lora_correction: Add balancing, the search, GPTQ or low-rank adapters to the
            effort's steps, or with False take them away.
        keep_activations: Use only the steps that leave every layer's inputs and outputs as they were, so that
            run-time LoRA adapters and EAGLE drafts of the original still fit.
        engine_options: `backend`, `device` and `threads` say what does the work. Each environment toggle is
            overridden by its name in lower case.

    The other arguments are NNCF's; docs/from-nncf.md says which are supported.
    """
    options = {name: value for name, value in locals().items() if name in Keywords.__annotations__} | engine_options
    check_names("compress_weights", options, Keywords)
    call, job = _in_memory(model, mode, options)
    pipeline.compress(job, call.receive)
    return model


def plan_compression(model: Any, mode: str | None = None, **options: Unpack[PlanKeywords]) -> Plan:
    """What compressing would make of each weight. Nothing is changed, and `on_report` is not called.

    The weights are read only for a budget or a `ratio`.

    Args:
        model: Any model that `compress_weights` takes, or any source that `compress_checkpoint` takes.
        mode: As for `compress_weights`.
        **options: Any keyword of `compress_weights`. A source also takes those of `compress_checkpoint` from `revision`
            to `save_plan`, and `max_memory`, `work_dir` and `ray_address`.
    """
    check_names("plan_compression", options, PlanKeywords if _is_named(model) else Keywords)
    if not _is_named(model):
        return pipeline.plan(_in_memory(model, mode, options)[1])
    from .checkpoint import plan_checkpoint  # it imports OpenVINO, which a Torch module does without

    return plan_checkpoint(model, mode, options)


def sweep(model: Any, mode: str | None = None, **options: Unpack[PathKeywords]) -> Curve:
    """The KL divergence that compressing reaches at several sizes. Nothing is changed, and `on_report` is not called.

    Args:
        model: Any model that `compress_weights` takes, or any source that `compress_checkpoint` takes.
        mode: The format that takes the place of the 2 and 4-bit integers.
        **options: Any keyword of `compress_weights`. A source also takes those of `compress_checkpoint` from `revision`
            to `trust_remote_code`, and `max_memory`, `work_dir` and `ray_address`.
    """
    check_names("sweep", options, PathKeywords if _is_named(model) else Keywords)
    if not _is_named(model):
        return pipeline.sweep(_in_memory(model, mode, options, sweeps=True)[1])
    from .checkpoint import sweep_checkpoint

    return sweep_checkpoint(model, mode, options)


def _is_named(model: object) -> bool:
    return isinstance(model, str | PathLike)


def _in_memory(model: Any, mode: str | None, options: Mapping[str, Any], sweeps: bool = False) -> tuple[Call, Job]:
    own = {} if options.get("tokenizer") is not None else {"tokenizer": getattr(model, "tokenizer", None)}
    call = parsed(mode, {**options, **own}, sweeps)
    target = open_target(model)
    return call, prepare(target, call.compression, Resources.local(call.execution.open_engine(target.device)))
