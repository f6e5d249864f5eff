"""A kill loses nothing and mixes no models, and the next command removes what it left."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import openvino as ov
import pytest
from filelock import FileLock

import wcompress
from wcompress.resources.folder import WorkFolder
from wcompress.system import exchange
from wcompress.system.atomic import staged, staged_folder
from wcompress.system.leftovers import remove_leftovers, temporary_folder, workspace

from ..api.test_outputs import put
from ..cli.test_cli import contents, fails
from ..graphs import stack
from ..systems import posix_only

pytestmark = pytest.mark.windows

MINE = {"src/app.py": b"mine", "unet/notes.txt": b"mine"}
OLD = dict.fromkeys(["openvino_model.xml", "openvino_model.bin", "config.json", "unet/config.json", "a/b.json"], b"old")
NEW = dict.fromkeys(["openvino_model.xml", "openvino_model.bin", "tokenizer.json", "vae/config.json"], b"new")
SHELF = "0123456789abcdef" * 2


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))


def replace_the_model():
    with staged_folder(Path("out"), lambda _: OLD) as draft:
        put(draft, NEW)


def around_each_move(monkeypatch, action):
    def moving(*arguments, move=exchange.move_new):
        action()
        move(*arguments)
        action()

    monkeypatch.setattr(exchange, "move_new", moving)


def test_a_kill_at_any_step_leaves_one_model_or_none_and_the_old_one_comes_back(monkeypatch):
    put("out", MINE | OLD)
    states = []

    def kill():
        """Links keep each file's identity, so the copy is what a kill would leave."""
        states.append(Path(shutil.copytree("out", f"killed{len(states)}", copy_function=os.link)))

    with monkeypatch.context() as scope:
        around_each_move(scope, kill)
        replace_the_model()
    assert (contents(Path("out")), len(states)) == (MINE | NEW, 2 * len([*OLD, *NEW]))
    for state in states:
        seen = {name: data for name, data in contents(state).items() if not name.startswith(".")}
        assert seen in (MINE | OLD, MINE | NEW) or "openvino_model.xml" not in seen
        assert (MINE.items() <= seen.items(), {b"old", b"new"} <= set(seen.values())) == (True, False)
        remove_leftovers(state)
        assert (contents(state), (state / "vae").exists()) == (MINE | OLD, False)


