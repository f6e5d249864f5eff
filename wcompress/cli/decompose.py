"""`wcompress decompose`."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from .. import pipeline
from ..archive.packing import check_archive_output, folder_for, pack
from ..calibration.method import MethodOptions
from ..data.dataset import open_dataset
from ..decomposition.graph import GraphNetwork
from ..decomposition.job import Job, then_compressed
from ..decomposition.request import Request
from ..evaluation.evaluate import compare
from ..files.output import check_output, write_folder
from ..files.source import ModelFiles, names_archive, open_source
from ..graph.target import GraphTarget
from ..options import IgnoredScope
from ..plan import Plan
from ..primitives.errors import WcompressError
from ..primitives.formats import format_of
from ..recipe import PlanOptions
from ..record.file import Record, versions, write_record
from ..record.page import check_page, write_page
from ..running.bundle import Bundle
from ..scope import compiled, names_of
from .compress import Written, _check_replaceable, _model_name


def run(args: Namespace) -> Plan | Written:
    request, rounding = _checked(args)
    with open_source(args.source, args.task, args.trust_remote_code) as source:
        parts = source.read()
        target = GraphTarget(parts, source.folder, args.trust_remote_code)
        job = Job(GraphNetwork(target), replace(request, scope=_ignored(target, args.ignore)))
        if args.dry_run:
            plan = job.plan()
            if args.save_plan:
                plan.save(args.save_plan)
            return plan
        report = decomposed = job.run()
        if rounding is not None:
            target = GraphTarget(parts, source.folder, args.trust_remote_code)
            rounded = pipeline.Job(target, pipeline.open_engine(target), rounding).run()
            report = then_compressed(job.timed_again(decomposed), rounded)
        record = Record(_model_name(args.source), versions(), source.size, 0, report)
        with folder_for(args.output) as folder:

            def add_record(draft: ModelFiles) -> None:
                write_record(draft.folder or folder, replace(record, file_bytes=draft.size))

            written = write_folder(folder, source, parts, report, args.trust_remote_code, add_record)
            record, size = replace(record, file_bytes=written.size), written.size
            try:
                if args.save_plan:
                    Plan(decomposed.weights).save(args.save_plan)
                if args.evaluate or args.report:
                    record = _evaluated(record, source, written, folder, args)
            finally:
                if names_archive(args.output):
                    size = pack(folder, args.output, force=args.force).archive_bytes
    if args.report:
        write_page(args.report, record)
    return Written(record, args.output, size, args.report)


def _ignored(target: GraphTarget, patterns: list[str]) -> IgnoredScope:
    """As in a rule, a pattern is searched for anywhere in the name of a weight or of a node that reads it."""
    names = []
    for pattern in patterns:
        if not (found := [site.name for site in target.sites if any(map(compiled(pattern).search, names_of(site)))]):
            raise WcompressError(f"--ignore {pattern!r} matches no weight. `wcompress inspect` lists them.")
        names += found
    return IgnoredScope(names)


def _evaluated(record: Record, original: ModelFiles, result: ModelFiles, folder: Path, args: Namespace) -> Record:
    data = open_dataset(named) if (named := args.eval_dataset or args.dataset) else None
    if data is not None and not args.eval_dataset:
        data = replace(data, name=f"{data.name} (which the fit saw too)")
    try:
        before, after = (Bundle.of_files(files, args.trust_remote_code) for files in (original, result))
        record = replace(record, evaluation=compare(before, after, data, args.samples, None, args.device))
    except WcompressError as error:
        raise WcompressError(f"{args.output} is written, but evaluating it failed. {error}") from None
    write_record(folder, record)
    return record


def _checked(args: Namespace) -> tuple[Request, pipeline.Request | None]:
    """Everything that can be refused before an export and a fit, which take minutes."""
    goals = {"speedup": args.speedup, "ratio": args.ratio, "max_error": args.max_error, "ranks": args.plan}
    request = Request.checked(**goals, dataset=args.dataset, samples=args.samples, device=args.device)
    if args.dry_run:
        for flag in filter(vars(args).get, ("mode", "evaluate", "report")):
            raise WcompressError(f"--dry-run writes no model, so --{flag} cannot go with it.")
    elif args.output is None:
        raise WcompressError("Name the folder to write with -o DIR, or pass --dry-run.")
    else:
        (check_archive_output if names_archive(args.output) else check_output)(args.output, args.source, args.force)
        if args.save_plan and args.save_plan.resolve().is_relative_to(args.output.resolve()):
            raise WcompressError("The output folder is replaced as a whole. Save the plan outside it.")
    if args.save_plan and args.save_plan.exists():
        _check_replaceable(args.save_plan, args.force)
    if args.report:
        check_page(args.report)
    if args.eval_dataset:
        if not (args.evaluate or args.report):
            raise WcompressError("--eval-dataset is for --evaluate and --report. Pass one of them too.")
        open_dataset(args.eval_dataset)
    for pattern in args.ignore:
        compiled(pattern)
    if args.mode is None:
        return request, None
    method = MethodOptions(dataset=None if format_of(args.mode, "--mode").is_int8 else args.dataset)
    return request, pipeline.Request.checked(PlanOptions(mode=args.mode), method, None)
