"""The weights whose inputs `quant_mode` rounds too."""

from collections import Counter
from dataclasses import replace

from ..algorithms.integer_weights import FORMAT
from ..core.target import Target
from ..core.weight import Choice, WeightInfo
from ..frameworks.openvino.target import GraphTarget
from ..primitives.errors import WcompressError
from ..primitives.formats import Scheme
from ..runtime.language import language_roles
from .planner import Draft
from .request.recipe import Recipe


def with_static_layers(target: Target, draft: Draft, recipe: Recipe) -> tuple[Draft, list[WeightInfo]]:
    """They become int8, unless a rule or a plan says otherwise. The mode is for a decoder beside them."""
    if not isinstance(target, GraphTarget):
        raise WcompressError(
            "`quant_mode` is for OpenVINO models. Convert the module with openvino.convert_model first."
        )
    roles, scheme = language_roles(target.parts), Scheme(FORMAT)
    sees = roles is not None and roles.embedder is not None
    if roles is not None and roles.encoder is None and not sees:
        raise WcompressError(
            "`quant_mode` is for encoders and image models, and this is a decoder, whose speed its weights' size "
            "decides. Use `mode` or `prefer` alone."
        )
    if sees and recipe.budget is not None and recipe.budget.kind == "max_kl":
        raise WcompressError(
            "`quant_mode` is for this model's vision part, which `max_kl` does not measure. Use `max_drop`."
        )
    if roles is None and not recipe.format.is_int8:
        raise WcompressError(
            f"With `quant_mode`, every layer of this model is int8, so it cannot be {recipe.format.name}."
        )
    if roles is None and len(target.parts) > 1:
        raise WcompressError("`quant_mode` is for one graph, or an encoder with its decoder. Give one of the parts.")
    part = _tower_of(target) if sees else roles.encoder if roles and roles.encoder else next(iter(target.parts))
    free = set(draft.free)
    open_ones = {each for each, own in draft.choices.items() if own.scheme and (each in free or own.scheme == scheme)}
    static = [weight for site in target.sites(part, open_ones) for weight in site.uses]
    if not static:
        raise WcompressError(
            "`quant_mode` finds no product or convolution with float weights of its own. If the model is quantized "
            "already, give the float one."
        )
    fixed = dict.fromkeys(static, Choice(scheme))
    still_free = [each for each in draft.free if each not in fixed]
    return replace(draft, choices=draft.choices | fixed, free=still_free), static


def _tower_of(target: GraphTarget) -> str:
    """Of a vision-language model's parts that see, the one with the most work."""
    work = Counter[str]()
    for weight in target.weights:
        work[weight.part] += weight.count * (weight.is_multiplied and weight.part.startswith("vision"))
    if not any(work.values()):
        raise WcompressError("`quant_mode` is for encoders and image models, and this model has no vision part.")
    return max(work, key=work.__getitem__)
