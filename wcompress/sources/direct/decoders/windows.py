"""Which blocks have attention, and the sliding window of each, from a config's fields."""

from collections.abc import Collection, Container, Sequence
from enum import Enum, auto

from ..fields import Fields

FULL, SLIDING, RECURRENT = "full_attention", "sliding_attention", "linear_attention"
_OLDER_NAMES = {"attention": FULL, "mamba": RECURRENT, "conv": RECURRENT}


class Window(Enum):
    """Which layers attend to a sliding window, unless `layer_types` lists them."""

    NONE = auto()
    ALL = auto()
    LISTED = auto()  # all, and the list may say otherwise
    LATER = auto()  # those from max_window_layers on
    WITHOUT_ROTARY = auto()
    BETWEEN = auto()  # all but the last of every sliding_window_pattern


def kinds_of(fields: Fields) -> list[object] | None:
    """Of each block's mixer, if the config lists them."""
    listed = fields.items("layer_types", fields.size("num_hidden_layers"))
    return listed and [_OLDER_NAMES.get(kind, kind) if isinstance(kind, str) else kind for kind in listed]


def recurrent_blocks(fields: Fields, blocks: Sequence[int], otherwise_full: Container[int]) -> list[int]:
    kinds = kinds_of(fields)
    return [index for index in blocks if (kinds[index] == RECURRENT if kinds else index not in otherwise_full)]


def windows_of(fields: Fields, rule: Window, blocks: Sequence[int], turned: Collection[int]) -> dict[int, int | None]:
    is_on = fields.optional_flag("use_sliding_window", otherwise=True)
    is_set = rule is not Window.NONE and fields.get("sliding_window") is not None
    size = fields.size("sliding_window") if is_on and is_set else None
    sliding = set(blocks)
    if rule is Window.LATER:
        first = fields.size("max_window_layers", least=0)
        sliding = {index for index in blocks if index >= first}
    elif rule is Window.WITHOUT_ROTARY:
        sliding -= set(turned)
    elif rule is Window.BETWEEN:
        period = fields.size("sliding_window_pattern") if fields.has("sliding_window_pattern") else 2
        sliding = {index for index in blocks if (index + 1) % period}
        size = fields.size("sliding_window")
    usual = [SLIDING if size and index in sliding else FULL for index in range(fields.size("num_hidden_layers"))]
    kinds = kinds_of(fields) or usual
    choices = (FULL, SLIDING) if size and rule is not Window.ALL else ()
    if any(kinds[index] not in (usual[index], *choices) for index in blocks):
        raise fields.unknown("layer_types")
    return {index: size if kinds[index] == SLIDING else None for index in blocks}
