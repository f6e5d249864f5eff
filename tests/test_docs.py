"""The manual: the tutorial works as it is written, and the reference and the pages name what there is."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC_MODULES = ("wcompress", "wcompress.primitives", "wcompress.primitives.codecs", "wcompress.primitives.coders")
TINY_MODULES = ("__main__", "version")


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks_of(text):
    """Each fenced block's language and content."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def as_one_script(blocks):
    """What a reader types, in one shell, once the packages are installed."""
    steps = [
        f"python - <<'END'\n{code}END\n" if language == "python" else re.sub(r"(?m)^pip install .*\n", "", code)
        for language, code in blocks
        if language != "text"
    ]
    return "".join(steps)


@pytest.mark.hub
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_tutorial_ends_with_the_model_answering(tmp_path):
    clone, stubs = tmp_path / "clone", tmp_path / "stubs"
    shutil.copytree(ROOT / "wcompress" / "data", clone / "wcompress" / "data")
    stubs.mkdir()
    (stubs / "openvino_telemetry.py").write_text("raise ModuleNotFoundError")  # so that OpenVINO reports nothing
    variables = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(stubs), os.environ.get("PYTHONPATH")])),
    }
    command = ["bash", "-ec", as_one_script(blocks_of(page("tutorial.md")))]
    done = subprocess.run(command, cwd=clone, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Paris" in done.stdout.rpartition("report.html")[2], done.stdout

    folder = tmp_path / "first-model"
    evaluation = json.loads((folder / "smol-int4" / "wcompress.json").read_text())["evaluation"]
    shown = float(re.search(r"KL divergence ([\d.]+)", page("tutorial.md"))[1])
    assert evaluation["predictions"]["kl"] == pytest.approx(shown, rel=0.25)
    assert evaluation["compressed_bytes"] < evaluation["original_bytes"] / 3
    assert "KL divergence" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_reference_has_every_public_name_once():
    public = [f"{module}.{name}" for module in PUBLIC_MODULES for name in importlib.import_module(module).__all__]
    assert sorted(re.findall(r"(?m)^::: (\S+)$", page("api.md"))) == sorted(public)


def test_the_files_that_the_pages_name_exist():
    pattern = r"(?<![\w/.-])(?:wcompress|primitives|algorithms|tests|examples|docs)/[\w/-]+\.\w+"
    named = {(path.name, name) for path in PAGES for name in re.findall(pattern, path.read_text(encoding="utf-8"))}
    assert ("tutorial.md", "wcompress/data/evaluation.txt") in named
    assert sorted((where, name) for where, name in named if not (ROOT / name).exists()) == []


def test_the_architecture_shows_the_layers_that_are_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = [[name for name in layer.split(" | ") if name not in TINY_MODULES] for layer in contracts[0]["layers"]]
    table = page("architecture.md").partition("## Layers")[2].partition("\n## ")[0]
    rows = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.splitlines() if row.startswith("| `")]
    assert rows == [layer for layer in layers if layer]
