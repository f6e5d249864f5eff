"""Draws text from a language model."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..data.tokens import Ids

Logits = NDArray[np.float32]

_RUN = 256


def sample(
    step: Callable[[Ids], Logits],
    prompts: Ids,
    length: int,
    rng: np.random.Generator,
    advance: Callable[[float], object] = lambda count: None,
    banned: Sequence[int] = (),
    longer: Sequence[Ids] = (),
) -> Ids:
    """Continue the prompts to `length` tokens, drawing from the model's own distribution.

    Where the prompts differ in length, `prompts` are their starts, and `longer` has each of them whole.
    """
    sequences, fresh = [prompts], prompts
    for place in range(prompts.shape[1], length):
        logits = step(fresh)[:, -1]
        odds = np.zeros((len(logits), -(-logits.shape[1] // _RUN), _RUN), np.float32)
        flat = odds.reshape(len(logits), -1)[:, : logits.shape[1]]
        np.exp(np.subtract(logits, logits.max(-1, keepdims=True), out=flat), out=flat)
        flat[:, list(banned)] = 0
        # First a run of tokens and then one within it: a running sum over a whole vocabulary is slow.
        run = _draw(odds.sum(-1), rng)
        fresh = (run * _RUN + _draw(odds[np.arange(len(run)), run], rng))[:, None]
        for row, prompt in enumerate(longer):
            fresh[row] = prompt[place] if place < len(prompt) else fresh[row]
        sequences.append(fresh)
        advance(len(fresh))
    return np.concatenate(sequences, 1)


def _draw(odds: Logits, rng: np.random.Generator) -> Ids:
    cumulative = odds.cumsum(-1, dtype=np.float64)
    return np.asarray((cumulative < rng.random((len(odds), 1)) * cumulative[:, -1:]).sum(-1))
