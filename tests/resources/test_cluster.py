"""A real Ray cluster of two nodes, on the loopback address."""

import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from wcompress import WcompressError
from wcompress.algorithms.layer import Method
from wcompress.primitives.formats import FORMATS, Scheme
from wcompress.quantization.solving.rounding import Rounding
from wcompress.resources import cluster
from wcompress.resources.encoding import decode, encode
from wcompress.system.pages import MappedFiles, mapped

from ..cli.test_cli import fails
from ..graphs import gaussian, stack
from .test_streaming import BEST, model_files, saved

HOSTS = "127.0.0.2", "127.0.0.3"  # Ray takes 127.0.0.1 to mean the address that others reach this machine by


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def family(process):
    return [process, *process.children(recursive=True)]


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)


def workers(node):
    found = []
    for process in family(node):
        with suppress(psutil.NoSuchProcess):
            found += [process] * " ".join(process.cmdline()).startswith(("ray::IDLE", "ray::_work"))
    return found


@pytest.fixture
def nodes(monkeypatch):
    """The head's address, and the processes of the two nodes."""
    home, port, started = Path(tempfile.mkdtemp(prefix="ray")), free_port(), []  # sockets need a short path
    # Without this file, the head asks the clouds' metadata addresses which cloud it is in.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    monkeypatch.setenv("RAY_TMPDIR", str(home))
    monkeypatch.setenv("RAY_health_check_period_ms", "500")
    head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={home}"]
    try:
        for index, role in enumerate((head, [f"--address={HOSTS[0]}:{port}"])):
            command = [sys.executable, "-m", "ray.scripts.scripts", "start", *role, "--block", "--num-cpus=1"]
            command += ["--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"]
            command += [f"--node-ip-address={HOSTS[index]}"]
            log, variables = home / f"{index}.log", os.environ | {"HOME": str(home), "PYTHONUNBUFFERED": "1"}
            with log.open("w") as file:
                started.append(psutil.Popen(command, stdout=file, stderr=file, env=variables))
            while "Ray runtime started" not in log.read_text():
                assert started[-1].poll() is None, log.read_text()
                time.sleep(0.2)
        yield f"{HOSTS[0]}:{port}", started
    finally:
        kill([process for node in started if node.poll() is None for process in family(node)])
        shutil.rmtree(home, ignore_errors=True)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.slow
def test_two_nodes_give_the_local_bytes_also_when_workers_die(cli, cli_json, exported, nodes, tmp_path, monkeypatch):
    address, (head, second) = nodes
    submit, submitted, killed = cluster.Cluster.submit, [], []

    def same_on_both(name, *flags):
        submitted.clear()
        for place, more in (("local", ()), ("ray", ("--ray-address", address))):
            cli_json("compress", exported(name), "-o", tmp_path / place, "--force", *flags, *more)
        return model_files(tmp_path / "ray") == model_files(tmp_path / "local")

    def submit_and_strike(self, task):
        result = submit(self, task)
        if isinstance(task, Rounding):
            submitted.append(task)
            killed.extend(victims := strikes.pop(len(submitted), list)())
            kill(victims)
        return result

    monkeypatch.setattr(cluster.Cluster, "submit", submit_and_strike)
    strikes = {}
    assert same_on_both("mixtral", "--mode", "int4_asym", "--effort", "fast")
    strikes = {5: lambda: workers(head) + workers(second)}
    assert same_on_both("mixtral", "--mode", "nf4", "--group-size", "32")
    assert len(killed) >= 2
    strikes = {6: lambda: family(second)}
    assert same_on_both("qwen3", *BEST)
    assert not strikes

    monkeypatch.setattr(cluster.Cluster, "submit", submit)
    monkeypatch.setattr(cluster, "_Order", lambda code, *rest, order=cluster._Order: order("other", *rest))
    failed = cli("compress", exported("qwen3"), "-o", tmp_path / "other", "--ray-address", address)
    fails(failed, "A Ray worker failed: It has another version of wcompress")


def test_a_task_names_its_weight_and_does_not_carry_it(tmp_path):
    gaussian(512, 256).tofile(tmp_path / "weights")
    rows = mapped(tmp_path / "weights").view(np.float32).reshape(512, 256)[100:].T
    task = Rounding(rows, Scheme(FORMATS["nf4"], 4), Method(search=True), None, gaussian(412), None, None)
    payload = encode(task, MappedFiles())
    received = decode(payload, Rounding)
    assert len(payload) < rows.nbytes / 100
    assert (received.scheme, received.rows.tobytes()) == (task.scheme, rows.tobytes())
    gaussian(512, 256, seed=1).tofile(tmp_path / "weights")
    with pytest.raises(WcompressError, match="holds other weights"):
        decode(payload, Rounding)


def test_no_cluster_is_started(cli, tmp_path):
    command = "compress", saved(stack(), tmp_path), "-o", tmp_path / "out", "--ray-address"
    for address in ("local", "", "127.0.0.1", "127.0.0.1:port"):
        fails(cli(*command, address), "must be HOST:PORT")
    fails(cli(*command, f"127.0.0.1:{free_port()}"), "No Ray cluster answers")
