"""Decides whether a loaded model holds its checkpoint: every tensor of it, and nothing made up."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import torch

from ...primitives.errors import WcompressError

QUANTIZATION = re.compile(
    r"weight_scale|scale_inv|scale_weight|weight_packed|weight_zero|\.(qweight|qzeros|scales|g_idx|absmax|SCB)$"
    r"|_proj_(blocks|scales)$"
)
USE_THE_FLOAT_MODEL = "Compress the float checkpoint that it was made from."
_ADAPTER = re.compile(r"\.lora_|\.base_layer\.")
# Masks, positions and counters, which older versions saved and the model computes from its config.
_RECOMPUTED = re.compile(
    r"(^|\.)(position_ids|token_type_ids|\w*inv_freq|(cos|sin)_cached|(attn|attention|crossattention)\.bias|masked_bias"
    r"|causal_mask|attn_mask|relative_position_index|num_batches_tracked|_float_tensor|_extra_state|version)$"
)
_UNUSED_HEAD = re.compile(
    r"pooler|cls|seq_relationship|lm_head|vocab_(transform|layer_norm|projector)|\w+_predictions|mtp\w*|nextn\w*"
)
_PERHAPS_UNUSED = re.compile(r"(^|\.)(pooler\..+|masked_spec_embed|mask_token)$")
_PREDICTION_LAYERS = ("num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers")
_SHOWN = 4


@dataclass(frozen=True)
class Differences:
    """Between a checkpoint and the model that it was loaded into."""

    missing: Collection[str] = ()
    unexpected: Collection[str] = ()
    misshapen: Mapping[str, str] = field(default_factory=dict)  # with what is wrong


@dataclass(frozen=True)
class Account:
    left_out: list[str]  # stored, and in a part that this model does not have
    perhaps_unused: list[str]  # not stored, and harmless if no output depends on them


def account_for(model: torch.nn.Module, found: Differences, what: str, has_heads: bool) -> Account:
    """Raises unless the model computes what the checkpoint does. `has_heads` if a task may use only a part of it."""
    buffers = {name for name, _ in model.named_buffers()}
    missing = [name for name in found.missing if not _RECOMPUTED.search(name)]
    perhaps_unused = [name for name in missing if has_heads and _PERHAPS_UNUSED.search(name)]
    dropped, left_out = list[str](), list[str]()
    for name in found.unexpected:
        if _RECOMPUTED.search(name) or buffers.intersection(_spellings(model, name)):
            continue
        path, rest = _deepest_module(model, name)
        is_separate = has_heads and not (QUANTIZATION.search(name) or _ADAPTER.search(name))
        if is_separate and _is_unused_head(model, path, rest):
            continue
        (left_out if is_separate and _is_another_part(model, path) else dropped).append(name)
    refuse(Differences(set(missing) - set(perhaps_unused), dropped, found.misshapen), what, type(model).__name__)
    return Account(left_out, perhaps_unused)


def refuse(found: Differences, what: str, architecture: str = "the model") -> None:
    """Names the tensors, if there are any."""
    faults = []
    if found.unexpected:
        faults.append(f"holds {listed(found.unexpected)}, which {architecture} has no place for and would drop")
    if found.missing:
        faults.append(f"lacks {listed(found.missing)}, which would be filled at random")
    if found.misshapen:
        shapes = (f"{name} ({wrong})" for name, wrong in found.misshapen.items())
        faults.append(f"has the wrong shape for {listed(shapes)}")
    if not faults:
        return
    if any(map(QUANTIZATION.search, found.unexpected)):
        advice = f"It is quantized in a way that cannot be read. {USE_THE_FLOAT_MODEL}"
    elif any(map(_ADAPTER.search, found.unexpected)):
        advice = "Merge the adapter into the model, and save that."
    else:
        advice = "Check that the checkpoint is whole, that its config.json is its own, and that it is for this `task`."
    raise WcompressError(f"{what} {', and '.join(faults)}. {advice}")


def unchecked(cause: Exception) -> WcompressError:
    """For a load that could not be watched."""
    return WcompressError(
        f"the model could not be compared with its checkpoint, so a missing tensor would go unnoticed: {cause}. "
        "Install a version that docs/sources.md lists as tested."
    )


def wrong_shape(stored: Iterable[int], needed: Iterable[int]) -> str:
    return f"{list(stored)} where {list(needed)} is needed"


def listed(names: Iterable[str]) -> str:
    """The first few, with one of each kind before a second of any."""
    ordered = sorted(names)
    first_of_kind = {re.sub(r"\d+", "", name): name for name in reversed(ordered)}
    shown = list(dict.fromkeys([*sorted(first_of_kind.values()), *ordered]))[:_SHOWN]
    return ", ".join(shown) + (f" and {len(ordered) - _SHOWN} more" if len(ordered) > _SHOWN else "")


def _spellings(model: torch.nn.Module, name: str) -> list[str]:
    """A model with a head keeps its body under a prefix, and loads the checkpoint of one without, and the reverse."""
    prefix = f"{getattr(model, 'base_model_prefix', '')}."
    return [name, name.removeprefix(prefix), prefix + name]


def _deepest_module(model: torch.nn.Module, name: str) -> tuple[list[torch.nn.Module], list[str]]:
    """The modules below `model` that the name leads through, and the words of it that are left."""

    def followed(spelling: str) -> tuple[list[torch.nn.Module], list[str]]:
        path, words = [model], spelling.split(".")
        while len(words) > 1 and (child := _child(path[-1], words[0])) is not None:
            path, words = [*path, child], words[1:]
        return path[1:], words

    return min(map(followed, _spellings(model, name)), key=lambda found: len(found[1]))


def _child(module: torch.nn.Module, name: str) -> torch.nn.Module | None:
    """A property, such as `base_model`, is not a child."""
    child = None if isinstance(getattr(type(module), name, None), property) else getattr(module, name, None)
    return child if isinstance(child, torch.nn.Module) else None


def _is_within_a_layer(path: list[torch.nn.Module]) -> bool:
    is_in_a_block = any(isinstance(module, torch.nn.ModuleList | torch.nn.Sequential) for module in path)
    return is_in_a_block or (bool(path) and next(path[-1].children(), None) is None)


def _is_unused_head(model: torch.nn.Module, path: list[torch.nn.Module], rest: list[str]) -> bool:
    """One for pretraining, or for predicting several tokens, which some models keep as layers after their last."""
    if path and isinstance(path[-1], torch.nn.ModuleList) and rest[0].isdigit():
        config = getattr(model, "config", None)
        configs = config, getattr(config, "text_config", None)
        extra = max(int(getattr(each, name, 0) or 0) for each in configs for name in _PREDICTION_LAYERS)
        return int(rest[0]) < len(path[-1]) + extra and not _is_within_a_layer(path[:-1])
    return bool(_UNUSED_HEAD.fullmatch(rest[0])) and not _is_within_a_layer(path)


def _is_another_part(model: torch.nn.Module, path: list[torch.nn.Module]) -> bool:
    """It lies beside the model, or between the layers of one that was saved for another task."""
    saved_as = getattr(getattr(model, "config", None), "architectures", None) or ()
    return not path or (type(model).__name__ not in saved_as and not _is_within_a_layer(path))
