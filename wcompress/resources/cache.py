"""Small results that take long to find, kept for a resumed run or for another size of the same model."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np

from ..primitives.toggles import cache_folder
from ..system.digest import digest
from .checksummed import read_checksummed, write_checksummed
from .encoding import code_digest, decode, encode

T = TypeVar("T")


@dataclass(frozen=True)
class ResultCache:
    """They lie in the cache folder, since a run's work folder goes when it ends. Without a digest nothing is kept."""

    model_digest: Callable[[], str] | None = None

    def __call__(self, causes: Iterable[object], kind: type[T], find: Callable[[], T]) -> T:
        """`causes` are all that decides the result, beside the model and the code."""
        if self.model_digest is None:
            return find()
        known = code_digest(), np.__version__, self.model_digest()
        path = cache_folder() / "calibration" / digest(map(encode, chain(known, causes)))
        with suppress(OSError):  # without a cache the run only takes longer
            for record in list(read_checksummed(path)):
                return decode(record, kind)
        found = find()
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_checksummed(path, [encode(found)])
        return found
