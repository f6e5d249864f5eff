"""Nothing of the user's is deleted or overwritten, by any command that writes."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import openvino as ov
import pytest

import wcompress
from wcompress import WcompressError, WcompressWarning
from wcompress.api import checkpoint, decompose_checkpoint, writing
from wcompress.archive import packing, unpacking
from wcompress.ir.ownership import own_files

from ..cli.test_cli import contents, fails
from ..graphs import stack
from ..systems import on_windows_too

PROJECT = {
    "src/app.py": b"mine",
    "src/config.json": b"{}",
    ".git/HEAD": b"ref",
    "README.md": b"my project",
    "notes.txt": b"notes",
    "data.bin": b"data",
    "model.safetensors": b"the float weights",
    "openvino_model_fp32.xml": b"a copy",
    "openvino_model_fp32.bin": b"a copy",
    "int8/openvino_model.xml": b"another model",
}
STALE = (
    *(f"openvino_{part}.{end}" for part in ("encoder_model", "tokenizer", "vocoder") for end in ("xml", "bin")),
    *("tokenizer.json", "config.json", "additional_chat_templates/tools.jinja"),
)
WRITERS = {"compress": "compress in", "decompose": "decompose in --plan ranks.json", "unpack": "unpack in.wcz"}


def put(folder, files):
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The model `in`, its archive and a plan of ranks, in the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("wcompress.decomposition.job.model_times", lambda rivals: (1.0, 1.0, None))
    ov.save_model(stack(), "in/openvino_model.xml", compress_to_fp16=False)
    wcompress.pack("in", "in.wcz")
    weights = [{"name": weight.name, "mode": "none"} for weight in wcompress.plan_compression(stack()).weights]
    weights[1]["ranks"] = 8
    Path("ranks.json").write_text(json.dumps({"version": 1, "weights": weights}))


@pytest.fixture
def run(cli):
    return lambda line: cli(*line.split(" "))


@pytest.fixture
def meanwhile(monkeypatch):
    """Does something once the first checks are over, before any output is in place."""

    def arrange(action):
        for module, name in ((writing, "write_folder"), (unpacking, "_write_files"), (packing, "write_archive")):
            original = getattr(module, name)
            monkeypatch.setattr(module, name, lambda *given, original=original: (action(), original(*given))[1])

    return arrange


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_force_replaces_the_whole_model_and_nothing_beside_it(run, writer):
    assert run(f"{writer} -o fresh")[0] == run("compress in -o out --mode int8_sym")[0] == 0
    put("out", PROJECT | dict.fromkeys(STALE, b"old"))
    Path("out").chmod(0o700)
    Path("out/openvino_model.bin").chmod(0o600)
    status, _, warnings = run(f"{writer} -o out --force")
    assert (status, [line for line in warnings if "has its own README.md" not in line]) == (0, [])
    found, wanted = (contents(Path(name)) for name in ("out", "fresh"))
    assert found.keys() == PROJECT.keys() | wanted.keys()
    assert found | {"wcompress.json": b""} == wanted | PROJECT | {"wcompress.json": b""}
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("out", "out/openvino_model.bin")] == [0o700, 0o600]
    assert not Path("out/additional_chat_templates").exists()


@pytest.mark.windows
def test_copied_files_are_the_models_until_they_are_edited(run):
    put("in", {"LICENSE": b"terms", "README.md": b"card", "NOTICE": b"notice"})
    run("compress in -o out")
    put("out", {"README.md": b"card, and my remarks"})
    put("in", {"NOTICE": b"another notice"})
    Path("in/LICENSE").unlink()
    status, _, (warning,) = run("compress in -o out --force --evaluate")
    assert (status, "has its own README.md" in warning) == (0, True)
    found = contents(Path("out"))
    assert [found.get(name) for name in ("LICENSE", "NOTICE")] == [None, b"another notice"]
    assert (found["README.md"], "NOTICE" in own_files(Path("out"))) == (b"card, and my remarks", True)


def test_a_file_of_the_users_does_not_become_the_models_by_being_equal(run):
    run("compress in -o out")
    for folder in ("in", "out"):
        put(folder, {"LICENSE": b"terms"})
    assert run("compress in -o out --force")[::2] == (0, [])
    Path("in/LICENSE").unlink()
    run("compress in -o out --force")
    assert Path("out/LICENSE").read_bytes() == b"terms"


def test_another_programs_config_is_not_the_models(run):
    run("compress in -o out")
    put("out", {"config.json": b'{"port": 8080}'})
    assert run("compress in -o out --force")[0] == 0
    put("in", {"config.json": b'{"model_type": "toy"}'})
    before = contents(Path("out"))
    fails(run("compress in -o out --force"), "The model needs the name config.json")
    assert (contents(Path("out")), before["config.json"]) == (before, b'{"port": 8080}')


def test_a_pipelines_parts_are_replaced_and_no_link_or_listed_name_leads_outside(run):
    index = json.dumps({"unet": ["diffusers", "UNet"], "vae": ["diffusers", "VAE"]}).encode()
    listed = {"files": dict.fromkeys(["../far/config.json", "link/config.json", "unet/notes.txt", ".git/config.json"])}
    put("far", {"config.json": b"", "openvino_model.xml": b""})
    mine = {"unet/notes.txt": b"mine", ".git/config.json": b""}
    put(
        "out",
        {"model_index.json": index, "unet/openvino_model.xml": b"", "wcompress.json": json.dumps(listed).encode()},
    )
    put("out", mine)
    for name in ("vae", "link"):
        Path("out", name).symlink_to("../far")
    assert run("unpack in.wcz -o out --force")[0] == 0
    assert sorted(os.listdir("out")) == [".git", "link", "openvino_model.bin", "openvino_model.xml", "unet"]
    assert (os.listdir("out/unet"), os.listdir("out/.git")) == (["notes.txt"], ["config.json"])
    assert len(os.listdir("far")) == 2


def test_unpacking_writes_through_no_link_and_over_no_file_of_the_users():
    put("in", {"docs/card.md": b"card", "README.md": b"card"})
    wcompress.pack("in", "in.wcz", force=True)
    put("out", {"openvino_model.xml": b"old", "README.md": b"mine"})
    Path("far").mkdir()
    Path("out/docs").symlink_to("../far")
    with pytest.warns(WcompressWarning, match="has its own README.md, docs/card.md"):
        wcompress.unpack("in.wcz", "out", force=True)
    assert (os.listdir("far"), Path("out/README.md").read_bytes()) == ([], b"mine")


@pytest.mark.parametrize(
    ("line", "taken", "kept"),
    [
        *((f"{writer} -o out", "out/openvino_model.xml", "out-new/openvino_model.xml") for writer in WRITERS.values()),
        ("compress in -o out --force", "out/thesis.txt", "out-new/openvino_model.xml"),
        on_windows_too("compress in -o out --force", "out", "out-new/openvino_model.xml"),
        ("compress in -o empty", "empty/openvino_model.xml", "empty-new/openvino_model.xml"),
        ("compress in -o m.wcz --force", "m.wcz", "m-new.wcz"),
        on_windows_too("pack in -o m.wcz", "m.wcz", "m-new.wcz"),
        ("compress in -o out --save-plan plan.json", "plan.json", "plan-new.json"),
        ("compress in -o out --report page.html", "page.html", "page-new.html"),
    ],
)
def test_what_appears_during_the_run_stays_and_so_does_the_result(run, meanwhile, line, taken, kept):
    Path("empty").mkdir()
    meanwhile(lambda: put(".", {taken: b"mine"}))
    fails(run(line), f"is kept as {Path(Path(kept).parts[0]).resolve()}.")
    assert (Path(taken).read_bytes(), Path(kept).stat().st_size > 100) == (b"mine", True)


@pytest.mark.parametrize(
    ("flag", "name"), [on_windows_too("-o", "m.wcz"), ("--save-plan", "p.json"), ("--report", "p.html")]
)
def test_a_file_of_the_same_kind_needs_force_whenever_it_came(run, meanwhile, flag, name):
    line = f"compress in {'' if flag == '-o' else '-o out '}{flag} {name}"
    run(f"{line} --mode int8_sym")
    theirs = Path(name).read_bytes()
    shutil.rmtree("out", ignore_errors=True)
    fails(run(line), "Pass --force")
    assert not Path("out").exists()
    Path(name).unlink()
    meanwhile(lambda: put(".", {name: theirs}))
    fails(run(line), "Pass --force")
    assert Path(name).read_bytes() == theirs
    assert (run(f"{line} --force")[0], Path(name).read_bytes() != theirs) == (0, True)


@pytest.mark.parametrize("source", ["in", "in/openvino_model.xml"])
@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(("holder", "linker"), [("in", "out"), ("out", "in")])
def test_the_input_is_protected_through_a_link_to_one_file(run, source, link, holder, linker):
    shutil.copytree("in", "out")
    Path(linker, "openvino_model.bin").unlink()
    link(Path(holder, "openvino_model.bin").resolve(), Path(linker, "openvino_model.bin"))
    before = contents(Path())
    fails(run(f"compress {source} -o out --force"), "would replace the input")
    assert contents(Path()) == before


def test_other_inputs_are_protected_too(run):
    run("compress in -o out --save-plan plan.json")
    put("out", {"vocab.txt": b"some words"})
    put("pipeline", {"model_index.json": b'{"unet": ["a", "b"]}', "unet/openvino_model.xml": b""})
    Path("texts").mkdir()
    Path("texts/a.txt").symlink_to("../out/vocab.txt")
    os.link("plan.json", "same.json")
    os.link("in.wcz", "same.wcz")
    before = contents(Path())
    for line in (
        "compress in -o out --evaluate --dataset out/vocab.txt",
        "compress in -o out --evaluate --eval-dataset texts",
        "compress in -o out --plan plan.json --save-plan same.json",
        "compress in.wcz -o same.wcz",
        "compress pipeline -o pipeline/unet",
        "decompose in --dry-run --plan ranks.json --save-plan ranks.json",
    ):
        fails(run(f"{line} --force"), "would replace the input")
    assert contents(Path()) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o a.wcz --report a.wcz", "share a path"),
        ("-o a.wcz --save-plan link/a.wcz", "share a path"),
        ("-o a.wcz --report a.wcz/page.html", "share a path"),
        ("-o out --report out/config.json", "share a path"),
        ("-o out --report out/openvino_model.xml/page.html", "share a path"),
        ("-o out --report a.html --save-plan a.html", "share a path"),
        ("-o a.html/out --report a.html", "share a path"),
        ("-o out --save-plan plan --work-dir plan/work", "share a path"),
        ("-o out --save-plan out/plan.json", "Save the plan outside it"),
        ("-o out --report .out.wcompress/page.html", "in the work folder"),
        ("-o out --report README.md", "end it with .html"),
        ("-o out --report in.wcz/page.html", "Cannot write"),
        ("-o in.wcz/out", "Cannot write"),
        ("--output=", "the path is empty"),
    ],
)
def test_outputs_that_clash_or_cannot_be_written_are_refused_before_any_work(run, monkeypatch, flags, message):
    Path("link").symlink_to(".")
    before = sorted(os.listdir())
    for module in (checkpoint, decompose_checkpoint):
        monkeypatch.setattr(module, "open_input", None)
    fails(run(f"compress in {flags} --force"), message)
    if "--work-dir" not in flags:
        fails(run(f"decompose in --speedup 2 {flags} --force"), message)
    assert sorted(os.listdir()) == before


def test_the_page_may_lie_in_the_output_and_is_only_ever_html(run):
    assert run("compress in -o out --report out/report.html")[0] == 0
    first = Path("out/report.html").read_bytes()
    assert run("compress in -o out --report out/report.html --mode int8_sym --force")[0] == 0
    assert Path("out/report.html").read_bytes() != first
    fails(run("report out -o README.md"), "end it with .html")
    put(".", {"old.html": first})
    fails(run("report out -o old.html"), "Pass --force")
    assert (run("report out -o old.html --force")[0], Path("old.html").read_bytes() != first) == (0, True)


def test_a_plan_saved_from_python_replaces_only_a_plan():
    plan, before = wcompress.plan_compression(stack()), contents(Path("in"))
    plan.save("ranks.json")
    with pytest.raises(WcompressError, match="is not a plan"):
        plan.save("in/openvino_model.xml")
    assert ("ranks" in Path("ranks.json").read_text(), before.items() <= contents(Path("in")).items()) == (False, True)


@pytest.mark.parametrize("output", ["out", "out.wcz"])
@pytest.mark.parametrize("writer", [on_windows_too(WRITERS["compress"]), WRITERS["decompose"]])
def test_after_ctrl_c_in_the_evaluation_only_the_same_command_goes_on(run, monkeypatch, writer, output):
    def interrupted(*_):
        raise KeyboardInterrupt

    line = f"{writer} -o {output} --evaluate --save-plan plan.json"
    with monkeypatch.context() as scope:
        scope.setattr("wcompress.api.judging.Judge.judged", interrupted)
        assert [run(line)[0] for _ in range(2)] == [130, 130]
    fails(run(f"{line} --mode int8_sym"), "Pass --force")
    assert run(line)[0] == 0
    assert sorted(os.listdir()) == ["in", "in.wcz", output, "plan.json", "ranks.json"]
    fails(run(line), "Pass --force")


def test_a_tilde_is_the_home_folder_in_every_flag(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for line in (
        "compress in --output=~/a --save-plan=~/plan.json --report=~/a.html --work-dir=~/work",
        "compress ~/../in --output=~/b --plan=~/plan.json",
        "decompose in --plan=~/../ranks.json --output=~/c --save-plan=~/ranks.json --report=~/c.html",
        "report ~/a --output=~/d.html",
        "pack ~/a --output=~/e.wcz",
        "unpack ~/e.wcz --output=~/f",
    ):
        assert run(line)[0] == 0, line
    assert (sorted(os.listdir()), len(os.listdir("home"))) == (["home", "in", "in.wcz", "ranks.json"], 11)
    fails(run("pack in --output=~no-such-user/m.wcz"), "home folder that is not known")


def test_control_codes_in_names_and_flags_stay_text(run):
    name = "a\x1b]0;title\x07\x9b2J"
    for line in (
        f"compress in -o {name} --report {name}.html",
        f"compress in -o {name}",
        f"report {name} -o {name}2.html",
        f"pack {name} -o {name}.wcz",
        f"unpack in.wcz -o {name}2",
        f"compress in --{name}",
    ):
        _, out, err = run(line)
        said = "".join([*out.split("\n"), *err])
        assert (said.isprintable(), r"a\x1b]0;title\x07\x9b2J" in said) == (True, True), line


READ_ONLY_PARENT = """
import os, sys, tempfile, shutil
from wcompress.cli.main import main

