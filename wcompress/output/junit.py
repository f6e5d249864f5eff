"""Requirements as JUnit XML, which CI systems show: a suite for each build, and a case for each requirement."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from ..core.evaluation import Evaluation
from ..system.atomic import check_file_output, staged
from ..system.terminal import printable

_START = b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="wcompress"'


def check_junit(path: Path) -> None:
    """An earlier one of ours is replaced, since a stale pass would mislead. No other file is."""
    check_file_output(path, _is_ours, "a JUnit file of wcompress", force=True)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def write_junit(path: Path, builds: Mapping[str, Evaluation]) -> None:
    root = ElementTree.Element("testsuites", name="wcompress")
    for name, evaluation in builds.items():
        checks, build = evaluation.requirements, printable(name)
        counts = {"tests": str(len(checks)), "failures": str(sum(not each.passed for each in checks)), "errors": "0"}
        suite = ElementTree.SubElement(root, "testsuite", counts, name=build)
        for each in checks:
            case = ElementTree.SubElement(suite, "testcase", classname=build, name=printable(each.requirement))
            if not each.passed:
                ElementTree.SubElement(case, "failure", message=printable(each.found))
            ElementTree.SubElement(case, "system-out").text = printable(str(each))
    ElementTree.indent(root)
    with staged(path, partial(check_junit, path)) as draft:
        draft.write_bytes(_START.partition(b"<testsuites")[0] + ElementTree.tostring(root, "unicode").encode() + b"\n")
