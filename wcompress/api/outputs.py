"""Where a run that makes a model writes, and what is refused before its work begins."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

from ..archive.naming import names_archive
from ..archive.packing import check_archive_output
from ..core.hardware import hardware_for
from ..core.plan_file import check_plan_output
from ..core.requirements import Requirement
from ..data.request import DataRequest
from ..evaluation.request import Scoring, checked_prompts, requirements_in
from ..ir.destination import Destination
from ..ir.ownership import is_model_name
from ..output.card.command import Command
from ..output.junit import check_junit
from ..output.page import check_page
from ..primitives.errors import WcompressError, switch
from ..resources.folder import WorkFolder
from ..sources.extras import checked_patterns
from ..sources.request import SourceRequest
from ..sources.resolve import other_folders
from ..system.atomic import check_writable
from ..system.digest import digest
from ..system.leftovers import temporary_folder, tidy
from ..system.places import is_within, real

Location = str | PathLike[str]

_CHANGE_NO_RESULT = ("force", "json", "threads", "max_memory", "ray_address", "on_report")
_MAY_BE_LARGE = ("dataset", "eval_dataset", "tokenizer")


@dataclass(frozen=True)
class Judging:
    """How the result is to be compared with the original."""

    data: DataRequest
    seen_by: str | None = None  # the step that has used this data already
    device: str = "CPU"
    compares_answers: bool = True  # for a page
    max_memory: float | None = None
    prompts: tuple[str, ...] = ()
    scoring: Scoring = field(default_factory=Scoring)
    requirements: tuple[Requirement, ...] = ()
    junit: Path | None = None

    @classmethod
    def of(cls, data: DataRequest, options: Mapping[str, Any], max_memory: float | None = None) -> "Judging":
        return cls(
            data,
            max_memory=max_memory,
            prompts=checked_prompts(options.get("prompts")),
            scoring=Scoring.checked(options),
            requirements=requirements_in(options),
            junit=given_path(options.get("junit")),
        )


@dataclass(frozen=True)
class OutputRequest:
    source: SourceRequest
    merged: Sequence[Path]  # the folder of an adapter, or of its base model
    model: Path | None  # a folder or an archive
    plan: Path | None
    page: Path | None
    force: bool
    work_dir: Path | None
    inputs: Sequence[Path]  # datasets and plans
    judging: Judging | None
    command: str  # tells this run from one with other arguments
    spoken: Command  # for the card
    copy: Sequence[str]  # patterns of further files to take from the source
    converts_tokenizer: bool

    @classmethod
    def checked(
        cls,
        source: SourceRequest,
        output: Location | None,
        options: Mapping[str, Any],
        read: Sequence[Location | None],
        judging: Judging | None,
        settings: Mapping[str, Any],
        verb: str = "compress",
    ) -> "OutputRequest":
        """It first removes what killed runs have left in these places. `read` names the other inputs."""
        model, plan, page, work_dir = map(given_path, (output, *map(options.get, ("save_plan", "report", "work_dir"))))
        judged_on = (judging.data.location, *filter(os.path.isfile, judging.scoring.tasks)) if judging else ()
        inputs = list(filter(None, map(given_path, (*read, *judged_on))))
        force = bool(switch(options.get("force"), "force"))
        command = _command_digest(source, {**options, **settings})
        merged = other_folders(source)
        tidy([source.path, *merged, *inputs], list(filter(None, (model, plan, page))), work_dir)
        spoken = Command(verb, source, {**options, **settings})
        copy = checked_patterns(options.get("copy"))
        converts = not switch(options.get("disable_convert_tokenizer"), "disable_convert_tokenizer")
        request = cls(
            source, merged, model, plan, page, force, work_dir, inputs, judging, command, spoken, copy, converts
        )
        request._check()
        if judging is not None:
            judging.data.check_location()
        return request

    @property
    def device(self) -> str:
        """That the result is to run on, as OpenVINO names it. Of several, it is the one that most machines have."""
        return hardware_for(self.spoken.options.get("for_device")).devices[0].name.upper()

    @property
    def junit(self) -> Path | None:
        return self.judging.junit if self.judging else None

    @property
    def private(self) -> list[Path]:
        """The data that the run reads, and all that it writes. None of it is ever copied into the output."""
        work = self.work.path if self.model else None
        return [*self.inputs, *filter(None, (self.model, self.plan, self.page, self.junit, work))]

    @cached_property
    def packs(self) -> bool:
        return self.model is not None and names_archive(self.model)

    @cached_property
    def work(self) -> WorkFolder:
        assert self.model is not None
        return WorkFolder(self.model, self.work_dir, packs=self.packs, command=self.command)

    @property
    def folder(self) -> Destination:
        assert self.model is not None
        return Destination(
            self.model, self.force, self.source.location, self.inputs, is_unfinished=self.work.claims.covers
        )

    @contextmanager
    def work_folder(self) -> Iterator[WorkFolder]:
        """A run that writes no model is not resumed, and keeps out of the way of one that does."""
        if self.model is not None:
            with self.work.held() as work:
                yield work
        else:
            with temporary_folder(self.work_dir) as place, WorkFolder(place / "model", resumes=False).held() as work:
                yield work

    def may_replace(self, file: Path) -> bool:
        return self.force or (self.model is not None and self.work.claims.covers(file))

    def _check(self) -> None:
        self._check_apart()
        if self.model and self.packs:
            check_archive_output(self.model, self.source.location, self.may_replace(self.model))
        elif self.model:
            for folder in self.merged:
                replace(self.folder, source=folder).check()
            self.folder.check()
        if self.plan:
            check_plan_output(self.plan, self.may_replace(self.plan))
        if self.page:
            check_page(self.page, self.force)
        if self.junit:
            check_junit(self.junit)
        for file in filter(None, (self.model if self.packs else None, self.plan, self.page, self.junit)):
            if clash := next(
                (given for given in (self.source.path, *self.merged, *self.inputs) if is_within(given, file)), None
            ):
                raise WcompressError(f"Writing to {file} would replace the input {clash}. Choose another name.")
            check_writable(file)
        if self.model:
            self._check_work_folder()

    def _check_apart(self) -> None:
        named = {"`output`": self.model, "`save_plan`": self.plan, "`report`": self.page, "`junit`": self.junit}
        named["`work_dir`"] = self.work_dir
        given = [(flag, path) for flag, path in named.items() if path]
        for (flag, path), (other, second) in combinations(given, 2):
            if other == "`work_dir`" and not is_within(second, path):
                continue  # it only holds the work folder, so other things may lie in it
            if other == "`work_dir`" and flag == "`output`":
                raise WcompressError(f"{second} is in the output. Choose a `work_dir` outside it.")
            if is_within(path, second) or (is_within(second, path) and (flag != "`output`" or self.packs)):
                raise WcompressError(f"{flag} {path} and {other} {second} share a path. Give each its own.")
            if is_within(second, path):
                _check_in_folder(other, second, path)

    def _check_work_folder(self) -> None:
        for path in filter(None, (self.source.path, *self.merged, *self.inputs, self.plan, self.page, self.junit)):
            if is_within(path, self.work.path):
                raise WcompressError(f"{path} is in the work folder {self.work.path}, which is deleted. Move it out.")


def _command_digest(source: SourceRequest, options: Mapping[str, Any]) -> str:
    """Data that is held in memory may be large, so it counts only by its type."""
    decisive = {
        name: type(value) if name in _MAY_BE_LARGE and not isinstance(value, str | PathLike) else value
        for name, value in sorted(options.items())
        if value is not None and name not in _CHANGE_NO_RESULT
    }
    return digest([ascii((source, decisive)).encode()])


def given_path(given: Location | None) -> Path | None:
    if given is not None and not os.fspath(given):
        raise WcompressError("A path is empty.")
    return None if given is None else Path(os.path.expanduser(given))


def _check_in_folder(flag: str, file: Path, folder: Path) -> None:
    if what := {"`save_plan`": "the plan", "`junit`": "the JUnit file"}.get(flag):
        raise WcompressError(f"In {folder}, {what} could take the name of a model's file. Save {what} outside it.")
    for name in filter(is_model_name, Path(os.path.relpath(real(file), real(folder))).parts):
        raise WcompressError(f"{flag} {file} and the model's {name} share a path. Give each its own.")
