"""Finds a file that ends in zeros, as a download does that reserved its room and then stopped."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...system.pages import mapped
from .tensors import damaged

_RUN = 1 << 20
_LEAST_BYTES = 32  # so many may be values that happen to be zero
_MOST_PADDING = 0.25  # of a matrix's rows: a vocabulary is padded to a round size with rows of zeros
# These begin as zeros, and may have stayed so.
_MAY_BE_ZERO = re.compile(r"bias|lora_|g_idx|zero|mask|running_mean|num_batches|_token$|controlnet|_ids$")


class Stretch(NamedTuple):
    """Where a tensor lies in its file."""

    name: str
    offset: int
    size: int
    shape: Sequence[int]
    may_be_zero: bool = False


def check_ends_in_values(file: Path, tensors: Iterable[Stretch]) -> None:
    start = _start_of_zeros(file)
    for tensor in sorted(tensors, key=lambda tensor: tensor.offset):
        if _is_lost(tensor, start):
            raise damaged(file, f"it holds only zeros from {tensor.name} to its end")


def _is_lost(tensor: Stretch, start: int) -> bool:
    zeros = tensor.offset + tensor.size - max(start, tensor.offset)
    if zeros < _LEAST_BYTES or _MAY_BE_ZERO.search(tensor.name):
        return False
    if zeros == tensor.size:
        return not tensor.may_be_zero
    if len(tensor.shape) < 2:
        return True
    row = tensor.size / math.prod(tensor.shape[:-1])
    return zeros % row >= _LEAST_BYTES or zeros > _MOST_PADDING * tensor.size


def _start_of_zeros(file: Path) -> int:
    content = mapped(file)
    for end in range(len(content), 0, -_RUN):
        start = max(0, end - _RUN)
        if kept := len(content[start:end].tobytes().rstrip(b"\0")):
            return start + kept
    return 0
