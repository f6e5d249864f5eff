"""Long work shows its progress where there is no terminal too."""

import threading

import openvino as ov
import pytest

from wcompress.quantization import minmax
from wcompress.system import terminal

from ..graphs import stack


@pytest.fixture
def lines_of(monkeypatch, capsys):
    """Runs stages of so many seconds on a clock of its own. One with a total advances by 1 a second."""
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 10)
    monkeypatch.setattr(terminal, "_stretch", terminal._Stretch())

    def run(*stages, preparing=0):
        now = 0
        for label, seconds, total in stages:
            stage = terminal._Stage(label, total, now) if label else None
            for _ in range(seconds):
                now += 1
                if stage:
                    stage.advance(now > preparing)
                    stage.look(now)
        out, err = capsys.readouterr()
        assert out == ""
        return [line.removeprefix("wcompress: ") for line in err.splitlines()]

    return run


def test_short_work_says_nothing_however_often_it_is_done(lines_of):
    assert lines_of(*[("Checking", 3, 4), ("Compressing", 5, 6), (None, 30, 0)] * 3) == []


def test_long_work_says_each_stage_and_a_line_a_minute(lines_of):
    assert lines_of(
        ("Export\x1b", 12, 0), ("Checking", 3, 3), ("Refining", 200, 200), *[("Writing", 2, 2), ("Timing", 2, 0)] * 9
    ) == [
        "Export\\x1b: at work for 10 s",
        "Checking: 33%, about 2 s left",
        "Refining: 3%, about 3 min left",
        "Refining: 33%, about 2 min left",
        "Refining: 63%, about 74 s left",
        "Refining: 93%, about 14 s left",
        "Writing: 50%, about 1 s left",
        "Timing: begun",
    ]


def test_the_time_left_does_not_count_a_long_preparation(lines_of):
    lines = lines_of(("Refining", 400, 100), preparing=300)
    assert lines[-2:] == ["Refining: 10%, about 90 s left", "Refining: 70%, about 30 s left"]


@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_lines_come_during_a_long_step_unless_it_is_to_be_quiet(cli, tmp_path, monkeypatch, flags):
    said, say, progress = threading.Event(), terminal._say, minmax.progress
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(terminal, "_LOOKS_EVERY_SECONDS", 0.001)
    monkeypatch.setattr(terminal, "_say", lambda line: (say(line), "Waiting" in line and said.set()))

    def after_a_wait(*arguments):
        with terminal.activity("Waiting"):
            said.wait(0.1 if flags else 60)
        return progress(*arguments)

    monkeypatch.setattr(minmax, "progress", after_a_wait)
    ov.save_model(stack(), tmp_path / "model.xml")
    status, out, err = cli("compress", tmp_path / "model.xml", "-o", tmp_path / "out", *flags)
    assert (status, "at work" in out) == (0, False)
    assert err == [] if flags else any(line.startswith("wcompress: Waiting: at work for ") for line in err)
