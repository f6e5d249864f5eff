import gc
import json
import os
import sys
import warnings

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

# Thread pools spin while they wait, so each worker keeps to cores of its own. They read this as NumPy is imported.
if (WORKER := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(WORKER.removeprefix("gw")) :: workers] or cores)
    # With AMX, OpenVINO's fused feed-forward block divides its work by half its threads, and dies with one.
    if len(os.sched_getaffinity(0)) < 2:
        os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_BF16")

# OpenVINO and NNCF report their use unless told not to.
os.environ["NNCF_CI"] = "1"
sys.modules["openvino_telemetry"] = None

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked `first_case`, one case stays quick, and the others become slow."""
    seen = set()
    for item in items:
        if item.get_closest_marker("first_case") and not item.get_closest_marker("slow"):
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)


@pytest.fixture(autouse=True)
def no_toggles(monkeypatch):
    from wcompress.primitives.toggles import _VALUES as TOGGLE_NAMES

    for name in TOGGLE_NAMES:
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(autouse=True)
def quick_collections():
    """A run collects garbage several times, which is slow if it looks at all that tests have imported."""
    gc.freeze()
    yield
    gc.collect()


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """On a slow machine they would get among the messages that tests read."""
    monkeypatch.setattr("wcompress.system.terminal._QUIET_SECONDS", 1e6)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """What the machine has kept from other runs must not decide a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WCOMPRESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The float export of a Hugging Face id, or of a small random-weight architecture. Each is made once."""
    shared = tmp_path_factory.getbasetemp().parent if WORKER else tmp_path_factory.getbasetemp()

    def export(name):
        folder = shared / f"exported-{name.rpartition('/')[2]}"
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                _export(name, tmp_path_factory).rename(folder)
        return folder

    return export


def _export(name, tmp_path_factory):
    from wcompress.sources.export.process import model as export_model  # in this process, which saves its imports

    from .checkpoints import write_checkpoint

    source = name if "/" in name else write_checkpoint(name, tmp_path_factory.mktemp(f"{name}-checkpoint"))
    folder = tmp_path_factory.mktemp("export")
    with warnings.catch_warnings(action="ignore"):
        export_model(str(source), str(folder), "auto", trust_remote_code=False)
    return folder


@pytest.fixture
def cli(capsys):
    """Runs the command in this process. Gives its status, its output, and its lines on standard error."""
    from wcompress.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, out, err.splitlines()

    return run


@pytest.fixture
def cli_json(cli):
    def run(*arguments):
        status, out, err = cli(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run