with tempfile.TemporaryDirectory() as top:
    shutil.copytree(".", top, dirs_exist_ok=True)
    os.chdir(top)
    main(["compress", "in", "-o", "warm"])  # another user may be unable to read what this imports
    main(["unpack", "in.wcz", "-o", "warm", "--force"])
    for name in "ab":
        os.mkdir(name)
        os.chmod(name, 0o777)
    os.chmod(top, 0o555)
    is_root = not os.geteuid()
    if is_root:
        os.setresuid(65534, 65534, 0)
    lines = "compress in -o a", "compress in -o a --force", "unpack in.wcz -o b", "compress in -o c"
    print([main(line.split()) for line in lines], len(os.listdir("a")), len(os.listdir("b")))
    if is_root:
        os.setresuid(0, 0, 0)
    os.chmod(top, 0o700)
"""


def test_a_writable_output_in_a_read_only_parent():
    done = subprocess.run([sys.executable, "-c", READ_ONLY_PARENT], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[0, 0, 0, 1] 5 2", done.stderr
    assert done.stderr.endswith("c: Permission denied.\n")


EARLY_CTRL_C = """
import runpy, signal, sys

signal.signal(signal.SIGINT, signal.default_int_handler)
module = sys.argv.pop(1)
sys.addaudithook(lambda event, given: event == "import" and given[0] == module and signal.raise_signal(signal.SIGINT))
runpy.run_module("wcompress", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["wcompress.system.terminal", "argparse", "numpy._core._multiarray_umath"])
@pytest.mark.windows
def test_an_early_ctrl_c_prints_no_traceback(module):
    command = [sys.executable, "-c", EARLY_CTRL_C, module, "compress", "in", "-o", "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr in ("", "wcompress: error: Interrupted.\n")) == (130, True), done.stderr
