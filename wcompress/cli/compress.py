"""`wcompress compress`."""

import re
import time
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import pipeline
from ..calibration.method import Effort, MethodOptions
from ..data.dataset import open_dataset
from ..files.output import check_output, write_folder
from ..files.source import ModelFiles, open_source
from ..graph.target import GraphTarget
from ..hardware import HARDWARE
from ..integrations.optimum_config import OPTIMUM_DATASETS
from ..options import Rule
from ..plan import Plan
from ..plan_file import read_plan
from ..primitives.engine import Engine
from ..primitives.errors import WcompressError, one_of, plain_name
from ..recipe import PlanOptions, Recipe
from ..report import Report
from ..terminal import size_text

if TYPE_CHECKING:
    from ..evaluation.result import Evaluation

_RULE = re.compile(r"(?P<pattern>.+)=\s*(?P<mode>[\w-]+)\s*(:\s*(?P<size>-?\d+)\s*)?", re.DOTALL)


@dataclass(frozen=True)
class Written:
    report: Report
    output: Path
    file_bytes: int
    evaluation: "Evaluation | None"

    def to_dict(self) -> dict[str, Any]:
        evaluation = {"evaluation": self.evaluation.to_dict()} if self.evaluation else {}
        return {"output": str(self.output), "file_bytes": self.file_bytes, **self.report.to_dict(), **evaluation}

    def __str__(self) -> str:
        written = f"{self.report}\nWrote {self.output} ({size_text(self.file_bytes)})."
        return f"{written}\n\n{self.evaluation}" if self.evaluation else written


def run(args: Namespace) -> Plan | Written:
    options, method = _checked(args)
    engine = Engine.open(keeps_outputs=True, backend=args.backend, device=args.device, threads=args.threads)
    with open_source(args.source, args.task, args.trust_remote_code) as source:
        parts = source.read()
        started = time.perf_counter()
        target = GraphTarget(parts, source.folder, args.trust_remote_code)
        choices = pipeline.choose(target, engine, args.plan, **options)
        if args.save_plan or args.dry_run:
            plan = pipeline.as_plan(target, choices)
            if args.save_plan:
                plan.save(args.save_plan)
            if args.dry_run:
                return plan
        report = pipeline.run(target, choices, engine, started, Recipe.checked(**options).adapter_rank, **method)
        written = write_folder(args.output, source, parts, report, args.trust_remote_code)
        evaluation = None
        if args.evaluate:
            evaluation = _evaluation(source, written, report, args)
    return Written(report, args.output, written.size, evaluation)


def _evaluation(original: ModelFiles, compressed: ModelFiles, report: Report, args: Namespace) -> "Evaluation":
    from ..evaluation.evaluate import compare
    from ..running.bundle import Bundle

    named = args.eval_dataset or _dataset(args)
    data = None if named is None else open_dataset(named, args.text_field)
    if data is not None and report.calibration and not args.eval_dataset:
        data = replace(data, name=f"{data.name} (which calibration saw too)")
    try:
        before, after = (Bundle.of_files(files, args.trust_remote_code) for files in (original, compressed))
        return compare(before, after, data, args.samples, args.tokens, "CPU")
    except WcompressError as error:
        raise WcompressError(f"{args.output} is written, but evaluating it failed. {error}") from None


def _checked(args: Namespace) -> tuple[PlanOptions, MethodOptions]:
    """Everything that can be refused before an export, which may take minutes."""
    options = PlanOptions(
        mode=_mode(args),
        ratio=args.ratio,
        group_size=args.group_size,
        all_layers=args.all_layers,
        backup_mode=args.backup_precision,
        rules=[_rule(text) for text in args.rule],
        for_device=args.for_device,
    )
    Recipe.checked(**options)
    if args.plan:
        read_plan(args.plan)
    if args.output is None and not args.dry_run:
        raise WcompressError("Name the folder to write with -o DIR, or pass --dry-run.")
    if args.dry_run and args.evaluate:
        raise WcompressError("--dry-run writes no model, so --evaluate cannot go with it.")
    if not args.dry_run:
        check_output(args.output, args.source, args.force)
    if args.save_plan and args.save_plan.exists():
        _check_replaceable(args.save_plan, args.force)
    if args.save_plan and not args.dry_run and args.save_plan.resolve().is_relative_to(args.output.resolve()):
        raise WcompressError("The output folder is replaced as a whole. Save the plan outside it.")
    if args.eval_dataset and not args.evaluate:
        raise WcompressError("--eval-dataset is for --evaluate. Pass that too.")
    for named in filter(None, (_dataset(args), args.eval_dataset)):
        open_dataset(named, args.text_field)
    return options, _method(args)


def _dataset(args: Namespace) -> str | None:
    is_local = args.dataset is None or Path(args.dataset).exists()
    return args.dataset if is_local else OPTIMUM_DATASETS.get(args.dataset, args.dataset)


def _method(args: Namespace) -> MethodOptions:
    method = MethodOptions(
        effort=args.effort,
        text_field=args.text_field,
        subset_size=args.samples,
        tokens=args.tokens,
        awq=args.awq,
        scale_estimation=args.scale_estimation,
        gptq=args.gptq,
        lora_correction=args.lora_correction,
    )
    # Under min/max rounding, a dataset beside --evaluate is for that alone.
    if not (args.evaluate and not args.eval_dataset and Effort.of(True, 1, **method).method.is_plain):
        method["dataset"] = _dataset(args)
    Effort.of(True, 1, **method)
    return method


def _check_replaceable(plan: Path, force: bool) -> None:
    try:
        read_plan(plan)
    except WcompressError:
        raise WcompressError(f"{plan} exists, and is not a plan. Choose another name.") from None
    if not force:
        raise WcompressError(f"{plan} exists. Pass --force to replace it.")


def _mode(args: Namespace) -> str | None:
    if args.mode is not None:
        if args.weight_format or args.sym:
            raise WcompressError("--mode says all that --weight-format and --sym do. Give one or the other.")
        return str(args.mode)
    if args.weight_format is None and not args.sym:
        return None
    hardware = HARDWARE[one_of(args.for_device or "cpu", HARDWARE, "--for")]
    if plain_name(args.weight_format) in ("fp32", "fp16", "mxfp4", "nf4", "cb4"):
        raise WcompressError(f"--weight-format {args.weight_format} is not supported yet. Valid values: int8, int4.")
    width = one_of(args.weight_format or hardware.default_mode.partition("_")[0], ("int8", "int4"), "--weight-format")
    return f"{width}_{'sym' if args.sym or hardware.symmetric_only else 'asym'}"


def _rule(text: str) -> Rule:
    if not (match := _RULE.fullmatch(text)):
        raise WcompressError(
            f"--rule {text!r} must be PATTERN=MODE or PATTERN=MODE:GROUP, as in down_proj=int4_sym:32."
        )
    return Rule(match["pattern"].strip(), match["mode"], int(match["size"]) if match["size"] else None)
