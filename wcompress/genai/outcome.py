"""What a run gave, and what it took."""

from dataclasses import asdict, dataclass
from typing import Any

from ..system.terminal import size_text, wrapped


@dataclass(frozen=True)
class Work:
    results: list[dict[str, Any]]  # one for each turn, clip or text
    seconds: float
    tokens: int | None = None  # that were generated
    tokens_per_second: float | None = None  # after the first
    first_token_seconds: float | None = None
    audio_seconds: float | None = None

    def __str__(self) -> str:
        if self.audio_seconds is not None:
            times = self.audio_seconds / self.seconds
            return f"{self.audio_seconds:.1f} s of audio in {self.seconds:.2f} s, {times:.1f}x as fast as real time."
        if self.tokens is None:
            count = len(self.results)
            return f"{count:,} text{'s' * (count != 1)} in {self.seconds:.2f} s, {count / self.seconds:,.1f} a second."
        first = f", the first after {self.first_token_seconds:.2f} s" if self.first_token_seconds else ""
        rest = f", then {self.tokens_per_second:.1f} tokens a second" if self.tokens_per_second else ""
        return f"{self.tokens:,} token{'s' * (self.tokens != 1)}{first}{rest}."


@dataclass(frozen=True)
class Outcome:
    kind: str
    device: str
    load_seconds: float
    peak_memory_bytes: int  # of this process, and so without what a device holds in memory of its own
    work: Work

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        work = {name: value for name, value in fields.pop("work").items() if value is not None}
        return fields | work

    def __str__(self) -> str:
        beside = "" if self.device == "CPU" else ", without the device's own"
        memory = f"Peak memory {size_text(self.peak_memory_bytes)}{beside}."
        return "\n".join(
            map(wrapped, (str(self.work), f"Loaded on {self.device} in {self.load_seconds:.1f} s. {memory}"))
        )
