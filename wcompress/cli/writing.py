"""What the commands that write a model share: checking where it goes, and putting it there with its record."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..archive.packing import check_archive_output, folder_for, pack
from ..files.output import check_output, write_folder
from ..files.source import ModelFiles, names_archive
from ..graph.target import GraphTarget
from ..plan import Plan
from ..plan_file import read_plan
from ..primitives.errors import WcompressError
from ..record.file import Record, write_record
from ..record.page import check_page, write_page
from ..terminal import size_text
from ..work.folder import WorkFolder

if TYPE_CHECKING:
    from ..running.bundle import Bundle

Evaluator = Callable[[Record, "Bundle", "Bundle"], Record]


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


def check_outputs(args: Namespace, force: bool, writes_model: bool) -> None:
    if writes_model:
        (check_archive_output if names_archive(args.output) else check_output)(args.output, args.source, force)
        if args.save_plan and args.save_plan.resolve().is_relative_to(args.output.resolve()):
            raise WcompressError("The output folder is replaced as a whole. Save the plan outside it.")
    if args.save_plan and args.save_plan.exists():
        _check_replaceable(args.save_plan, force)
    if args.report:
        check_page(args.report)
    if args.eval_dataset and not (args.evaluate or args.report):
        raise WcompressError("--eval-dataset is for --evaluate and --report. Pass one of them too.")


def _check_replaceable(plan: Path, force: bool) -> None:
    try:
        read_plan(plan, ranked=True)
    except WcompressError:
        raise WcompressError(f"{plan} exists, and is not a plan. Choose another name.") from None
    if not force:
        raise WcompressError(f"{plan} exists. Pass --force to replace it.")


def model_name(source: str) -> str:
    """A folder may be shared, so its record holds no path."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else source


def write_model(
    args: Namespace,
    record: Record,
    plan: Plan,
    source: ModelFiles,
    target: GraphTarget,
    evaluated: Evaluator,
    work: WorkFolder | None = None,
) -> Written:
    """The output is written even if evaluating it fails."""
    with folder_for(args.output) as folder:

        def add_record(draft: ModelFiles) -> None:
            write_record(draft.folder or folder, replace(record, file_bytes=draft.size))
            if work is not None:
                work.claim(draft.folder or folder)

        trusted = args.trust_remote_code
        written = write_folder(folder, source, target.parts, record.report, trusted, add_record, target.shelf)
        record, size = replace(record, file_bytes=written.size), written.size
        try:
            if args.save_plan:
                plan.save(args.save_plan)
            if args.evaluate or args.report:
                from ..running.bundle import Bundle

                try:
                    record = evaluated(record, Bundle.of_files(source, trusted), Bundle.of_files(written, trusted))
                except WcompressError as error:
                    raise WcompressError(f"{args.output} is written, but evaluating it failed. {error}") from None
                write_record(folder, record)
        finally:
            if names_archive(args.output):
                size = pack(folder, args.output, threads=vars(args).get("threads"), force=args.force).archive_bytes
    if args.report:
        write_page(args.report, record)
    return Written(record, args.output, size, args.report)
