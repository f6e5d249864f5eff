"""Refuses values with which a model cannot work, among those that no rounding looks at."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..primitives.errors import WcompressError
from .floats import is_weight
from .nodes import FLOAT_NAMES, JOINED, consumers, type_name, values_of

_RUN = 1 << 22


def check_values(values: NDArray[Any], what: str, may_mask: bool) -> None:
    """A bias or a mask may hide a place with an infinity."""
    flat = values.reshape(-1)
    for start in range(0, len(flat), _RUN):
        run = flat[start : start + _RUN].astype(np.float64 if flat.itemsize > 4 else np.float32, copy=False)
        if (is_bad := np.isnan(run) if may_mask else ~np.isfinite(run)).any():
            place = int(is_bad.argmax())
            raise WcompressError(
                f"{what} holds {run[place]} (first at {start + place}), so the model cannot work. Download it again, "
                "or use a checkpoint from before its training diverged."
            )


def check_constants(constants: Iterable[ov.Node], label: str) -> None:
    """Those that are no weights. A graph may well hold NaN as one number, to fill or to compare with."""
    for node in constants:
        if type_name(node) in FLOAT_NAMES and (values := values_of(node)).size > 1 and not _is_rounded(node):
            check_values(values, f"{node.get_friendly_name()} in {label}", may_mask=not _is_a_factor(node))


def _is_rounded(node: ov.Node) -> bool:
    return is_weight(node) or any(reader.get_friendly_name().endswith(JOINED) for reader in consumers(node))


def _is_a_factor(node: ov.Node) -> bool:
    kinds = {reader: reader.get_type_name() for reader in consumers(node)}
    return any(kind == "Multiply" or (kind == "Convert" and _is_a_factor(reader)) for reader, kind in kinds.items())
