"""The executor for a running Ray cluster. Workers read the weights from the files that the driver names."""

import importlib
import logging
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints
from urllib.parse import urlsplit

from ..primitives.engine import Engine
from ..primitives.errors import WcompressError, import_extra
from ..system.pages import MappedFiles
from .encoding import code_digest, decode, encode
from .executor import ExecutorError, Task, solve_pieces

R = TypeVar("R")

_CALL_VALUES = 1 << 23  # some tenths of a second of work, beside a millisecond for the call
_CALLS_AHEAD = 4  # for each core
_RETRIES = 8
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class _Order:
    """What a worker needs beside the task."""

    code: str
    module: str
    kind: str
    backend: str | None
    device: str | None
    input_dtype: str | None


@contextmanager
def open_cluster(address: str, backend: str | None, device: str | None, input_dtype: str | None) -> Iterator["Cluster"]:
    ray = import_extra("ray", "ray", "`ray_address`")
    address = address.strip()
    if address.lower() == "auto":
        address = "auto"
    else:
        _check_reachable(address)
    with redirect_stdout(sys.stderr):  # Ray's news of lost workers is no part of the result
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise WcompressError(f"Cannot join the Ray cluster at {address}: {error}") from None
        try:
            yield Cluster(ray, backend, device, input_dtype)
        finally:
            ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray would try for minutes, and takes some addresses as an order to start a cluster."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise WcompressError(f"`ray_address` {address!r} must be HOST:PORT of a running cluster's head, or auto.")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise WcompressError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None


class Cluster:
    def __init__(self, ray: Any, backend: str | None, device: str | None, input_dtype: str | None) -> None:
        self._ray, self._engine = ray, (backend, device, input_dtype)
        # A call whose worker or node dies is run again elsewhere.
        self._remote = ray.remote(num_cpus=1, max_retries=_RETRIES, scheduling_strategy="SPREAD")(_work)
        if not (cores := int(ray.cluster_resources().get("CPU", 0))):
            raise WcompressError("The Ray cluster has no CPUs. Start a worker node.")
        self.window = cores * _CALLS_AHEAD * _CALL_VALUES

    def submit(self, task: Task[R]) -> Callable[[], list[R]]:
        kind = type(task)
        order = encode(_Order(code_digest(), kind.__module__, kind.__name__, *self._engine))
        payload, step = self._ray.put(encode(task, MappedFiles())), max(1, _CALL_VALUES * task.pieces // task.count)
        calls = [
            self._remote.remote(order, payload, at, min(at + step, task.pieces)) for at in range(0, task.pieces, step)
        ]
        result_type = get_type_hints(kind.solve)["return"]

        def result() -> list[R]:
            try:
                return [decode(piece, result_type) for pieces in self._ray.get(calls) for piece in pieces]
            except self._ray.exceptions.RayError as error:
                cause = str(getattr(error, "cause", None) or error).strip().splitlines()[-1]
                raise ExecutorError(
                    f"A Ray worker failed: {cause.rstrip('.')}. Every node needs this wcompress, and the model's files "
                    "and the work folder at the same paths."
                ) from None

        return result


def _work(encoded_order: bytes, payload: bytes, first: int, stop: int) -> list[bytes]:
    order = decode(encoded_order, _Order)
    if order.code != code_digest():
        raise WcompressError("It has another version of wcompress.")
    task = decode(payload, getattr(importlib.import_module(order.module), order.kind))
    engine = Engine.open(
        keeps_outputs=True, backend=order.backend, device=order.device, threads=1, input_dtype=order.input_dtype
    )
    return list(map(encode, solve_pieces(engine, [(task, piece) for piece in range(first, stop)], 1)))
