"""A run that is stopped goes on where it was, and gives the bytes of one that was not."""

import errno
import random
import shutil
import subprocess
import time
from contextlib import suppress

import numpy as np
import pytest

from wcompress.data.tokens import builtin_passages
from wcompress.quantization.solving import journal
from wcompress.quantization.solving.rounding import Rounding
from wcompress.resources.folder import WorkFolder
from wcompress.runtime.reuse import CompileCache
from wcompress.runtime.sequential import Run
from wcompress.system.leftovers import tidy
from wcompress.system.slots import Slots

from ..cli.test_cli import COMMAND, contents, fails
from ..graphs import stack
from ..systems import slowly
from .folders import BEST, model_files, saved

BALANCED = ("--mode", "int4_asym", "--group-size", "32")
KILLS = 10


@pytest.fixture
def counts(monkeypatch):
    """How many weights have been rounded, and how many segments compiled. Every segment leaves a bookmark."""
    counted = {Rounding: 0, Run: 0}

    def count(kind, name):
        original = getattr(kind, name)

        def counting(*arguments, **options):
            counted[kind] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(kind, name, counting)

    count(Rounding, "solve")
    count(Run, "__init__")

    class Counted(CompileCache):
        def run_of(self, *arguments):
            counted[Run] += 1
            return super().run_of(*arguments)

    monkeypatch.setattr("wcompress.quantization.calibration.graph.CompileCache", Counted)
    monkeypatch.setattr(journal, "_MARK_SECONDS", 0)
    monkeypatch.setattr(journal, "_MARK_SHARE", np.inf)
    monkeypatch.setattr("wcompress.quantization.calibration.graph._BLOCK_VALUES", 1)
    monkeypatch.setattr("wcompress.quantization.solving.rotation.ROTATION_ROOM", 1)
    monkeypatch.setattr("wcompress.quantization.solving.rotation.rotation_pays", lambda *_: True)
    monkeypatch.setattr("wcompress.quantization.solving.refine.harm_done", lambda *_: None)  # it compiles every segment

    def taken():
        found = counted[Rounding], counted[Run]
        counted.update({Rounding: 0, Run: 0})
        return found

    return taken


@pytest.fixture
def stopped(cli, monkeypatch):
    """Runs the command until the disk is full, after so many entries."""

    def run(entries, *command):
        write, left = journal.Journal.write, iter(range(entries))

        def failing(*arguments):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            write(*arguments)

        with monkeypatch.context() as scope:
            scope.setattr(journal.Journal, "write", failing)
            fails(cli(*command), "No space left on device. The solved weights stay in")

    return run


@pytest.mark.parametrize(
    ("name", "flags"),
    [("qwen3", BALANCED), ("qwen3", BEST), ("qwen3", (*BALANCED, "--lora-correction")), slowly("mixtral", BEST)],
)
@pytest.mark.first_case
def test_a_run_goes_on_where_it_stopped(cli_json, stopped, counts, exported, tmp_path, name, flags):
    cli_json("compress", exported(name), "-o", tmp_path / "unbroken", *flags)
    command, whole = ("compress", exported(name), "-o", tmp_path / "out", *flags), counts()
    stopped(6, *command)
    assert not (tmp_path / "out").exists()
    counts()
    cli_json(*command)
    assert all(0 < again <= 0.6 * first for again, first in zip(counts(), whole, strict=True))
    assert model_files(tmp_path / "out") == model_files(tmp_path / "unbroken")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "unbroken"]


@pytest.mark.slow
def test_a_pipeline_of_several_parts_goes_on_too(cli_json, stopped, exported, tmp_path):
    cli_json("compress", exported("t5"), "-o", tmp_path / "unbroken", *BALANCED)
    stopped(5, "compress", exported("t5"), "-o", tmp_path / "out", *BALANCED)
    cli_json("compress", exported("t5"), "-o", tmp_path / "out", *BALANCED)
    assert model_files(tmp_path / "out") == model_files(tmp_path / "unbroken")