@pytest.mark.parametrize("has_links", [True, False])
def test_ctrl_c_at_any_step_puts_the_old_model_back(monkeypatch, has_links):
    def unsupported(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_links:
        monkeypatch.setattr(os, "link", unsupported)
    put("out", MINE | OLD)
    steps = []

    def interrupt():
        if steps and steps.pop():
            raise KeyboardInterrupt

    around_each_move(monkeypatch, interrupt)
    for count in range(2 * len([*OLD, *NEW])):
        steps[:] = [True, *[False] * count]
        with pytest.raises(KeyboardInterrupt):
            replace_the_model()
        assert contents(Path("out")) == MINE | OLD


KILLED = """
import os
from pathlib import Path
from wcompress.system.atomic import staged, staged_folder
from wcompress.system.leftovers import temporary_folder

with staged(Path("in/m.wcz")) as file, staged_folder(Path("in/other"), list) as folder, temporary_folder() as export:
    for path in (file, folder / "half", export / "half"):
        path.write_text("half")
    os._exit(9)
"""


@pytest.mark.parametrize(
    "line", ["pack in -o in/m.wcz", "compress in -o in/int8", "unpack in.wcz -o in/copy", "report out -o in/page.html"]
)
def test_every_command_removes_the_leftovers_of_dead_runs_alone(cli, line):
    ov.save_model(stack(), "in/openvino_model.xml")
    wcompress.pack("in", "in.wcz")
    cli("compress", "in", "-o", "out")
    assert subprocess.run([sys.executable, "-c", KILLED], env=os.environ | {"TMPDIR": tempfile.tempdir}).returncode == 9
    resumable = {f".resumes.wcompress/{SHELF}/a.entry": b"solved"}
    mine = {".mine.wcompress/notes.txt": b"mine", ".thesis.v2.partial/one.txt": b"mine"}
    dead = [f".{name}.wcompress/scratch/export" for name in ("dead", "resumes")] + [f".dead.wcompress/{SHELF}/0.bin"]
    put("in", resumable | mine | dict.fromkeys([*dead, ".old.wcz.ab12cd34.partial/old.wcz"], b"half"))
    put("in", {".resumes.wcompress/lock": b""})
    put("tmp", {"wcompress-checkout/lock": b"mine"})
    with WorkFolder(Path("in/alive")).held() as work, staged(Path("in/live.wcz")) as draft, temporary_folder() as live:
        for path in (work.scratch / "export", draft, live / "export"):
            path.write_text("alive")
        assert cli(*line.split())[0] == 0
        files = (file for file in Path().rglob("*") if file.is_file() and file.name != "lock")  # Windows reads no lock
        assert [data for data in map(Path.read_bytes, files) if data in (b"half", b"alive")] == [b"alive"] * 3
    assert (resumable | mine).items() <= contents(Path("in")).items()
    assert (len(list(Path("in").glob(".*"))), os.listdir("tmp")) == (3, ["wcompress-checkout"])
    if line.startswith("pack"):
        assert set(wcompress.verify("in/m.wcz").files) == {"openvino_model.xml", "openvino_model.bin", *mine}


def test_a_leftover_that_is_given_as_the_input_stays(cli):
    ov.save_model(stack(), ".out.ab12cd34.partial/out/openvino_model.xml")
    assert cli("pack", ".out.ab12cd34.partial/out", "-o", "saved.wcz")[0] == 0
    assert len(wcompress.verify("saved.wcz").files) == 2
    assert cli("compress", ".out.ab12cd34.partial/out", "-o", "out")[0] == 0  # its own draft has such a name too
    assert len(os.listdir(".out.ab12cd34.partial/out")) == 2


def test_a_folder_of_the_users_is_not_taken_as_the_work_folder(cli):
    ov.save_model(stack(), "model.xml")
    put(".out.wcompress", {"notes.txt": b"mine"})
    fails(cli("compress", "model.xml", "-o", "out"), "holds other things")
    assert contents(Path(".out.wcompress")) == {"notes.txt": b"mine"}


@posix_only
def test_a_link_is_not_taken_as_a_workspace():
    put("out", OLD)
    put("far", {"notes.txt": b"mine"})
    Path("out/.wcompress-exchange").symlink_to("../far")
    with pytest.raises(wcompress.WcompressError, match=r"holds other things.*kept as"):
        replace_the_model()
    assert [contents(Path(name)) for name in ("far", "out-new")] == [{"notes.txt": b"mine"}, NEW]


def test_a_result_is_kept_while_another_run_exchanges_the_folders_files():
    put("out", OLD)
    with workspace(Path("out/.wcompress-exchange")), pytest.raises(wcompress.WcompressError, match="Another run"):
        replace_the_model()
    assert [contents(Path(name)) for name in ("out", "out-new")] == [OLD, NEW]


def test_a_workspace_has_one_holder_though_each_removes_it():
    def hold(_):
        with suppress(wcompress.WcompressError), workspace(Path(".out.wcompress").absolute()) as folder:
            (folder / "scratch").mkdir()
            time.sleep(0.001)
            (folder / "scratch").rmdir()
            return True

    with ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(hold, range(200))))
    remove_leftovers(Path())
    assert os.listdir() == ["tmp"]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_on_a_disk_without_locks_runs_work_and_nothing_is_taken_for_dead(monkeypatch, code):
    def unsupported(*_, **__):
        raise OSError(code, "No locks available")

    if sys.platform == "win32":
        monkeypatch.setattr(FileLock, "acquire", unsupported)
    else:
        monkeypatch.setattr("fcntl.flock", unsupported)
    with staged(Path("file")) as draft:
        draft.write_text("whole")
        remove_leftovers(Path())
    assert contents(Path()) == {"file": b"whole"}
