"""Factors for each layer, from data or from the weights, and what each choice of ranks would lose."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..algorithms.stats import Matrix
from ..algorithms.tucker import Factors, Ranks, hooi, relative_error, truncation_errors
from ..algorithms.tucker_fit import Regression, Rows
from ..core.verdict import Measurement
from ..data.media import Feeds
from ..primitives.errors import WcompressError
from ..system.terminal import progress
from .judge import Judge
from .network import Layer, Network, Streams
from .views import further_views

WIDEST = 8192  # values in a patch, or outputs: the moments of a wider layer would take gigabytes

_HELD_OUT_EVERY, _MOST_HELD_OUT = 8, 64
_PROBE_INPUTS, _GRADIENT_INPUTS, _SURVEY_INPUTS = 16, 48, 96
_ROWS = 8192, 6  # at least, and for each value of a patch; twice as many for the fit itself
_FIRST_REMAINS = 1 / 3  # of the first layer's effect, once the later ones make up for it; of the last's, all
_PROBE_SHARE = 0.55  # of a layer's values, at the ranks that its effect is measured with


@dataclass
class Fit:
    factors: dict[Layer, Factors] = field(default_factory=dict)
    errors: dict[Layer, float] = field(default_factory=dict)
    measurement: Measurement | None = None  # of the whole model, on held-out inputs

    @property
    def output_error(self) -> float | None:
        return self.measurement.relative_error if self.measurement else None


class WeightFitter:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.notes: list[str] = []

    def _weight(self, layer: Layer) -> Matrix:
        return layer.weight_in(self._network.target)

    def losses(self, menus: Mapping[Layer, list[Ranks]]) -> dict[Layer, list[float]]:
        """The squared relative error of each weight."""
        return {
            layer: truncation_errors(self._weight(layer), menus[layer]) for layer in _shown("Weighing ranks", menus)
        }

    def fit(self, ranks: Mapping[Layer, Ranks]) -> Fit:
        fit = Fit()
        for layer in _shown("Decomposing", ranks):
            fit.factors[layer], fit.errors[layer] = self._from_weight(layer, ranks[layer])
        return fit

    def _from_weight(self, layer: Layer, ranks: Ranks) -> tuple[Factors, float]:
        weight = self._weight(layer)
        factors = hooi(weight, ranks)
        return factors, relative_error(factors, weight)


class DataFitter(WeightFitter):
    """Layers must come in order of execution."""

    def __init__(self, network: Network, inputs: Sequence[Feeds], source: str = "the data") -> None:
        super().__init__(network)
        held = range(1, len(inputs), _HELD_OUT_EVERY)
        held = held[:: math.ceil(len(held) / _MOST_HELD_OUT) or 1]
        self._held_out = [inputs[index] for index in held]
        # Shuffled, since many steps use only the first inputs, and a folder tends to hold one class after another.
        order = np.random.default_rng(0).permutation(len(inputs))
        self._inputs = [inputs[index] for index in order if index not in held]
        self.judge = Judge(network, self._held_out or self._inputs, f"a held-out part of {source}")
        self.holds_out = bool(self._held_out)

    @cached_property
    def _importance(self) -> dict[Layer, Matrix]:
        try:
            return self._network.importance(self._inputs[:_GRADIENT_INPUTS])
        except WcompressError as error:
            self.notes.append(f"No gradients are used, so every channel counts alike. {error}")
            return {}

    def losses(self, menus: Mapping[Layer, list[Ranks]]) -> dict[Layer, list[float]]:
        """The squared relative error of the model's output: measured at one choice of ranks, and scaled to the rest."""
        streams, losses = self._network.streams(list(menus), self._inputs[:_SURVEY_INPUTS]), dict[Layer, list[float]]()
        importance = self._importance  # before the bar, since it has one of its own
        for layer in _shown("Weighing ranks", menus):
            menu, wanted = menus[layer], _PROBE_SHARE * layer.weight.count
            regression = self._regression(streams, layer, importance.get(layer), 1)
            errors = regression.errors(menu) if regression else truncation_errors(self._weight(layer), menu)
            # The best of the ranks of about that size, unless it loses too little to measure.
            near = sorted(range(len(menu)), key=lambda index: abs(menu[index].values(layer.shape) - wanted))
            near = [index for index in near if errors[index] > 1e-5] or near
            probe = min(near[: 1 + len(near) // 6], key=errors.__getitem__)
            factors = regression.fit(menu[probe], 0) if regression else self._from_weight(layer, menu[probe])[0]
            del regression
            output_error = self.judge.measure({layer: factors}, _PROBE_INPUTS).relative_error or 0
            effect = output_error**2 / max(errors[probe], 1e-5)
            remains = _FIRST_REMAINS ** (1 - (1 + len(losses)) / len(menus))
            losses[layer] = [remains * effect * error for error in errors]
        return losses

    def fit(self, ranks: Mapping[Layer, Ranks]) -> Fit:
        if not ranks:
            return Fit(measurement=self.judge.measure({}) if self._held_out else None)
        fit, importance = Fit(), self._importance
        streams = self._network.streams(list(ranks), self._inputs + further_views(self._inputs))
        for layer in _shown("Fitting to the data", ranks):
            if regression := self._regression(streams, layer, importance.get(layer), 2):
                fit.factors[layer] = regression.fit(ranks[layer])
                fit.errors[layer] = regression.error_of(fit.factors[layer])
            else:
                fit.factors[layer], fit.errors[layer] = self._from_weight(layer, ranks[layer])
            del regression
            streams.replace(layer, fit.factors[layer])
        fit.measurement = self.judge.measure(fit.factors) if self._held_out else None
        return fit

    def _regression(self, streams: Streams, layer: Layer, importance: Matrix | None, plenty: int) -> Regression | None:
        if is_too_wide(layer):
            return None
        weight = self._weight(layer)
        rows = sampled_rows(streams, layer, plenty * max(_ROWS[0], _ROWS[1] * layer.weight.reduction))
        return Regression(weight, rows, importance)


def is_too_wide(layer: Layer) -> bool:
    return max(layer.weight.reduction, layer.shape[0]) > WIDEST


def sampled_rows(streams: Streams, layer: Layer, wanted: int) -> Rows:
    """About so many of the layer's positions, as many from each input."""
    count, seen = streams.observe(layer)
    rng, window, samples = np.random.default_rng(0), layer.window, []
    for inputs, *outputs in seen:
        rows = [window.rows(values) for values in outputs if values is not None]
        positions = np.sort(rng.permutation(len(rows[0]))[: math.ceil(wanted / count)])
        samples.append([window.patches(inputs, positions), *(values[positions] for values in rows)])
    parts = [np.concatenate(pieces) for pieces in zip(*samples, strict=False)]
    if not len(parts[0]) or not all(np.isfinite(part).all() for part in parts):
        raise WcompressError(f"On this data, {layer.weight.name} sees no values, or NaN or infinite ones.")
    return Rows(*parts)


def _shown(label: str, layers: Mapping[Layer, object]) -> Iterator[Layer]:
    with progress(label, len(layers)) as advance:
        for layer in layers:
            yield layer
            advance(1)
