import threading
import warnings

import pytest

from .mock_hub import MockHub


@pytest.fixture
def exports_here(monkeypatch):
    """optimum exports in this process, which saves its imports. Gives the folders of packages that each run had."""
    from wcompress.sources.export import launch, process
    from wcompress.sources.jobs import Outcome

    runs = []

    def run(_label, packages, *arguments):
        runs.append(packages)
        try:
            with warnings.catch_warnings(action="ignore"):
                return Outcome(None, process.model(*arguments))
        except Exception as error:
            return Outcome(process._explained(error), [])

    monkeypatch.setattr(launch, "_run", run)
    return runs


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Hugging Face is then a server of the test's own, and its cache is empty."""
    from huggingface_hub import constants

    with MockHub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield server
        server.shutdown()
