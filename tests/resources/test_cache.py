"""What takes long to find is found once for a model."""

import shutil

import pytest

from wcompress import compress_checkpoint
from wcompress.quantization.allocation.losses import Estimator
from wcompress.quantization.calibration import text
from wcompress.runtime import reuse, sequential

BEST = {"effort": "best", "subset_size": 8, "tokens": 64}


@pytest.fixture
def calls(monkeypatch, tmp_path):
    monkeypatch.setenv("WCOMPRESS_CACHE", str(tmp_path / "cache"))
    seen, written, losses = [], text._written, Estimator.losses
    monkeypatch.setattr(text, "_written", lambda *arguments: seen.append("text") or written(*arguments))
    monkeypatch.setattr(Estimator, "losses", lambda *arguments: seen.append("losses") or losses(*arguments))
    return seen


@pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
@pytest.mark.slow
def test_a_second_size_repeats_neither_sampling_nor_measuring_and_gets_the_same_bytes(calls, exported, tmp_path):
    def weights(name, bits, **more):
        compress_checkpoint(exported("qwen3"), tmp_path / name, bits=bits, **BEST | more)
        return (tmp_path / name / "openvino_model.bin").read_bytes()

    weights("first", 6)
    recalled = weights("second", 5)
    assert calls == ["text", "losses"]
    for file in (tmp_path / "cache/calibration").iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert (weights("damaged", 5) == recalled, len(calls)) == (True, 4)
    weights("other", 5, tokens=48)
    assert len(calls) == 6


def test_a_cache_that_cannot_be_written_costs_only_time(calls, exported, tmp_path):
    shutil.copy(__file__, tmp_path / "cache")
    assert compress_checkpoint(exported("qwen3"), tmp_path / "out", bits=5).report.measurement.kl > 0
    assert calls == ["losses"]


def test_calibration_runs_on_the_named_device_and_gives_the_same_model(exported, tmp_path, monkeypatch):
    devices, compiled = set(), reuse.compiled_function
    for module in (reuse, sequential):
        monkeypatch.setattr(
            module, "compiled_function", lambda model, on="CPU", *rest: devices.add(on) or compiled(model, on, *rest)
        )
    for name, device in (("usual", None), ("named", "AUTO:CPU")):
        compress_checkpoint(exported("qwen3"), tmp_path / name, "int4_asym", device=device)
    assert devices == {"CPU", "AUTO:CPU"}
    assert len({(tmp_path / name / "openvino_model.bin").read_bytes() for name in ("usual", "named")}) == 1
