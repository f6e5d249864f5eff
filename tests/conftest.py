import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from wcompress.primitives.toggles import TOGGLE_NAMES

# OpenVINO and NNCF report their use unless told not to.
os.environ["NNCF_CI"] = "1"
sys.modules["openvino_telemetry"] = None

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_toggles(monkeypatch):
    for name in TOGGLE_NAMES:
        monkeypatch.delenv(name.upper(), raising=False)
