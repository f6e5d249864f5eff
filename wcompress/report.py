"""What a run did."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from .plan import Weights, summary
from .terminal import printable


@dataclass(frozen=True)
class Report(Weights):
    """What each weight became, what was left and why, and what ran. Print it for a summary."""

    effort: str
    calibration: str | None  # the data that was used
    backend: str
    device: str
    seconds: float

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
