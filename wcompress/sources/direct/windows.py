"""The sliding window of each block that has attention, from a config's fields."""

from collections.abc import Collection, Sequence
from enum import Enum, auto

from .fields import Fields

FULL, SLIDING = "full_attention", "sliding_attention"


class Window(Enum):
    """Which layers attend to a sliding window, unless `layer_types` lists them."""

    NONE = auto()
    ALL = auto()
    LISTED = auto()  # all, and the list may say otherwise
    LATER = auto()  # those from max_window_layers on
    WITHOUT_ROTARY = auto()
    BETWEEN = auto()  # all but the last of every sliding_window_pattern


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
    kinds = fields.items("layer_types", len(usual)) or usual
    choices = (FULL, SLIDING) if size and rule is not Window.ALL else ()
    if any(kinds[index] not in (usual[index], *choices) for index in blocks):
        raise fields.unknown("layer_types")
    return {index: size if kinds[index] == SLIDING else None for index in blocks}
