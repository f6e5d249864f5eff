"""The paths on a command line."""

import os
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

_READ = (
    "source",
    "archive",
    "original",
    "compressed",
    "model",
    "checkpoint",
    "adapter",
    "dataset",
    "eval_dataset",
    "plan",
)
_WRITTEN = ("output", "save_plan", "report", "junit")


def name_or_path(text: str) -> str:
    """A shell leaves the `~` of `--output=~/x` as it is."""
    if not text:
        raise ArgumentTypeError("the path is empty")
    expanded = os.path.expanduser(text)
    if expanded.startswith("~"):
        if os.path.lexists(text):
            return os.path.abspath(text)
        raise ArgumentTypeError(f"{text} names a home folder that is not known")
    return expanded


def path(text: str) -> Path:
    return Path(name_or_path(text))


def paths_read(args: Namespace) -> list[str | Path]:
    given = (found if isinstance(found := vars(args).get(name), list) else [found] for name in _READ)
    return [each for found in given for each in found if isinstance(each, str | Path)]


def paths_written(args: Namespace) -> list[Path]:
    return [found for name in _WRITTEN if (found := vars(args).get(name))]
