"""What the caller says about data."""

from dataclasses import dataclass, replace
from itertools import tee
from os import PathLike
from typing import Any

from ..primitives.errors import WcompressError, whole_number
from .dataset import Data, open_dataset

MAX_TOKENS = 1 << 17  # of a window; its logits alone would fill most machines


@dataclass(frozen=True)
class DataRequest:
    dataset: Any = None
    text_field: str | None = None
    samples: int | None = None  # windows of text, or items
    tokens: int | None = None  # of a window
    tokenizer: Any = None

    def __post_init__(self) -> None:
        if self.samples is not None:
            whole_number(self.samples, "samples")
        if self.tokens is not None and whole_number(self.tokens, "tokens", least=2) > MAX_TOKENS:
            raise WcompressError(
                f"`tokens` can be at most {MAX_TOKENS}, not {self.tokens}. For more text, ask for more samples."
            )

    @property
    def location(self) -> str | PathLike[str] | None:
        """The dataset's path or name, if it was not given as an object."""
        return self.dataset if isinstance(self.dataset, str | PathLike) else None

    def open(self) -> Data | None:
        return None if self.dataset is None else open_dataset(self.dataset, self.text_field)

    def copies(self, count: int) -> list["DataRequest"]:
        """For several jobs, though the dataset may be one that can be read only once."""
        if count == 1 or (data := self.open()) is None:
            return [self] * count
        return [replace(self, dataset=replace(data, items=items)) for items in tee(data.items, count)]

    def check_location(self) -> None:
        """Refuses a dataset that is not there, before long work and without using up an iterator."""
        if self.location is not None:
            self.open()
