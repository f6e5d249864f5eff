"""The small batch that a trial of rounded weights runs on."""

from collections.abc import Mapping
from typing import Any

from ...data.inputs import BY_TOKEN, DEEPSTACK, token_axis

PROBE_ROWS = 2


def probe_batch(
    batch: Mapping[str, Any], tokens: int, most_rows: int, fewer_rows: bool, shorter: bool
) -> dict[str, Any]:
    """The start of the batch's first rows, as far as the model's shapes allow."""
    arrays = {name: value for name, value in batch.items() if getattr(value, "ndim", 0) and name != DEEPSTACK}
    axes = {name: max(token_axis(name, value.ndim), 1) for name, value in arrays.items()}
    counts = {value.shape[axes[name] - 1] for name, value in arrays.items()}
    rows = max(PROBE_ROWS, min([most_rows, *counts]))
    lengths = {value.shape[axes[name]] for name, value in arrays.items() if name in BY_TOKEN and value.ndim > 1}
    others = [name for name in arrays.keys() - BY_TOKEN if not name.startswith(("beam_idx", "past_key_values"))]
    is_unpadded = "attention_mask" not in arrays or arrays["attention_mask"].all()
    if shorter and len(lengths) == 1 and not others and is_unpadded:
        arrays |= {name: _start(arrays[name], axes[name], tokens // rows) for name in arrays.keys() & BY_TOKEN}
    if fewer_rows and len(counts) == 1:
        arrays = {name: _start(value, axes[name] - 1, rows) for name, value in arrays.items()}
    return {**batch, **arrays}


def _start(values: Any, axis: int, count: int) -> Any:
    return values[(*[slice(None)] * axis, slice(count))]
