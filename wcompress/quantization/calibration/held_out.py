"""The inputs that calibration does not see, for each thing that is measured on them."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ...data.dataset import Data
from ...data.held_chats import builtin_chats, holding_chats
from ...data.rows import builtin_sentences
from ...data.tokens import BUILT_IN, builtin_passages
from ...primitives.errors import WcompressError, WcompressWarning
from ..facts import Traits
from ..sizes import DataSize
from ..strategy import PROOF_ITEMS, PROOF_WITHOUT_TEXT, Strategy
from .observer import Inputs


@dataclass
class HeldOut:
    strategy: Strategy
    traits: Traits
    data: Data | None  # the part of the caller's dataset that is held out
    read: Callable[[Data | None, DataSize], Inputs | None]
    read_chats: Callable[[Data, DataSize], Inputs | None]

    @cached_property
    def for_kl(self) -> Inputs | None:
        return self.read(self.data, DataSize(tokens=self.strategy.calibration.tokens, held_out=True))

    @property
    def for_verdict(self) -> Inputs | None:
        return self._chats or self._brief

    @property
    def judges_chats(self) -> bool:
        return self._chats is not None

    @cached_property
    def for_proof(self) -> Inputs | None:
        """GPTQ always gains on what it has seen, so its gain is checked on these."""
        if self._brief is None:
            return self.read(None, PROOF_WITHOUT_TEXT)  # random token ids, if the model takes tokens
        has_many_items = self.traits.may_classify and not self.traits.reads_rows
        return self._brief.first_batches(PROOF_ITEMS) if has_many_items else self._brief

    @cached_property
    def _brief(self) -> Inputs | None:
        if self.strategy.measures_kl:
            return self.for_kl and self.for_kl.first_batches()
        if (data := self._repeatable or self._built_in()) is None:
            return None
        with warnings.catch_warnings(action="ignore", category=WcompressWarning):  # that it is too little to fit to
            return self.read(data, self.strategy.verdict)

    @cached_property
    def _chats(self) -> Inputs | None:
        """In the model's template, unless the caller's own data is other text."""
        if self.data is None:
            are_chats, chats = True, builtin_chats()
        elif self.strategy.measures_kl:
            return None
        else:
            are_chats, chats = holding_chats(self._repeatable or self.data)
        with suppress(WcompressError):  # its template wants more than a question
            return self.read_chats(chats, self.strategy.verdict) if are_chats else None
        return None

    @cached_property
    def _repeatable(self) -> Data | None:
        data = self.data
        return replace(data, items=list(data.items)) if data is not None and data.kind == "text" else data

    def _built_in(self) -> Data | None:
        if not self.traits.reads_text:
            return None
        return builtin_sentences() if self.traits.reads_rows else Data("text", BUILT_IN, builtin_passages("evaluation"))