def flip_bytes(file):
    data = np.fromfile(file, np.uint8)
    data[len(data) // 50 :: 5000] ^= 1
    data.tofile(file)


DAMAGES = {
    "flipped": flip_bytes,
    "cut": lambda file: file.write_bytes(file.read_bytes()[:40]),
    "gone": lambda f: f.unlink(),
}


@pytest.mark.slow
def test_whatever_is_damaged_is_computed_again(cli_json, stopped, counts, exported, tmp_path):
    flags, work = (*BALANCED, "--gptq", "--samples", "8", "--tokens", "64"), tmp_path / ".out.wcompress"
    cli_json("compress", exported("qwen3"), "-o", tmp_path / "unbroken", *flags)
    command = "compress", exported("qwen3"), "-o", tmp_path / "out", *flags, "--force"
    stopped(5, *command)
    shutil.copytree(work, tmp_path / "as it was")
    counts()
    cli_json(*command)
    least = sum(counts())
    for pattern, other in (("*.entry", "cut"), ("*.bin", "gone"), ("scales", "cut"), ("*.mark", "gone")):
        for name in ("flipped", other):
            shutil.copytree(tmp_path / "as it was", work)
            DAMAGES[name](min(work.glob(f"*/{pattern}")))
            cli_json(*command)
            assert sum(counts()) > least, (pattern, name)
            assert model_files(tmp_path / "out") == model_files(tmp_path / "unbroken"), (pattern, name)


@pytest.mark.parametrize("change", ["weight", "data", "method"])
def test_work_is_not_reused_for_another_job(cli_json, stopped, exported, tmp_path, change):
    source, text = shutil.copytree(exported("qwen3"), tmp_path / "source"), tmp_path / "text.txt"
    text.write_text(" ".join(builtin_passages("calibration")))
    flags = [*BALANCED, "--dataset", text]
    stopped(7, "compress", source, "-o", tmp_path / "out", *flags)
    if change == "weight":
        weights = np.memmap(source / "openvino_model.bin", np.uint8, "r+")
        weights[10_000:200_000] = weights[10_512:200_512].copy()  # rows of the embedding
        weights.flush()
    elif change == "data":
        text.write_text("Other words altogether. " * 500)
    else:
        flags.append("--no-awq")
    for output in ("out", "fresh"):
        cli_json("compress", source, "-o", tmp_path / output, *flags)
    assert model_files(tmp_path / "out") == model_files(tmp_path / "fresh")


@pytest.mark.windows
def test_a_run_that_is_stopped_once_its_output_is_written_may_replace_that(cli, counts, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    source, output = saved(stack(), tmp_path), tmp_path / "out"
    command = "compress", source, "-o", output, *BALANCED, "--evaluate"
    with monkeypatch.context() as scope:
        scope.setattr("wcompress.api.judging.Judge.judged", interrupted)
        assert cli(*command)[0] == 130
        written = model_files(output)
        scope.setattr(Slots, "put", interrupted)
        assert cli(*command)[0] == 130
    assert model_files(output) == written  # its .bin was the work folder's own file
    counts()
    assert (cli(*command)[0], counts()[0]) == (0, 0)
    assert model_files(output) == written | {"README.md": model_files(output)["README.md"]}  # it has the evaluation now
    fails(cli(*command), "Pass --force")


@pytest.mark.windows
def test_two_runs_cannot_share_an_output(cli, tmp_path):
    with WorkFolder(tmp_path / "out").held() as work:
        fails(cli("compress", saved(stack(), tmp_path), "-o", tmp_path / "out"), "Another run is writing")
        assert work.scratch.is_dir()


@pytest.mark.slow
def test_killed_at_random_moments_it_gives_the_same_bytes(tmp_path):
    source, runs = saved(stack(layers=24, width=128), tmp_path), tmp_path / "runs"
    before, rng = contents(source.parent), random.Random(0)

    def start(name):
        command = [*COMMAND, "compress", source, "-o", runs / name, *BALANCED, "--gptq", "--samples", "4", "--force"]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def solved():
        with suppress(FileNotFoundError):  # the work folder goes as the run ends
            return len(list(runs.glob(".out.wcompress/*/*.entry")))
        return 0

    assert start("unbroken").wait() == 0
    stages = set()
    for goal in [*sorted(rng.randrange(24) for _ in range(KILLS - 1)), 24]:
        with start("out") as process:
            while solved() < goal and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02 if solved() == goal else 0.6))  # in the next weight, or while starting
            process.kill()
        stages.add(solved())
        if (runs / "out").exists():
            tidy([runs / "out"], [])  # as any command that is given the folder does
            assert model_files(runs / "out") == model_files(runs / "unbroken")
    assert len(stages) > 2, stages
    assert start("out").wait() == 0
    assert model_files(runs / "out") == model_files(runs / "unbroken")
    assert (sorted(path.name for path in runs.iterdir()), contents(source.parent)) == (["out", "unbroken"], before)
