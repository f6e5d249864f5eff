"""What is to become of each weight."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from ..primitives.formats import FORMATS
from ..system.terminal import WIDTH, duration_text, printable, size_text, table, wrapped
from .plan_file import write_plan
from .weight import KEEP, PER_CHANNEL, WeightRecord


@dataclass(frozen=True)
class Weights:
    weights: tuple[WeightRecord, ...]

    @property
    def bytes_before(self) -> int:
        """The size of the weights before compression, without biases and the like."""
        return sum(weight.bytes_before for weight in self.weights)

    @property
    def bytes_after(self) -> int:
        """The size of the weights after compression, with their scales and zero points."""
        return sum(weight.bytes_after for weight in self.weights)


@dataclass(frozen=True)
class Forecast:
    """The strategy that a run would follow, with rough figures for its time and its memory."""

    effort: str
    steps: tuple[str, ...]
    allocates: bool
    data: str | None  # for calibration
    notes: tuple[str, ...]
    seconds: float
    memory_bytes: int

    def __str__(self) -> str:
        steps = ", ".join([*["bit allocation"] * self.allocates, *(self.steps or ["min/max rounding"])])
        lines = [
            f"Effort {self.effort}: {steps}{f', on {self.data}' if self.data else ''}.",
            *self.notes,
            f"That takes roughly {duration_text(self.seconds)} and {size_text(self.memory_bytes)} of memory.",
        ]
        return "\n".join(map(wrapped, lines))


@dataclass(frozen=True)
class Plan(Weights):
    """Each weight's scheme or ranks, or the reason why it stays. Print it, save it, or pass it as `plan=`.

    Attributes:
        weights: A record for each weight, with its `name`, `role`, `shape`, `mode`, `group_size`, `ranks`,
            `bytes_before`, `bytes_after`, and a `note` if it does not get the mode that was asked for.
        other_bytes: What the model stores beside its weights.
        strategy: What compressing would do: its `effort`, `steps`, `data` and `notes`, whether it `allocates` bits, and
            estimates of its `seconds` and `memory_bytes`.
    """

    other_bytes: int = 0  # biases, gains and the like
    strategy: Forecast | None = field(default=None, compare=False)

    @property
    def file_bytes(self) -> int:
        """The size of the .bin files that the result is saved as, with effort "fast"."""
        return self.bytes_after + self.other_bytes

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plan as JSON that you can edit. It replaces an older plan, but no other kind of file."""
        write_plan(Path(path), self.weights)

    def to_dict(self) -> dict[str, Any]:
        """The sizes and the weights as plain values, for JSON."""
        sizes = {"bytes_before": self.bytes_before, "bytes_after": self.bytes_after, "file_bytes": self.file_bytes}
        strategy = {"strategy": asdict(self.strategy)} if self.strategy else {}
        return {**sizes, **strategy, "weights": [asdict(weight) for weight in self.weights]}

    def __str__(self) -> str:
        extras = "new biases" if any(weight.ranks for weight in self.weights) else "balancing or rotation"
        size = f"The result will take {self.file_bytes:,} bytes, before any {extras}."
        return "\n".join(map(str, filter(None, (summary(self.weights), size, self.strategy))))


def as_now_stored(weights: Sequence[WeightRecord]) -> list[WeightRecord]:
    """Once a compressed model has lost bits, the weights that stayed compressed count as much as the others."""
    if not any(weight.was_compressed and weight.mode != KEEP for weight in weights):
        return list(weights)
    schemes = ((weight, *weight.precision.partition(", groups of ")[::2]) for weight in weights)
    return [
        replace(weight, mode=mode, group_size=int(size or PER_CHANNEL))
        if weight.mode == KEEP and mode in FORMATS
        else weight
        for weight, mode, size in schemes
    ]


def main_scheme(weights: Iterable[WeightRecord]) -> tuple[str, int]:
    """The mode and group size of the most values, among the weights of 4 bits or else of the fewest."""
    changed = [weight for weight in weights if weight.mode != KEEP]
    widths = {FORMATS[weight.mode].bits for weight in changed}
    bits, values = 4 if 4 in widths else min(widths), Counter[tuple[str, int]]()
    for weight in changed:
        values[weight.mode, weight.group_size] += weight.count * (FORMATS[weight.mode].bits == bits)
    return values.most_common(1)[0][0]


def name_pattern(name: str) -> str:
    """What the same weight of every layer has in common."""
    return re.sub(r"\d+", "*", name)


def checkpoint_name(name: str) -> str:
    """A weight's name without what tracing it into a graph has added."""
    name = re.sub(r"^(\w+:)?(self|__module)\.", r"\1", name).replace("._openvino_orig_weight", ".weight")
    return name.replace(".weight_compressed", ".weight")


def summary(weights: tuple[WeightRecord, ...]) -> str:
    """A table with one row for weights that differ only in the numbers in their names, its notes, and the totals."""
    alike = defaultdict(list)
    for weight in weights:
        alike[name_pattern(checkpoint_name(weight.name)), weight.outcome, weight.note].append(weight)
    marks = {note: f"({n})" for n, note in enumerate(dict.fromkeys(note for *_, note in alike if note), 1)}
    names = [checkpoint_name(group[0].name) if len(group) == 1 else key[0] for key, group in alike.items()]
    rows = [
        (
            len(group),
            outcome,
            size_text(sum(weight.bytes_before for weight in group)),
            size_text(sum(weight.bytes_after for weight in group)),
            marks.get(note, ""),
        )
        for (_, outcome, note), group in alike.items()
    ]
    figures = table(("count", "becomes", "before", "after", "why" if marks else ""), rows, ("count", "before", "after"))
    notes = "\n".join(wrapped(f"{mark} {note}", indent="    ") for note, mark in marks.items())
    before, after = sum(w.bytes_before for w in weights), sum(w.bytes_after for w in weights)
    changed = sum(weight.is_changed for weight in weights)
    totals = f"{changed} of {len(weights)} weights compressed: {size_text(before)} -> {size_text(after)}."
    return "\n\n".join(filter(None, (_with_names(["weight", *names], figures.splitlines()), notes, totals)))


def _with_names(names: Sequence[str], rows: Sequence[str]) -> str:
    """A name that leaves its row no room stands above it, and so does the part that several names begin with."""
    parts = [found[0] if (found := re.match(r"\w+:(?!:)", name)) else "" for name in names]
    parts = parts if all(parts[1:]) else [""] * len(names)
    names = [printable(name.removeprefix(part)) for name, part in zip(names, parts, strict=True)]
    room = WIDTH - 2 - max(map(len, rows))
    width, lines = max((len(name) for name in names if len(name) <= room), default=0), []
    for index, (name, row) in enumerate(zip(names, rows, strict=True)):
        if index and parts[index] != parts[index - 1]:
            lines.append(parts[index])
        above = [name[start : start + WIDTH] for start in range(0, len(name), WIDTH)] if len(name) > width else []
        lines += [*above, f"{'' if above else name:{width}}  {row}"]
    return "\n".join(lines)
