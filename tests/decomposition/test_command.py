"""`wcompress decompose`, and its benchmark."""

import json
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
from PIL import Image

import wcompress
from wcompress.bench.decompose import main as bench
from wcompress.core.speed import Speedup
from wcompress.decomposition import job
from wcompress.output.record import read_record, write_record

from ..output.test_report import Page
from .models import images, residual_net

GOLDEN = Path(__file__).parents[1] / "golden" / "record-v1-decomposed.json"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ov.save_model(residual_net(), "model.xml", compress_to_fp16=False)
    Path("photos").mkdir()
    for index, image in enumerate(images(20)):
        Image.fromarray(np.uint8(np.clip(image[0].transpose(1, 2, 0) * 50 + 128, 0, 255))).save(f"photos/{index}.png")


@pytest.mark.slow
def test_it_composes_with_a_mode_the_archive_the_plan_and_the_page(device, files, cli, cli_json):
    common = "decompose", "model.xml", "--dataset", "photos"
    plain = cli_json(*common, "-o", "plain", "--speedup", 1.5, "--ignore", "stem", "--save-plan", "plan.json")
    assert (plain["weights"][0]["note"], read_record(Path("plain")).report.decomposition.speedup >= 1.5) == (
        "in ignored_scope",
        True,
    )
    small = cli_json(*common, "-o", "small.wcz", "--plan", "plan.json", "--mode", "int8_asym", "--report", "page.html")
    assert [w["ranks"] for w in small["weights"]] == [w["ranks"] for w in plain["weights"]]
    assert {w["mode"] for w in small["weights"]} == {"int8_asym"}
    assert small["bytes_after"] < 0.35 * plain["bytes_after"]
    assert wcompress.evaluate("model.xml", "small.wcz", dataset="photos").outputs[0].relative_error < 0.05
    assert all(words in Page(Path("page.html")).text for words in ("Factors fitted to photos", "depthwise", "rank "))


def test_it_composes_with_static_int8(device, files, cli_json):
    result = cli_json(
        "decompose", "model.xml", "--dataset", "photos", "-o", "out", "--ratio", 0.6, "--quant-mode", "int8"
    )
    assert all("static" in each["methods"] for each in result["weights"] if each["ranks"])
    cli_json("decompose", "model.xml", "--dataset", "photos", "-o", "floats", "--ratio", 0.6)
    assert wcompress.evaluate("floats", "out", dataset="photos", quick=True).outputs[0].relative_error < 0.05


@pytest.mark.parametrize("ratio", [1.02, 1.5])
@pytest.mark.first_case
def test_for_speed_the_factors_stay_only_if_they_beat_int8_alone(device, files, cli_json, monkeypatch, ratio):
    speed = Speedup(ratio, ratio - 0.1, ratio + 0.1, 21)
    monkeypatch.setattr(job, "model_times", lambda rivals: (2.0, 1.0, speed))
    result = cli_json("decompose", "model.xml", "--dataset", "photos", "-o", "out", "--ratio", 0.6, "--prefer", "speed")
    assert any("static" in each["methods"] for each in result["weights"])
    assert any(each["ranks"] for each in result["weights"]) == (ratio > 1.1)
    assert ("So it has no factors" in result["notes"][-1]) == (ratio < 1.1)
    error = wcompress.evaluate("model.xml", "out", dataset="photos", quick=True).outputs[0].relative_error
    assert error == pytest.approx(result["measurement"]["relative_error"], rel=0.5)


def test_a_dry_run_writes_only_the_plan(device, files, cli):
    status, out, _ = cli("decompose", "model.xml", "--ratio", 0.5, "--dry-run", "--save-plan", "plan.json")
    assert (status, "rank " in out, "ranks" in Path("plan.json").read_text()) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o old --speedup 1.5", "Pass --force"),
        ("-o old --force --speedup 40", "cannot be met"),
        ("-o old --force --speedup 1.5 --mode int5", "--mode"),
        ("-o old --force --speedup 1.5 --ignore nothing", "matches no weight"),
        ("-o old --force --speedup 1.5 --dataset absent.png", "no file or folder"),
        ("-o old --force --speedup 1.5 --save-plan model.xml", "is not a plan"),
        ("-o old --force --speedup 1.5 --eval-dataset photos", "--evaluate"),
        ("-o old --force", "Give one of"),
        ("--speedup 1.5", "-o DIR"),
        ("--speedup 1.5 --dry-run --mode int8_sym", "writes no model"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_files(device, files, cli, arguments, message):
    Path("old").mkdir()
    Path("old/openvino_model.xml").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    status, _, (line,) = cli("decompose", "model.xml", *arguments.split())
    assert (status, message in line) == (1, True)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_the_golden_record_of_a_decomposition_opens_whole(cli, tmp_path):
    write_record(tmp_path, read_record(GOLDEN))
    assert json.loads((tmp_path / "wcompress.json").read_text()) == json.loads(GOLDEN.read_text())
    assert cli("report", GOLDEN, "-o", tmp_path / "page.html")[0] == 0
    assert all(words in Page(tmp_path / "page.html").text for words in ("1.45× as fast", "rank 16 in", "is not met"))


@pytest.mark.slow
def test_the_benchmark_runs(device, files, capsys, monkeypatch):
    # The processor's vectors are wider than those of the device that times the layers, whose ranks must be used.
    monkeypatch.setattr("wcompress.decomposition.timing.instruction_sets", lambda: ("avx512",))

    def rows(*arguments):
        bench([*arguments, "--json"])
        return json.loads(capsys.readouterr().out)["rows"]

    rows("fit", "model.xml", "models", "--images", "photos", "--speedups", "1.5")
    original, fitted, unfitted, counted = rows("time", "models", "--rounds", "2")
    assert (original["speedup"], fitted["KL"] < unfitted["KL"], counted["fewer operations"] >= 1.5) == (1, True, True)
    *each, mean = (row for row in rows("splits", "model.xml", "--images", "photos", "--speedups", "1.5") if row["KL"])
    assert (len({row["KL"] for row in each}), mean["KL"]) == (3, pytest.approx(np.mean([row["KL"] for row in each])))
    pytest.importorskip("tensorly")
    assert rows("tensorly", "model.xml", "--images", "photos")[-1]["output error"] < 0.7


@pytest.mark.hub
@pytest.mark.slow
def test_resnet_18_from_timm(exported, tmp_path):
    folder, rng = exported("timm/resnet18.a1_in1k"), np.random.default_rng(0)
    for index in range(3):
        Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8)).resize((320, 240), 3).save(
            tmp_path / f"{index}.png"
        )
    model = ov.Core().read_model(folder / "openvino_model.xml")
    names = [weight.name for weight in wcompress.plan_compression(model).weights if weight.shape == (64, 64, 3, 3)]
    wcompress.decompose(model, ranks=dict.fromkeys(names, (64, 64)), dataset=[rng.random((1, 3, 224, 224), "f")])
    (logits,) = wcompress.evaluate(folder, model, dataset=tmp_path).outputs
    assert (len(names), logits.name, logits.relative_error < 1e-3) == (4, "logits", True)
