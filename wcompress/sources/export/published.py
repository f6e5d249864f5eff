"""Has transformers load a checkpoint as its publisher meant it, where its defaults would not."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...primitives.errors import WcompressError
from ..checkpoint.safetensors import WRAPPERS, unwrapped


def as_published(tensors: Collection[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `from_pretrained`, with what that takes."""
    import transformers
    from transformers import PretrainedConfig

    changed = dict(options)
    if any(unwrapped(name) != name for name in tensors):
        if transformers.__version__.startswith("4."):  # it looks for the model's own prefix before it renames
            raise WcompressError(
                "its tensors' names have a training wrapper's prefix, which only transformers 5 can read through. "
                "Upgrade it, or save the model without the wrapper."
            )
        changed["key_mapping"] = {WRAPPERS.pattern: ""}
    config = options.get("config")
    for part in _parts_of(config) if isinstance(config, PretrainedConfig) else ():
        _apply_yarn_gain(part)
        if getattr(part, "attn_logit_softcapping", None):  # the fused attention drops the cap
            changed.pop("_attn_implementation", None)
            changed["attn_implementation"] = "eager"
    return changed


def _parts_of(config: Any) -> Iterator[Any]:
    yield config
    for name in getattr(config, "sub_configs", ()):
        if (part := getattr(config, name, None)) is not None:
            yield from _parts_of(part)


def _apply_yarn_gain(config: Any) -> None:
    """transformers does not read `attn_factor`, which multiplies YaRN's usual gain."""
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    is_yarn = "yarn" in (rope.get("rope_type"), rope.get("type"))
    if is_yarn and rope.get("attn_factor") and not rope.get("attention_factor"):
        rope["attention_factor"] = rope["attn_factor"] * (1 + 0.1 * math.log(max(rope.get("factor") or 1, 1)))
