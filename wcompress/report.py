"""What a run did."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from .plan import Weight, summary
from .terminal import printable


@dataclass(frozen=True)
class Report:
    """What each weight became, what was left and why, and what ran. Print it for a summary."""

    weights: tuple[Weight, ...]
    effort: str
    calibration: str | None  # the data that was used
    backend: str
    device: str
    seconds: float

    @property
    def bytes_before(self) -> int:
        return sum(weight.bytes_before for weight in self.weights)

    @property
    def bytes_after(self) -> int:
        return sum(weight.bytes_after for weight in self.weights)

    def to_dict(self) -> dict[str, Any]:
        return {"bytes_before": self.bytes_before, "bytes_after": self.bytes_after, **asdict(self)}

    def __str__(self) -> str:
        ran = f"Effort {self.effort}, {self.backend} backend on {self.device}, {self.seconds:.2f} s."
        lines = [summary(self.weights), ran]
        if self.calibration:
            kept = Counter(method for weight in self.weights for method in weight.methods)
            steps = ", ".join(f"{method} on {count}" for method, count in kept.items()) or "none"
            lines.append(f"Calibrated on {printable(self.calibration)}. Steps kept: {steps}.")
        return "\n".join(lines)
