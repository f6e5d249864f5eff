"""A benchmark's rows, and the machine that they were measured on."""

import platform
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from ..primitives.backends.native import instruction_sets
from ..primitives.errors import WcompressError
from ..primitives.formats import Scheme
from ..primitives.units import unit_for
from ..system.terminal import table
from ..version import __version__
from .contenders import is_torch_device

_TIMES = re.compile(r"_m?s$|^times_")  # the columns that hold a time or a speed


@dataclass(frozen=True)
class Results:
    setup: dict[str, Any]
    rows: list[dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        return {"setup": self.setup, "rows": self.rows}

    def __str__(self) -> str:
        columns = list(dict.fromkeys(key for row in self.rows for key in row))
        numeric = [key for key in columns if any(isinstance(row.get(key), float) for row in self.rows)]
        cells = [[_cell(row.get(key)) for key in columns] for row in self.rows]
        setup = ", ".join(f"{key}: {value}" for key, value in self.setup.items())
        return f"{table(columns, cells, right=numeric)}\n\n{setup}"


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def machine(threads: int) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    installed = {dist.name.lower(): dist.version for dist in metadata.distributions()}
    return {
        "processor": name[1] if name else platform.processor() or platform.machine(),
        "instruction_set": next(iter(instruction_sets()), None),
        "products": unit_for(rough=True),
        "threads": threads,
        "wcompress": __version__,
        **{package: installed[package] for package in ("openvino", "nncf", "torch", "numpy") if package in installed},
    }


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every benchmark of the command is given."""

    scheme: Scheme
    only: Sequence[str] | None
    device: str | None
    threads: int
    repeats: int

    def results(self, rows: list[dict[str, Any]], **setup: object) -> Results:
        if self.device and not is_torch_device(self.device):
            from .device import described

            setup |= described(self.device)
        if setup.get("emulated"):
            rows = [{key: value for key, value in row.items() if not _TIMES.search(key)} for row in rows]
        return Results({**machine(self.threads), "scheme": str(self.scheme), **setup}, rows)


def selected(names: Collection[str], only: Iterable[str] | None) -> list[str]:
    """The contenders to run. `only` names them in full."""
    for name in only or ():
        if name not in names:
            raise WcompressError(f"There is no contender {name!r} here. Present: {', '.join(names)}.")
    return [name for name in names if only is None or name in only]
