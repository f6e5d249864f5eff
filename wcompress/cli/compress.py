"""`wcompress compress`."""

import re
from argparse import Namespace
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..archive.packing import check_archive_output, folder_for, pack
from ..calibration.method import Effort, MethodOptions
from ..data.dataset import open_dataset
from ..files.output import check_output, write_folder
from ..files.pages import mapped
from ..files.source import ModelFiles, names_archive, open_source
from ..graph.target import GraphTarget
from ..hardware import HARDWARE
from ..integrations.optimum_config import OPTIMUM_DATASETS
from ..options import Rule
from ..pipeline import Job, Request
from ..plan import Plan
from ..plan_file import read_plan
from ..primitives.engine import Engine
from ..primitives.errors import WcompressError, one_of
from ..primitives.formats import FORMATS
from ..recipe import PlanOptions
from ..record.file import Record, versions, write_record
from ..record.page import check_page, write_page
from ..report import Curve
from ..terminal import size_text
from ..work.encoding import digest
from ..work.folder import WorkFolder
from ..work.resources import Disk, Resources
from .resources import max_memory, open_executor, open_work_folder, work_folder_of

_WIDTHS = ("int8", "int4", *(name for name, fmt in FORMATS.items() if fmt.table is not None))
_RULE = re.compile(r"(?P<pattern>.+)=\s*(?P<mode>[\w-]+)\s*(:\s*(?P<size>-?\d+)\s*)?", re.DOTALL)


@dataclass(frozen=True)
class Written:
    record: Record
    output: Path
    file_bytes: int  # of the weights, or of the whole archive
    page: Path | None

    def to_dict(self) -> dict[str, Any]:
        record = self.record
        extras = {
            name: part.to_dict() for name, part in (("evaluation", record.evaluation), ("curve", record.curve)) if part
        }
        return {"output": str(self.output), "file_bytes": self.file_bytes, **record.report.to_dict(), **extras}

    def __str__(self) -> str:
        record, page = self.record, f" and {self.page}" if self.page else ""
        written = f"{record.report}\nWrote {self.output} ({size_text(self.file_bytes)}){page}."
        return "\n\n".join(map(str, filter(None, (record.curve, written, record.evaluation))))


def run(args: Namespace) -> Plan | Curve | Written:
    request = _checked(args)
    engine = Engine.open(keeps_outputs=True, backend=args.backend, device=args.device, threads=args.threads)
    with (
        open_executor(args, engine) as executor,
        open_work_folder(args) as work,
        open_source(args.source, args.task, args.trust_remote_code, work.scratch) as source,
    ):
        target = GraphTarget(source.read(), source.folder, args.trust_remote_code)
        disk = Disk(work, max_memory(args), cache(partial(_digest_of, source, target)))
        job = Job(target, engine, request, Resources(engine, executor, disk))
        job.check_memory("--report" if args.report else "--evaluate" if args.evaluate else None, not args.dry_run)
        if args.dry_run:
            plan = job.plan()
            if args.save_plan:
                plan.save(args.save_plan)
            return plan
        curve = job.sweep() if args.sweep else None
        if curve is not None and args.output is None:
            return curve
        record = Record(_model_name(args.source), versions(), source.size, 0, job.run(), curve=curve)
        with folder_for(args.output) as folder:
            record, size = _write(record, source, target, folder, work, args)
    if args.report:
        write_page(args.report, record)
    return Written(record, args.output, size, args.report)


def _digest_of(source: ModelFiles, target: GraphTarget) -> str:
    """The files give the graphs, and the constants their values, wherever those are stored."""
    return digest(chain(map(mapped, source.parts.values()), target.constants()))


def _write(
    record: Record, source: ModelFiles, target: GraphTarget, folder: Path, work: WorkFolder, args: Namespace
) -> tuple[Record, int]:
    """The record as it ends up, and the output's size. The output is written even if evaluating it fails."""

    def add_record(draft: ModelFiles) -> None:
        write_record(draft.folder or folder, replace(record, file_bytes=draft.size))
        work.claim(draft.folder or folder)

    written = write_folder(
        folder, source, target.parts, record.report, args.trust_remote_code, add_record, target.shelf
    )
    record, size = replace(record, file_bytes=written.size), written.size
    try:
        if args.save_plan:
            Plan(record.report.weights).save(args.save_plan)
        if args.evaluate or args.report:
            record = _evaluated(record, source, written, args)
            write_record(folder, record)
    finally:
        if names_archive(args.output):
            size = pack(folder, args.output, threads=args.threads, force=args.force).archive_bytes
    return record, size


