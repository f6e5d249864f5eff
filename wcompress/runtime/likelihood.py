"""How likely a language model finds continuations. A context is read once, however many continuations it has."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..system.terminal import Advance
from .feeds import takes_any
from .head import split_at_head
from .language import LanguageModel, Roles
from .model import LoadedModel
from .runner import Runner, inputs_of, port_name

_BATCH_TOKENS = 1024
_CALL_TOKENS = 32  # that take as long as a call's own cost, so that so much padding pays
_LOGITS = 1 << 24  # that the head makes at a time


class Continued(NamedTuple):
    context: Sequence[int]
    continuations: Sequence[Sequence[int]]

    @property
    def longest(self) -> int:
        return max(map(len, self.continuations))

    @property
    def tokens(self) -> int:
        return len(self.context) + sum(map(len, self.continuations))


class Likelihood(NamedTuple):
    log_probability: float
    likeliest: list[int]  # the token that the model prefers at each place
    lead: float  # the least by which a token's logit passes every other's; it is above 0 if all are the likeliest


class Likelihoods:
    def __init__(self, loaded: LoadedModel, roles: Roles, device: str, exact: bool) -> None:
        """Without `exact`, all but the head runs at the runtime's default settings."""
        split = split_at_head(decoder := loaded.parts[roles.decoder])
        self._model = LanguageModel({**loaded.parts, roles.decoder: split.body}, roles, device, exact)
        self._head = split.head and Runner(split.head, device)
        self._most_rows = max(1, _LOGITS // LanguageModel(loaded.parts, roles).vocabulary_size())
        self._takes_batches = takes_any(decoder, 0)
        self._shares = self._takes_batches and bool(decoder.get_variables()) and "beam_idx" in inputs_of(decoder)

    def __call__(self, asked: Sequence[Continued], advance: Advance) -> list[list[Likelihood]]:
        """`advance` is told the `tokens` of each."""
        found: list[list[Likelihood]] = [[] for _ in asked]
        for batch in self._batches(asked):
            for (index, _), own in zip(batch, self._of_batch([each for _, each in batch]), strict=True):
                found[index] += own
            advance(sum(asked[i].tokens * len(each.continuations) / len(asked[i].continuations) for i, each in batch))
        return found

    def _batches(self, asked: Sequence[Continued]) -> Iterator[list[tuple[int, Continued]]]:
        """Like lengths go together. Padding only ever follows a sequence, where it changes nothing."""
        batch: list[tuple[int, Continued]] = []
        for index in sorted(range(len(asked)), key=lambda index: _lengths(asked[index])):
            for piece in self._pieces(asked[index]):
                if batch and not self._fit_together([*(each for _, each in batch), piece]):
                    yield batch
                    batch = []
                batch.append((index, piece))
        yield from [batch] if batch else []

    def _pieces(self, whole: Continued) -> Iterator[Continued]:
        """Each continuation takes a copy of the context's state, so only so many go at once."""
        most = max(1, 8 * _BATCH_TOKENS // (len(whole.context) + whole.longest)) if self._shares else 1
        for start in range(0, len(whole.continuations), most):
            yield Continued(whole.context, whole.continuations[start : start + most])

    def _fit_together(self, batch: Sequence[Continued]) -> bool:
        cost = self._cost(batch)
        is_tight = cost <= self._cost(batch[:-1]) + self._cost(batch[-1:]) + _CALL_TOKENS
        return self._takes_batches and cost <= _BATCH_TOKENS and is_tight

    def _shared(self, batch: Sequence[Continued]) -> int:
        """The tokens of each context that are read before its continuations part ways."""
        has_several = any(len(each.continuations) > 1 for each in batch)
        return min(len(each.context) for each in batch) - 1 if self._shares and has_several else 0

    def _cost(self, batch: Sequence[Continued]) -> int:
        shared, rows = self._shared(batch), sum(len(each.continuations) for each in batch)
        return shared * len(batch) + rows * (max(len(each.context) + each.longest for each in batch) - 1 - shared)

    def _of_batch(self, batch: Sequence[Continued]) -> list[list[Likelihood]]:
        shared = self._shared(batch)
        rows = [(index, each.context, own) for index, each in enumerate(batch) for own in each.continuations]
        tails = [[*context[shared:], *own][:-1] for _, context, own in rows]
        self._model.start()
        if shared:
            self._model.step(np.array([each.context[:shared] for each in batch]))
            self._model.branch([index for index, _, _ in rows])
        length = max(map(len, tails))
        states = self._model.step(np.array([tail + tail[-1:] * (length - len(tail)) for tail in tails]))
        predicting = [
            each[len(tail) - len(own) : len(tail)] for each, tail, (_, _, own) in zip(states, tails, rows, strict=True)
        ]
        chances, likeliest, leads = self._judged(
            np.concatenate(predicting), np.concatenate([own for _, _, own in rows])
        )
        found: list[list[Likelihood]] = [[] for _ in batch]
        ends = np.cumsum([len(own) for _, _, own in rows])
        for (index, _, own), end in zip(rows, ends, strict=True):
            places = slice(end - len(own), end)
            found[index].append(
                Likelihood(float(chances[places].sum()), likeliest[places].tolist(), float(leads[places].min()))
            )
        return found

    def _judged(
        self, states: NDArray[np.float32], tokens: NDArray[np.int64]
    ) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.float64]]:
        """The log-probability of each token, the likeliest one in its place, and its lead over the best other."""
        chances, likeliest, leads = np.empty(len(tokens)), np.empty(len(tokens), np.int64), np.empty(len(tokens))
        for start in range(0, len(tokens), self._most_rows):
            rows = slice(start, start + self._most_rows)
            logits = states[rows]
            if self._head is not None:
                logits = self._head({port_name(self._head.model.input()): logits[None]})[0][0]
            likeliest[rows] = logits.argmax(-1)
            logits = logits - logits.max(-1, keepdims=True)
            places = np.arange(len(logits)), tokens[rows]
            own, logits[places] = logits[places], -np.inf
            leads[rows] = own - logits.max(-1)
            chances[rows] = own - np.log(np.exp(logits, out=logits).sum(-1) + np.exp(own))
        return chances, likeliest, leads


def _lengths(asked: Continued) -> tuple[int, int]:
    if len(asked.continuations) == 1:
        return -1, asked.tokens
    return round(math.log(asked.longest, 1.5)), len(asked.context)
