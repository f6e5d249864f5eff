"""The work folder, memory limit and executor that `wcompress compress` is given."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..budget import size_of
from ..files.source import names_archive
from ..primitives.engine import Engine
from ..primitives.errors import WcompressError
from ..work.executor import Executor, Threads
from ..work.folder import WorkFolder


def max_memory(args: Namespace) -> float | None:
    if args.max_memory is None:
        return None
    if not (size := size_of(args.max_memory, "--max-memory")):
        raise WcompressError("--max-memory must be above zero.")
    return size


def work_folder_of(args: Namespace) -> WorkFolder:
    return WorkFolder(args.output, args.work_dir and args.work_dir.expanduser(), packs=names_archive(args.output))


@contextmanager
def open_work_folder(args: Namespace) -> Iterator[WorkFolder]:
    """A run that writes no model is not resumed, and keeps out of the way of one that does."""
    with ExitStack() as stack:
        if args.output is None or args.dry_run:
            if parent := args.work_dir and args.work_dir.expanduser():
                parent.mkdir(parents=True, exist_ok=True)
            place = stack.enter_context(tempfile.TemporaryDirectory(prefix="wcompress-", dir=parent))
            yield stack.enter_context(WorkFolder(Path(place) / "model", resumes=False).held())
        else:
            yield stack.enter_context(work_folder_of(args).held())


@contextmanager
def open_executor(args: Namespace, engine: Engine) -> Iterator[Executor]:
    if args.ray_address is None:
        yield Threads(engine)
        return
    from ..work.cluster import open_cluster

    with open_cluster(args.ray_address, args.backend, args.device, engine.input_dtype) as cluster:
        yield cluster
