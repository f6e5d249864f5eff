"""Puts a finished model in its place, with its record, and compares it with the original."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import openvino as ov

from ..archive.packing import check_archive_output, write_packed
from ..core.evaluation import Evaluation
from ..core.plan import Plan
from ..core.plan_file import write_plan
from ..core.report import Curve, Report
from ..frameworks.openvino.target import GraphTarget
from ..ir.companions import companions
from ..ir.destination import Destination
from ..ir.files import ModelFiles
from ..ir.ownership import CARD, RECORD, add_listing, is_own, listing_in, listing_of
from ..ir.streamed import save_ir
from ..output.card.card import Card
from ..output.card.loading import loading_of
from ..output.card.original import Original
from ..output.folder import write_folder, written_names
from ..output.junit import write_junit
from ..output.page import write_page
from ..output.paths import remove_paths
from ..output.record import Record, versions, write_record
from ..primitives.errors import WcompressError
from ..primitives.parallel import thread_count
from ..sources.extras import left_behind
from ..sources.open import Source
from ..sources.request import SourceRequest
from ..system.atomic import staged
from ..system.places import is_within, names_in, real
from ..system.terminal import size_text, wrapped
from .open import Input
from .outputs import OutputRequest

if TYPE_CHECKING:
    from .judging import Judge

_NAMED_FILES = 12


@dataclass(frozen=True)
class CheckpointResult:
    """What `compress_checkpoint` wrote. Print it for the summary that the command shows.

    Attributes:
        record: All that the folder's wcompress.json holds.
        output: The folder or archive.
        file_bytes: The size of the weights' files, or of the whole archive.
        page: The HTML report, if one was asked for.
        left_behind: The source's files and folders that no loader reads, and that were not copied.
    """

    record: Record
    output: Path
    file_bytes: int
    page: Path | None
    left_behind: tuple[str, ...] = ()

    @property
    def report(self) -> Report:
        """What each weight became."""
        return self.record.report

    @property
    def evaluation(self) -> Evaluation | None:
        """The comparison with the original, if `evaluate` or `report` asked for one."""
        return self.record.evaluation

    @property
    def passed(self) -> bool:
        """Whether the result meets `require` and `max_drop`."""
        return self.evaluation is None or self.evaluation.passed

    @property
    def curve(self) -> Curve | None:
        """The KL divergence at several sizes, if `sweep` asked for it."""
        return self.record.curve

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with --json."""
        record = self.record
        extras: dict[str, Any] = {
            name: part.to_dict() for name, part in (("evaluation", record.evaluation), ("curve", record.curve)) if part
        }
        extras |= {"export": asdict(record.export)} if record.export else {}
        extras |= {"left_behind": list(self.left_behind)} if self.left_behind else {}
        return {"output": str(self.output), "file_bytes": self.file_bytes, **record.report.to_dict(), **extras}

    def __str__(self) -> str:
        record, page = self.record, f" and {self.page}" if self.page else ""
        wrote = f"Wrote {self.output} ({size_text(self.file_bytes)}){page}."
        ending = filter(None, (record.export, _said_of(self.left_behind), wrote))
        written = "\n".join([str(replace(record.report, measurement=None)), *(wrapped(str(line)) for line in ending)])
        return "\n\n".join(
            map(str, filter(None, (record.curve, written, record.evaluation or record.report.measurement)))
        )


def _said_of(left_behind: Sequence[str]) -> str | None:
    if not left_behind:
        return None
    more = f" and {len(left_behind) - _NAMED_FILES:,} more" if len(left_behind) > _NAMED_FILES else ""
    named = ", ".join(left_behind[:_NAMED_FILES])
    return f"Left behind, since no loader reads them: {named}{more}. --copy takes such files."


def with_notes(report: Report, source: Source) -> Report:
    return replace(report, notes=(*source.notes, *report.notes))


def record_of(request: SourceRequest, source: Source, report: Report, curve: Curve | None = None) -> Record:
    noted = with_notes(report, source)
    return Record(request.name, versions(), source.files.size, 0, noted, curve=curve, export=source.export)


def save_plan(outputs: OutputRequest, plan: Plan) -> None:
    if outputs.plan:
        write_plan(outputs.plan, plan.weights, outputs.may_replace(outputs.plan))
        if outputs.model:
            outputs.work.claims.add([(real(outputs.plan), outputs.plan)])


