"""What `prefer="speed"` comes to for each kind of model."""

import math
from dataclasses import replace

from ..core.budget import Budget
from ..core.target import Target
from ..frameworks.openvino.target import GraphTarget
from ..primitives.errors import WcompressError
from ..runtime.language import language_roles
from .request.recipe import Recipe

AS_THE_MODE = Budget("max_kl", math.inf)  # the limit is still to be measured, on the mode at the default effort


def for_speed(target: Target, recipe: Recipe) -> Recipe:
    """A decoder is bound by its weights, so it gets an allocation. Any other gets static int8."""
    if not isinstance(target, GraphTarget):
        raise WcompressError("`prefer` is for OpenVINO models. Convert the module with openvino.convert_model first.")
    roles = language_roles(target.parts)
    if roles is not None and roles.encoder is None:
        if recipe.is_static:
            raise WcompressError("`prefer` chooses a decoder's schemes, so `quant_mode` cannot go with it.")
        fmt = recipe.format if recipe.names_mode else recipe.formats["int4_asym"]
        return replace(recipe, format=fmt, budget=recipe.budget or AS_THE_MODE)
    if roles is None and len(target.parts) > 1:
        raise WcompressError("`prefer` is for one graph or a language model. Give one of this pipeline's parts.")
    if roles is None and not recipe.format.is_int8:
        raise WcompressError(
            f"`prefer` gives static int8 to a model that writes no text, so `mode` cannot be {recipe.format.name}."
        )
    return replace(recipe, is_static=True)
