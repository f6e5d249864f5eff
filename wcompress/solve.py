"""Rounds each weight to its scheme. The model is only read."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .algorithms.ratio import relative_loss
from .plan import Choice
from .planner import Choices
from .primitives.arrays import Array
from .primitives.engine import Engine
from .primitives.errors import NonFiniteError, RangeError, WcompressError
from .primitives.formats import Scheme
from .primitives.quantized import Quantized
from .site import Site, Target
from .terminal import progress

_F16_REACH = 65000.0  # f16's largest value, less the room that rounding the scale may take
_F16_SPACING = 2.0**-24  # of its denormals
_TOO_LARGE = "its values are too large for f16 scales"
_TOO_SMALL = "its values are too small for f16 scales"


def solve(target: Target, choices: Choices, engine: Engine) -> tuple[dict[Site, Quantized], Choices]:
    """The compressed weights, and the choices as they turned out: a weight's values may force it to be kept."""
    schemes = {site: choice.scheme for site, choice in choices.items() if choice.scheme}
    solved, outcome = {}, dict(choices)
    with progress("Compressing", sum(site.count for site in schemes)) as advance:
        for site, scheme in schemes.items():
            with reading(target, site) as weight:
                try:
                    buffer = target.code_buffer(site, scheme)
                    quantized = engine.compress(weight, scheme.format, site.layout(scheme), out=buffer)
                    fault = _storage_fault(quantized, weight)
                except RangeError:
                    fault = _TOO_LARGE
            if fault:
                outcome[site] = Choice(None, fault)
            else:
                solved[site] = quantized
            advance(site.count)
    return solved, outcome


def measure_losses(target: Target, engine: Engine, schemes: Mapping[Site, Scheme]) -> list[float]:
    losses = []
    with progress("Ranking weights", sum(site.count for site in schemes)) as advance:
        for site, scheme in schemes.items():
            with reading(target, site) as weight:
                try:
                    losses.append(relative_loss(engine, weight, scheme.format, site.layout(scheme)))
                except RangeError:
                    losses.append(math.inf)
                except NonFiniteError:  # found in a slice; the message must count and place them in the whole
                    raise engine.non_finite(weight) from None
            advance(site.count)
    return losses


@contextmanager
def reading(target: Target, site: Site) -> Iterator[Array]:
    try:
        yield target.read(site)
    except NonFiniteError as error:
        raise WcompressError(
            f"{site.name} holds {error.finding}. Fix the checkpoint, or skip it with ignored_scope."
        ) from None
    finally:
        target.release(site)


def _storage_fault(quantized: Quantized, weight: Array) -> str | None:
    """Models store scales as f16, and may multiply by them in f16."""
    scale, steps = quantized.scale, quantized.format.steps
    if max(float(scale.max()), -float(scale.min())) * steps > _F16_REACH:
        return _TOO_LARGE
    # Below this, rounding a typical scale moves the outer levels by more than rounding the codes does.
    if math.sqrt(float((scale * scale).mean())) < _F16_SPACING * steps and bool(weight.any()):
        return _TOO_SMALL
    return None
