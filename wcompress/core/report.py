"""What a run did."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from ..primitives.errors import WcompressError
from ..primitives.extensions import HOW_TO_GET_THEM, load_extension
from ..system.terminal import on_terminal, printable, size_text, table, wrapped
from .plan import Weights, summary
from .speed import Speedup
from .verdict import Measurement

NO_EFFORT = "none"  # of a run that rounds no weight


@dataclass(frozen=True)
class Check:
    """The KL divergence that `max_kl` was held to."""

    kl: float
    data: str
    tokens: int | None = None  # records of earlier versions do not say


@dataclass(frozen=True)
class Point:
    file_bytes: int
    bits: float  # for each value of the weights, with their scales
    kl: float
    tokens_per_second: float | None = None


@dataclass(frozen=True)
class Curve:
    """The measured KL divergence at several sizes. Print it for a table.

    Attributes:
        points: For each size, its `file_bytes`, the average `bits` of a weight with its scales, and the `kl`.
            A decoder has its `tokens_per_second` on this machine's CPU too.
        effort: The effort that each size was compressed with.
        data: A description of the data that the divergence was measured on.
    """

    points: tuple[Point, ...]
    effort: str
    data: str

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, for JSON."""
        return asdict(self)

    def cells(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        """Its header and rows, as text."""
        header, rows = ("size", "bits", "KL", "tokens a second"), []
        for point in self.points:
            rate = f"{point.tokens_per_second:.1f}" if point.tokens_per_second else ""
            rows.append((size_text(point.file_bytes), f"{point.bits:.2f}", f"{point.kl:.3g}", rate))
        width = len(header) - (not any(row[-1] for row in rows))
        return header[:width], [row[:width] for row in rows]

    def __str__(self) -> str:
        header, rows = self.cells()
        return f"{table(header, rows, right=header)}\n\n{wrapped(f'Effort {self.effort}, measured on {self.data}.')}"


@dataclass(frozen=True)
class Decomposition:
    """What was measured on a decomposed model."""

    device: str
    original_ms: float | None  # of one inference; None for a Torch module that could not be timed
    decomposed_ms: float | None
    data: str | None  # what the factors were fitted to; None for the weights
    error: float | None  # the relative error of the model's output, on a held-out part of that data
    unmet: str | None = None  # how the result falls short of the request
    speed: Speedup | None = None  # with its interval

    @property
    def speedup(self) -> float | None:
        return self.original_ms / self.decomposed_ms if self.original_ms and self.decomposed_ms else None

    def __str__(self) -> str:
        fitted = f"Factors fitted to {printable(self.data or 'the weights')}."
        error = "" if self.error is None else f" Relative error of the output, on a held-out part: {self.error:.3g}."
        speed = "The model was not timed."
        if self.speedup:
            times = f"{self.original_ms:.3g} ms -> {self.decomposed_ms:.3g} ms"
            speed = f"One inference on {self.device}: {times}, {self.speed or f'{self.speedup:.2f}x as fast'}."
        return "\n".join(filter(None, (fitted + error, speed, self.unmet)))


@dataclass(frozen=True)
class Report(Weights):
    """What each weight became, what was left and why, and what ran. Print it for a summary.

    Attributes:
        weights: A record for each weight, as in a `Plan`. It also has the `methods` that were kept, and the relative
            `error` that rounding leaves in the weight's own output.
        effort: "fast", "balanced" or "best", or "none" if no weight was rounded.
        calibration: A description of the data that was calibrated on, or None.
        backend: The backend that did the rounding.
        device: The device that the backend ran on.
        seconds: How long the run took.
        settings: The arguments that were given, where they are plain values.
        check: With `max_kl`, the measured `kl`, a description of its `data`, and the number of `tokens`.
        decomposition: After `decompose`, the measured times and error.
        notes: What whoever runs the model must know.
        measurement: What the run cost, by a quick measurement on held-out `data`. For a language model it has `kl`
            and `top1_agreement`, over so many `tokens`. Any other has the output's `relative_error` over so many
            `items`, and a classifier its `top1_agreement` too. If there is none, `missing` says why.
    """

    effort: str
    calibration: str | None  # the data that was used
    backend: str
    device: str
    seconds: float
    settings: dict[str, Any]  # the arguments that were given, where they are plain values
    check: Check | None
    decomposition: Decomposition | None = None
    notes: tuple[str, ...] = ()  # what whoever runs the model must know
    measurement: Measurement | None = None

    def to_dict(self) -> dict[str, Any]:
        """The sizes and the fields as plain values, for JSON."""
        return {"bytes_before": self.bytes_before, "bytes_after": self.bytes_after, **asdict(self)}

    def __str__(self) -> str:
        ran = f"Effort {self.effort}, {self.backend} backend on {self.device}, {self.seconds:.2f} s."
        lines = [f"Took {self.seconds:.1f} s." if self.effort == NO_EFFORT else ran]
        if self.effort != NO_EFFORT and self.backend != "native" and load_extension("_native") is None:
            lines.append(f"The native kernel, which is the fastest on a CPU, is not installed. {HOW_TO_GET_THEM}")
        if self.decomposition:
            lines += str(self.decomposition).splitlines()
        if self.calibration:
            kept = Counter(method for weight in self.weights for method in weight.methods)
            steps = ", ".join(f"{method} on {count}" for method, count in kept.items()) or "none"
            lines.append(f"Calibrated on {printable(self.calibration)}. Steps kept: {steps}.")
        if self.check:
            basis = Measurement(self.check.data, self.check.tokens).basis
            lines.append(f"KL divergence {self.check.kl:.3g} on {printable(basis)}.")
        lines = [summary(self.weights), *map(wrapped, (*lines, *self.notes))]
        return "\n".join([*lines, str(self.measurement)] if self.measurement else lines)


def receiver_of(on_report: Callable[[Report], object] | None) -> Callable[[Report], object]:
    """Without the caller's own, the summary is shown if there is a terminal."""
    if on_report is None:
        return lambda report: on_terminal() and print(report, file=sys.stderr)
    if not callable(on_report):
        raise WcompressError(f"on_report must be a function that takes the report, not {on_report!r}.")
    return on_report
