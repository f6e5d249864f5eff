"""How much data a model is run on."""

from dataclasses import dataclass

from ..data.dataset import Kind

PROBE_TOKENS = 1024  # enough to tell which channels matter
THOROUGH_TOKENS = 16384  # GPTQ needs many more tokens than a layer has inputs
_BRIEF_TOKENS, _BRIEF_LENGTH = 256, 16  # as good as a probe, if they come from every kind of the built-in text
_HELD_OUT_TOKENS = 4096


@dataclass(frozen=True, kw_only=True)
class DataSize:
    """Each method takes the kind of the caller's dataset, or None if there is none."""

    thorough: bool = False  # for GPTQ
    mixes: bool = False  # the model's own text goes into the user's
    samples: int | None = None
    tokens: int | None = None
    held_out: bool = False  # for checking a result: other text than calibration's, where the data does not decide that
    short_length: int | None = None  # in place of the usual one
    items: int = 128  # of a dataset that is not text, as in NNCF
    allocates: bool = False  # telling which weights matter takes longer texts than telling which channels do

    @property
    def purpose(self) -> str:
        return "evaluation" if self.held_out else "calibration"

    def usual_length(self, data: Kind | None) -> int:
        if self._is_brief(data):
            return _BRIEF_LENGTH * (1 + self.allocates)
        return self.short_length or (512 if self.held_out and data else 256 if self.thorough else 128)

    def count(self, data: Kind | None, length: int) -> int:
        """Of the windows of that length, or of the items."""
        if self.samples is not None or data not in (None, "text"):
            return self.samples or (self.items // 4 if self.held_out else self.items)
        probed = _BRIEF_TOKENS if self._is_brief(data) else PROBE_TOKENS
        return max(1, (_HELD_OUT_TOKENS if self.held_out else THOROUGH_TOKENS if self.thorough else probed) // length)

    def all_tokens(self, data: Kind | None) -> int:
        """Roughly. An item that is not text counts as one window."""
        length = self.tokens or self.usual_length(data)
        return self.count(data, length) * length

    def samples_text(self, data: Kind | None, has_encoder: bool) -> bool:
        """Whether a model that can write text writes some of it."""
        is_wanted = self.mixes if data else self.thorough or self.held_out
        return is_wanted or has_encoder or data == "images"

    def _is_brief(self, data: Kind | None) -> bool:
        return data is None and not (self.thorough or self.held_out or self.samples or self.tokens)
