"""Where a file in use cannot be deleted or moved, every job still ends with its output and nothing else."""

import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path

import openvino as ov
import pytest

import wcompress
from wcompress.api import writing
from wcompress.ir import links
from wcompress.system import pinned
from wcompress.system.atomic import write_text
from wcompress.system.pages import Span, mapped

from ..cli.test_cli import contents, fails
from ..graphs import CORE, fingerprint, parameter, stack
from ..systems import pin_files

pytestmark = [pytest.mark.windows, pytest.mark.skipif(sys.platform == "darwin", reason="needs Linux or Windows")]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    ov.save_model(stack(), "in/openvino_model.xml", compress_to_fp16=False)
    wcompress.pack("in", "in.wcz")
    monkeypatch.setattr(pinned, "_PAUSES", (0.01,))
    if sys.platform == "linux":
        pin_files(monkeypatch)


def made():
    return sorted({*os.listdir(), *os.listdir("tmp")} - {"in", "in.wcz", "tmp"})


@pytest.mark.parametrize(
    ("line", "outputs"),
    [
        ("compress in.wcz -o out --mode int4_asym --evaluate", ["out"]),
        ("compress in -o out.wcz", ["out.wcz"]),
        ("compress in.wcz -o out --bits 6 --effort fast", ["out"]),
        ("compress in.wcz --dry-run", []),
        ("evaluate in.wcz in --quick", []),
        ("inspect in.wcz", []),
    ],
)
def test_a_command_leaves_only_its_output(cli, line, outputs):
    assert cli(*line.split())[0] == 0
    assert made() == outputs


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.first_case
def test_the_weights_are_not_copied_and_every_file_is_free_afterwards(monkeypatch, effort):
    expected = wcompress.compress_weights(stack(), "int4_asym", effort=effort)
    monkeypatch.setattr(shutil, "copyfile", None)
    for force in (False, True):
        wcompress.compress_checkpoint("in", "out", "int4_asym", effort=effort, force=force)
        assert made() == ["out"]
    wcompress.evaluate("in.wcz", "out", quick=effort == "fast")
    assert sorted(fingerprint(CORE.read_model("out/openvino_model.xml")), key=str) == sorted(
        fingerprint(expected), key=str
    )
    for folder in ("in", "out"):
        shutil.rmtree(folder)
    assert made() == []


def test_a_failed_call_leaves_nothing_while_its_error_is_still_held():
    with pytest.raises(wcompress.WcompressError) as error:
        wcompress.compress_checkpoint("in.wcz", "new/out", "int4_asym", max_memory="1MB")
    assert ("max_memory" in str(error.value), made()) == (True, [])


def test_an_interrupted_run_keeps_its_solved_weights_alone(cli, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    command = "compress", "in.wcz", "-o", "out", "--mode", "int4_asym"
    with monkeypatch.context() as scope:
        scope.setattr(writing, "write_folder", interrupted)
        assert cli(*command)[0] == 130
    assert ([*Path(".out.wcompress").glob("*/*.entry")] != [], Path(".out.wcompress/scratch").exists()) == (True, False)
    assert (cli(*command)[0], made()) == (0, ["out"])


def test_a_model_that_is_loaded_is_not_replaced_and_the_work_does_not_start(cli, monkeypatch):
    cli("compress", "in", "-o", "out")
    before, loaded = contents(Path("out")), mapped("out/openvino_model.bin")
    with monkeypatch.context() as scope:
        scope.setattr("wcompress.quantization.solving.solver.solve", None)
        fails(cli("compress", "in", "-o", "out", "--force"), "openvino_model.bin is in use")
    assert (contents(Path("out")), made()) == (before, ["out"])
    del loaded
    assert cli("compress", "in", "-o", "out", "--force")[0] == 0


def test_a_file_that_a_scanner_opens_for_a_moment_is_waited_for(monkeypatch):
    monkeypatch.setattr(pinned, "_PAUSES", (0.05,) * 100)
    Path("file").write_text("old")
    with Path("file").open() as scanned:
        threading.Timer(0.2, scanned.close).start()
        write_text(Path("file"), "new")
    assert Path("file").read_text() == "new"


def test_a_file_that_waits_to_be_deleted_stays_if_it_is_written_again():
    for name in ("dropped", "reused"):
        Path(name).write_bytes(b"old")
        with Path(name).open("rb"):
            pinned.remove(Path(name).absolute())
    Path("reused").write_bytes(b"another run's")
    assert made() == ["dropped", "reused"]
    pinned.finish_removals()
    assert made() == ["reused"]


def test_a_checkpoint_whose_weights_were_linked_is_free_afterwards():
    @pinned.leaving_nothing_pinned
    def linked_bytes():
        model = ov.Model([weight := parameter(4)], [weight])
        links.link(model, [Span(os.path.abspath("checkpoint"), 0, 16)])
        return model.get_ordered_ops()[0].data.tobytes()

    Path("checkpoint").write_bytes(bytes(range(16)))
    assert linked_bytes() == bytes(range(16))
    Path("checkpoint").unlink()