def write_model(
    outputs: OutputRequest,
    record: Record,
    plan: Plan,
    read: Input,
    target: GraphTarget,
    threads: int | None = None,
    save: Callable[[ov.Model, Path], object] = save_ir,
    judge: "Judge | None" = None,
) -> CheckpointResult:
    """The caller holds the work folder. The output is written even if evaluating it fails."""
    assert outputs.model is not None
    destination = Destination(outputs.work.scratch / "to pack") if outputs.packs else outputs.folder
    folder, source = destination.path, read.source.files
    original = Original.at(read.source.place) if read.source.place else Original()

    needed = companions(source)
    extras = {name: file for name, file in read.extras.items() if name not in written_names(source)}

    def finish(draft: ModelFiles) -> tuple[Card, Record]:
        assert draft.folder is not None
        read.source.stamps.check()
        notes = (*record.report.notes, *read.tokenizer.add_to(draft.folder))
        for file in filter(Path.is_file, map(draft.folder.joinpath, needed)):
            remove_paths(file)
        if outputs.page and is_within(outputs.page, folder):  # the source may have a page of that name
            (draft.folder / os.path.relpath(real(outputs.page), real(folder))).unlink(missing_ok=True)
        loading = loading_of(target.parts, draft, outputs.device)
        card = Card.of(original, outputs.spoken, loading, read.source.adapter is not None, draft.folder)
        sized = replace(record, file_bytes=draft.size, report=replace(record.report, notes=notes))
        card.write(draft.folder, sized)
        write_record(draft.folder, sized)
        add_listing(draft.folder, listing_of(draft.folder))
        if not outputs.packs:
            outputs.work.claims.add((draft.folder / name, folder / name) for name in names_in(draft.folder))
        return card, sized

    copied = extras | needed
    written, (card, record) = write_folder(
        destination, source, copied, target.parts, record.report, finish, target.store, save
    )
    size = written.size
    try:
        save_plan(outputs, plan)
        if outputs.judging is not None:
            try:
                judge = judge or judge_for(outputs, source)
                record = judge.judged(record, written) if judge else record
            except WcompressError as error:
                raise WcompressError(f"{outputs.model} is written, but evaluating it failed. {error}") from None
            read.source.stamps.check()
            _write_evaluation(outputs, folder, _public(record), card)
    finally:
        if outputs.packs:
            size = _pack(outputs, folder, outputs.model, threads)
    if outputs.junit and record.evaluation:
        write_junit(outputs.junit, {outputs.model.name: record.evaluation})
    if outputs.page:
        is_published = is_within(outputs.page, outputs.model)
        write_page(outputs.page, _public(record) if is_published else record, outputs.force)
    left = left_behind(read.source.places, [*copied, *[CARD] * original.card_is_ours])
    return CheckpointResult(record, outputs.model, size, outputs.page, tuple(left))


def _public(record: Record) -> Record:
    """The folder may be shared, so it holds no answer to the user's own prompts, pictures or clips."""
    if record.evaluation is None:
        return record
    answers = () if record.evaluation.answers else record.answers
    return replace(record, evaluation=replace(record.evaluation, answers=(), broken=()), answers=answers)


def _write_evaluation(outputs: OutputRequest, folder: Path, record: Record, card: Card) -> None:
    """Into the record, and into the card unless the README.md is the user's."""
    listing = listing_in(folder)
    if is_own(folder, CARD):
        with staged(folder / CARD) as draft:
            card.write(draft.parent, record)
            listing = {**listing, **listing_of(draft.parent)}
            if not outputs.packs:
                outputs.work.claims.add([(draft, folder / CARD)])
    with staged(folder / RECORD) as draft:
        write_record(draft.parent, record)
        add_listing(draft.parent, listing)


def judge_for(outputs: OutputRequest, source: ModelFiles, max_drop: float | None = None) -> "Judge | None":
    if outputs.judging is None:
        return None
    from .judging import Judge  # a run that compares nothing starts sooner without its imports

    return Judge(outputs, source, max_drop)


def _pack(outputs: OutputRequest, folder: Path, archive: Path, threads: int | None) -> int:
    def check() -> None:
        check_archive_output(archive, outputs.source.location, outputs.may_replace(archive))

    def claim(draft: Path) -> None:
        outputs.work.claims.add([(draft, archive)])

    return write_packed(folder, archive, "auto", thread_count(threads), check, claim).archive_bytes
