import pytest

from wcompress.decomposition import job, timing
from wcompress.decomposition.choosing import operations
from wcompress.runtime import model_times


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A table of the test's own, and timings that are soon over."""
    monkeypatch.setenv("WCOMPRESS_CACHE", str(tmp_path / "cache"))
    for module, prefix, rounds in ((model_times, "", 2), (timing, "_LAYER", 1)):
        monkeypatch.setattr(module, f"{prefix}_ROUNDS", rounds)
        monkeypatch.setattr(module, f"{prefix}_SECONDS", 0)
    return tmp_path / "cache"


class Device:
    """A device whose times follow from the operations, so that no test depends on a real clock."""

    def __init__(self):
        self.slow = set()  # weights whose factors take twice as long as they do
        self.hidden = 0.0  # for each decomposed layer, a share of the model's time that timing layers does not show

    def ms(self, layer, ranks):
        slowed = layer.weight.name in self.slow and any(ranks)
        return 1e-4 * (2 * layer.weight.count if slowed else operations(layer, ranks))

    def layer_times(self, menus, shapes, device):
        return {layer: {r: self.ms(layer, r) for r in (timing.WHOLE, *menu)} for layer, menu in menus.items()}

    def model_ms(self, layers, chosen):
        whole = sum(self.ms(layer, timing.WHOLE) for layer in layers)
        saved = sum(self.ms(layer, timing.WHOLE) - self.ms(layer, factors.ranks) for layer, factors in chosen.items())
        return whole - saved + self.hidden * whole * len(chosen)


@pytest.fixture
def device(monkeypatch):
    device = Device()
    monkeypatch.setattr(job, "layer_times", device.layer_times)
    monkeypatch.setattr(job, "vector_width", lambda name: 8)
    monkeypatch.setattr(job, "model_times", lambda times: (times[0], times[-1], None))
    monkeypatch.setattr(job.DecompositionJob, "_inference", lambda self, chosen: device.model_ms(self.shapes, chosen))
    return device
