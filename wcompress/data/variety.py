"""Tells when a dataset's tokens are too few or too alike to stand for text in general, and adds to them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..primitives.errors import warn

_RUN = 3  # tokens; a run that has come before tells little that is new
_LEAST_FRESH = 128
_LEAST_DISTINCT = 24  # text has more, even where a token is a letter
_FRESH_SHARE = 0.125  # of all the tokens; in text it is over a half
_SMALLEST_SHARE = 0.25  # of what was asked for, so that a caller who asks for few tokens gets no warning


def fresh_tokens(windows: Iterable[NDArray[Any]]) -> NDArray[np.int64]:
    """The tokens in a row, without those that only repeat a run."""
    tokens = np.concatenate([np.zeros(0, np.int64), *map(np.ravel, windows)]).astype(np.int64)
    padded = np.pad(tokens, (_RUN - 1, 0), constant_values=-1)
    runs = np.stack([padded[shift : shift + len(tokens)] for shift in range(_RUN)], 1)
    return tokens[np.sort(np.unique(runs, axis=0, return_index=True)[1])]


def is_looping(window: NDArray[Any]) -> bool:
    """Whether its second half only says again what has been said."""
    half = len(window) // 2
    return len(fresh_tokens([window])) - len(fresh_tokens([window[:half]])) < _FRESH_SHARE * (len(window) - half)


def warns_if_poor(name: str, windows: list[NDArray[Any]], asked: int, addition: str) -> bool:
    """Whether the windows need topping up. `asked` counts the tokens that were wanted."""
    fresh, count = fresh_tokens(windows), sum(window.size for window in windows)
    least, distinct = min(_LEAST_FRESH, _SMALLEST_SHARE * asked), len(np.unique(fresh))
    if len(fresh) >= max(least, _FRESH_SHARE * count) and distinct >= _LEAST_DISTINCT * least / _LEAST_FRESH:
        return False
    lack = (
        f"too little text ({count} token{'s' * (count != 1)})"
        if count < least
        else f"too little variety (its {count} tokens repeat themselves)"
    )
    message = f"The dataset ({name}) has {lack}, so it is topped up with {addition}. Give more text, of more kinds."
    warn(message)
    return True


def warn_if_alike(name: str, arrays: Iterable[NDArray[Any]]) -> None:
    """For a model's own inputs, such as pictures, which nothing built in can stand in for."""
    seen, count = set[bytes](), 0
    # Integers are often masks, which do repeat. The kind of bfloat16 is "V". Zeros have a warning of their own.
    for array in (array for array in arrays if array.dtype.kind in "fV" and array.ndim and array.any()):
        for row in array.reshape(-1, array.shape[-1]):
            seen.add(row.tobytes())
            count += 1
            if len(seen) >= _LEAST_FRESH:
                return
    if len(seen) < _FRESH_SHARE * count:
        message = f"The dataset ({name}) has too little variety: of its {count} rows, all but {len(seen)} are repeats."
        advice = "The result may be worse than with no dataset. Give inputs that differ."
        warn(f"{message} {advice}")
