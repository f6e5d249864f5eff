"""The tokens that a causal language model is calibrated on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Protocol

import numpy as np

from ...data.dataset import Data
from ...data.tokens import BUILT_IN, Ids, Tokenizer, builtin_passages, builtin_windows, varied_windows
from ...data.variety import is_looping, warns_if_poor
from ...resources.cache import ResultCache
from ...runtime.sampling import Logits, sample
from ...system.heap import release_free_memory
from ...system.terminal import progress
from ..sizes import PROBE_TOKENS, THOROUGH_TOKENS, DataSize

_SAMPLED_SHARE = 0.25  # of the user's tokens, added as the model's own so that GPTQ does not overfit their kind
BATCH_TOKENS = 1024
_SAMPLED_TOGETHER = 8, 64  # the fewest and the most
_MIXED_LENGTH = 96  # many short texts are sampled in fewer steps than a few long ones
_PROMPT_TOKENS = 6
_SAMPLED, _RANDOM = "text that the model sampled", "random token ids"


class Generator(Protocol):
    def start(self) -> None: ...
    def step(self, ids: Ids) -> Logits: ...


@dataclass(frozen=True)
class TokenSource:
    tokenizer: Tokenizer | None
    vocabulary: int
    length: int
    size: DataSize
    cache: ResultCache
    cached_values: int = 0  # for each token, if that is known
    most_cached_values: int = 0  # while text is sampled

    def windows(self, data: Data | None, given: list[Ids], model: Generator | None) -> tuple[str, list[Ids]]:
        """What was used, and its windows. `given` are the token ids in a dataset of ready inputs."""
        rng = np.random.default_rng(int(self.size.held_out))
        count = self.size.count(data.kind if data else None, self.length)
        windows: list[Ids] = []
        if data is not None:
            source = data.name
            if data.kind == "text":
                source, found = varied_windows(self.tokenizer, data, count, self.length, self.size.purpose)
                windows += list(found)
            elif given and not self.size.held_out and warns_if_poor(source, given, PROBE_TOKENS, self._stock_name):
                source = f"{source} and {self._stock_name}"
                windows += self._stock(max(1, max(PROBE_TOKENS, _size(given)) // self.length), self.length, rng)
            tokens = _size([*given, *windows])
            wanted = max(_SAMPLED_SHARE * tokens, THOROUGH_TOKENS - tokens) if self.size.mixes else 0
            length = min(self.length, _MIXED_LENGTH)
            extra = round(min(wanted, THOROUGH_TOKENS) / length)
        elif (self.size.thorough or self.size.held_out) and model is not None:
            return self._sampled(model, count, self.length, rng)
        else:
            return self._stock_name, self._stock(count, self.length, rng)
        if extra and model is not None:
            added, sampled = self._sampled(model, extra, length, rng)
            return f"{source}, and {added}", windows + sampled
        return source, windows

    @property
    def _stock_name(self) -> str:
        return _RANDOM if self.tokenizer is None else BUILT_IN

    def _stock(self, count: int, length: int, rng: np.random.Generator) -> list[Ids]:
        """What there is without a dataset, and without running the model."""
        if self.tokenizer is None:
            return list(rng.integers(0, self.vocabulary, (count, length)))
        return list(builtin_windows(self.tokenizer, self.size.purpose, count, length))

    def _sampled(self, model: Generator, count: int, length: int, rng: np.random.Generator) -> tuple[str, list[Ids]]:
        prompts, seed = self._prompts(count, rng), int(self.size.held_out)
        room = self.most_cached_values // (self.cached_values * length) if self.cached_values else count
        causes = prompts, length, seed, int(np.clip(room, *_SAMPLED_TOGETHER))
        written = self.cache(causes, list[list[int]], partial(_written, model, *causes))
        windows = list(np.array(written, np.int64))
        varied = [window for window in windows if not is_looping(window)]
        if 2 * len(varied) >= count:
            return _SAMPLED, windows
        # A model that repeats itself, as an untrained one with a tied head does, would be fitted to those few tokens.
        stock = self._stock(count - len(varied), length, rng)
        noise = rng.integers(0, self.vocabulary, (count - len(varied) - len(stock), length))
        names = dict.fromkeys([self._stock_name, *[_RANDOM] * len(noise)])
        return f"{' and '.join(names)}, since {_SAMPLED} repeats itself", [*stock, *varied, *noise]

    def _prompts(self, count: int, rng: np.random.Generator) -> Ids:
        """The openings of the built-in passages lead the model to many kinds of text."""
        if self.tokenizer is None:
            return rng.integers(0, self.vocabulary // 2 + 1, (count, 1))
        size = min(_PROMPT_TOKENS, self.length - 1)
        openings = [
            (self.tokenizer.frame[0] + self.tokenizer.encode(text))[:size]
            for text in builtin_passages(self.size.purpose)
        ]
        return np.array([openings[index % len(openings)] for index in range(count)], np.int64)


def _written(model: Generator, prompts: Ids, length: int, seed: int, together: int) -> list[list[int]]:
    windows, rng = [], np.random.default_rng(seed)
    release_free_memory()  # the whole model is about to be compiled
    with progress("Sampling text", len(prompts) * length) as advance:
        for start in range(0, len(prompts), together):
            model.start()
            windows += sample(model.step, prompts[start : start + together], length, rng, advance).tolist()
    return windows


def _size(windows: Sequence[Ids]) -> int:
    return sum(ids.size for ids in windows)


def batched(windows: Sequence[Ids]) -> Iterator[Ids]:
    for length, alike in groupby(windows, key=len):
        rows, together = np.array(list(alike)), max(1, BATCH_TOKENS // length)
        yield from (rows[start : start + together] for start in range(0, len(rows), together))