def _model_name(source: str) -> str:
    """A folder may be shared, so its record holds no path."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else source


def _evaluated(record: Record, original: ModelFiles, compressed: ModelFiles, args: Namespace) -> Record:
    from ..evaluation.answers import answers
    from ..evaluation.evaluate import compare
    from ..running.bundle import Bundle

    named = args.eval_dataset or _dataset(args)
    data = None if named is None else open_dataset(named, args.text_field)
    if data is not None and record.report.calibration and not args.eval_dataset:
        data = replace(data, name=f"{data.name} (which calibration saw too)")
    try:
        before, after = (Bundle.of_files(files, args.trust_remote_code) for files in (original, compressed))
        evaluation = compare(before, after, data, args.samples, args.tokens, "CPU")
        return replace(record, evaluation=evaluation, answers=answers(before, after) if args.report else ())
    except WcompressError as error:
        raise WcompressError(f"{args.output} is written, but evaluating it failed. {error}") from None


def _checked(args: Namespace) -> Request:
    """Everything that can be refused before an export, which may take minutes."""
    options = PlanOptions(
        mode=_mode(args),
        ratio=args.ratio,
        group_size=args.group_size,
        all_layers=args.all_layers,
        backup_mode=args.backup_precision,
        sensitivity_metric=args.sensitivity_metric,
        advanced_parameters=None if args.codebook is None else {"codebook": args.codebook},
        rules=[_rule(text) for text in args.rule],
        for_device=args.for_device,
        target_size=args.target_size,
        bits=args.bits,
        max_kl=args.max_kl,
    )
    request = Request.checked(options, _method(args), args.plan, args.sweep)
    _check_outputs(args)
    max_memory(args)
    if args.eval_dataset and not (args.evaluate or args.report):
        raise WcompressError("--eval-dataset is for --evaluate and --report. Pass one of them too.")
    for named in filter(None, (_dataset(args), args.eval_dataset)):
        open_dataset(named, args.text_field)
    return request


def _check_outputs(args: Namespace) -> None:
    force = args.force
    if args.output is None and not (args.dry_run or args.sweep):
        raise WcompressError("Name the folder to write with -o DIR, or pass --dry-run or --sweep.")
    if args.dry_run or args.output is None:
        writes_none = "--dry-run" if args.dry_run else "--sweep without -o"
        for flag in ("evaluate", "report", "sweep" if args.dry_run else "save_plan"):
            if getattr(args, flag):
                raise WcompressError(f"{writes_none} writes no model, so --{flag.replace('_', '-')} cannot go with it.")
    else:
        force = force or work_folder_of(args).owns_output
        (check_archive_output if names_archive(args.output) else check_output)(args.output, args.source, force)
        if args.save_plan and args.save_plan.resolve().is_relative_to(args.output.resolve()):
            raise WcompressError("The output folder is replaced as a whole. Save the plan outside it.")
    if args.save_plan and args.save_plan.exists():
        _check_replaceable(args.save_plan, force)
    if args.report:
        check_page(args.report)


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
    allocates = any((args.target_size, args.bits, args.max_kl, args.sweep, args.sensitivity_metric))
    only_evaluates = (args.evaluate or args.report) and not (args.eval_dataset or allocates)
    if not (only_evaluates and Effort.of(method).method.is_plain):
        method["dataset"] = _dataset(args)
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
    width = one_of(args.weight_format or hardware.default_mode.partition("_")[0], _WIDTHS, "--weight-format")
    if width in FORMATS:  # it is symmetric already
        return width
    return f"{width}_{'sym' if args.sym or hardware.symmetric_only else 'asym'}"


def _rule(text: str) -> Rule:
    if not (match := _RULE.fullmatch(text)):
        raise WcompressError(
            f"--rule {text!r} must be PATTERN=MODE or PATTERN=MODE:GROUP, as in down_proj=int4_sym:32."
        )
    return Rule(match["pattern"].strip(), match["mode"], int(match["size"]) if match["size"] else None)
