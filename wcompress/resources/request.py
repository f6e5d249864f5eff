"""What the caller says about who does the work, and within what limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real

from ..core.budget import size_of
from ..primitives.engine import Engine, EngineOptions
from ..primitives.errors import WcompressError
from .executor import Executor, Threads


@dataclass(frozen=True)
class ExecutionRequest:
    engine: EngineOptions = field(default_factory=EngineOptions)
    max_memory: float | None = None  # bytes
    ray_address: str | None = None

    @classmethod
    def checked(cls, engine: EngineOptions, max_memory: object, ray_address: str | None) -> "ExecutionRequest":
        size = size_of(max_memory, "`max_memory`") if isinstance(max_memory, str) else max_memory
        if size is None:
            return cls(engine, None, ray_address)
        if isinstance(size, bool) or not isinstance(size, Real) or not float(size) > 0:
            raise WcompressError(f"`max_memory` must be above zero, not {max_memory!r}.")
        return cls(engine, float(size), ray_address)

    def open_engine(self, home: str = "cpu") -> Engine:
        """For weights that lie on the device `home`."""
        return Engine.open(home, keeps_outputs=True, **self.engine)

    @contextmanager
    def open_executor(self, engine: Engine) -> Iterator[Executor]:
        if self.ray_address is None:
            yield Threads(engine)
            return
        from .cluster import open_cluster

        backend, device = self.engine.get("backend"), self.engine.get("device")
        with open_cluster(self.ray_address, backend, device, engine.input_dtype) as cluster:
            yield cluster
