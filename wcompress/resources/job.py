"""What a job may use to solve weights."""

from collections.abc import Callable
from dataclasses import dataclass

from ..core.weight import Schemes
from ..primitives.engine import Engine
from .executor import Executor, Threads
from .folder import WorkFolder
from .spill import Spill
from .store import DiskWeightStore


@dataclass(frozen=True)
class Disk:
    folder: WorkFolder
    max_memory: float | None
    model_digest: Callable[[], str]


@dataclass(frozen=True)
class Resources:
    """Without a `disk`, everything stays in memory."""

    engine: Engine
    executor: Executor
    disk: Disk | None = None
    spill: Spill | None = None
    other_bytes: int = 0  # that the disk must hold beside the weights

    @classmethod
    def local(cls, engine: Engine) -> "Resources":
        return cls(engine, Threads(engine))

    def check_room(self, schemes: Schemes, kept_bytes: int) -> None:
        """`kept_bytes` are those of the weights that are not compressed."""
        if self.disk is not None:
            self.disk.folder.check_room(schemes, kept_bytes, self.other_bytes)

    def store(self, schemes: Schemes) -> DiskWeightStore | None:
        return self.disk.folder.store(schemes) if self.disk and schemes else None
