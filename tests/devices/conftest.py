import pytest

from ..graphs import CORE


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not any(name.startswith("GPU") for name in CORE.available_devices):
        pytest.skip("needs a GPU, or .ci/with-gpu")


@pytest.fixture
def checkpoint(tmp_path):
    """Writes a tiny decoder of a family, with a tokenizer."""
    from ..checkpoints import small_tokenizer
    from ..sources.direct.decoders import write_decoder

    def write(family, name="checkpoint", **changes):
        small_tokenizer().save_pretrained(write_decoder(family, tmp_path / name, **changes))
        return tmp_path / name

    return write


@pytest.fixture
def every_step_is_kept(monkeypatch):
    """A tiny random model gains nothing from them, and its rotation is large beside its weights."""
    import numpy as np

    from wcompress.algorithms.layer import LayerSolver
    from wcompress.quantization.solving import refine, rotation

    monkeypatch.setattr("wcompress.algorithms.layer._WORTH_A_MULTIPLY", np.inf)
    monkeypatch.setattr(LayerSolver, "factors", _always(LayerSolver.factors))
    monkeypatch.setattr(refine, "harm_done", lambda *_: None)
    monkeypatch.setattr(rotation, "MOST_ROTATION_HARM", np.inf)
    monkeypatch.setattr(rotation, "ROTATION_ROOM", 1)


def _always(factors):
    return lambda *given, is_free, **more: factors(*given, is_free=False, **more)
