"""The record in an output folder, and the page that is made from it."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import openvino as ov
import pytest

from wcompress.output.record import read_record, write_record

from ..algorithms.test_algorithms import activations
from ..graphs import compressed, gaussian, linear, relative_error, run, stack
from ..quantization.test_calibration import batches

GOLDEN = Path(__file__).parents[1] / "golden" / "record-v1.json"
HOSTILE = '<script>alert(1)</script>" onload="x &amp; <img src=//example.com>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f"{data}\n"

    def assert_self_contained(self):
        assert not {tag for tag, _ in self.tags} & {"script", "img", "link", "iframe", "a"}
        assert not any(name.startswith("on") or name in ("src", "href") for _, each in self.tags for name in each)


@pytest.mark.parametrize("options", [{}, {"effort": "balanced", "dataset": batches(128)}])
def test_a_weights_error_is_that_of_its_output(options):
    model = linear(gaussian(256, 128))
    fresh = [activations(16, seed) if options else gaussian(16, 128, seed=seed) for seed in range(200, 208)]
    expected = np.array([run(model, [batch])[0] for batch in fresh])
    error = compressed(model, mode="int4_asym", all_layers=True, **options)["w"].error
    assert error == pytest.approx(relative_error([run(model, [batch])[0] for batch in fresh], expected), rel=0.15)


def test_every_folder_gets_a_record_and_names_stay_text(cli, tmp_path):
    model = stack()
    next(node for node in model.get_ops() if node.friendly_name == "layer1.weight").set_friendly_name(HOSTILE)
    ov.save_model(model, tmp_path / "model.xml")
    flags = ("--mode", "int4_sym", "--rule", "layer2=none")
    assert cli("compress", tmp_path / "model.xml", "-o", tmp_path / "out", *flags)[0] == 0
    assert str(tmp_path) not in (tmp_path / "out" / "wcompress.json").read_text()
    record = read_record(tmp_path / "out")
    assert record.file_bytes == (tmp_path / "out" / "openvino_model.bin").stat().st_size
    assert (record.report.settings, record.report.calibration) == ({"mode": "int4_sym"}, "random token ids")

    assert cli("report", tmp_path / "out", "-o", tmp_path / "page.html")[0] == 0
    page = Page(tmp_path / "page.html")
    page.assert_self_contained()
    assert all(words in page.text for words in (HOSTILE, "not measured", "rule layer2"))
    assert sum("title" in attributes for _, attributes in page.tags) == 2 * len(record.report.weights)


@pytest.mark.slow
def test_the_page_of_a_swept_and_evaluated_model(cli, cli_json, exported, tmp_path):
    source, flags = exported("qwen3"), ("--effort", "fast", "--sweep")
    result = cli_json("compress", source, "-o", tmp_path / "out", "--bits", 5, *flags, "--report", tmp_path / "a.html")
    page, record = Page(tmp_path / "a.html"), read_record(tmp_path / "out")
    page.assert_self_contained()
    assert page.text.index(f"{result['evaluation']['predictions']['kl']:.3g}") < page.text.index("Layers\n")
    assert [tag for tag, _ in page.tags].count("circle") == len(result["curve"]["points"]) + 1
    assert len(record.answers) == 3
    assert all(answer.original and answer.prompt in page.text for answer in record.answers)
    cli("report", tmp_path / "out", "-o", tmp_path / "b.html")
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_a_record_of_version_1_opens_whole(cli, tmp_path):
    write_record(tmp_path, read_record(GOLDEN))
    assert json.loads((tmp_path / "wcompress.json").read_text()) == json.loads(GOLDEN.read_text())
    assert cli("report", GOLDEN, "-o", tmp_path / "page.html")[0] == 0
    page = Page(tmp_path / "page.html")
    page.assert_self_contained()
    assert all(words in page.text for words in ("75.0 MB", "0.0712", "1.50× as fast", "<b>blue</b>"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(version=2), "has version 2"),
        (lambda record: record.pop("format"), "is not a wcompress record"),
        (lambda record: record["report"].pop("effort"), "record.report has no effort"),
        (lambda record: record["report"]["weights"][1].update(error="high"), 'weights[1].error cannot be "high"'),
        (lambda record: record["curve"]["points"][0].update(kl=float("nan")), "kl cannot be NaN"),
    ],
)
def test_a_damaged_record_is_named(cli, tmp_path, change, message):
    record = json.loads(GOLDEN.read_text())
    change(record)
    (tmp_path / "wcompress.json").write_text(json.dumps(record))
    status, _, (line,) = cli("report", tmp_path, "-o", tmp_path / "page.html")
    assert (status, message in line, (tmp_path / "page.html").exists()) == (1, True, False)


def test_only_a_report_is_replaced(cli, tmp_path):
    assert [cli("report", GOLDEN, "-o", tmp_path / "page.html")[0] for _ in range(2)] == [0, 0]
    (tmp_path / "mine.html").write_text("<p>mine</p>")
    ov.save_model(stack(), tmp_path / "model.xml")
    status, _, (line,) = cli(
        "compress", tmp_path / "model.xml", "-o", tmp_path / "out", "--report", tmp_path / "mine.html"
    )
    assert (status, "is not a report" in line, (tmp_path / "out").exists()) == (1, True, False)
    assert (tmp_path / "mine.html").read_text() == "<p>mine</p>"
