"""The stages in a row: time the layers, weigh the ranks, choose, fit, time the model, and change it."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import openvino as ov

from ..algorithms.tucker import Factors, Ranks
from ..core.plan import Plan
from ..core.report import NO_EFFORT, Decomposition, Report
from ..core.scope import ignored_weights
from ..core.speed import Speedup
from ..core.verdict import Measurement
from ..core.weight import Choice, WeightRecord
from ..primitives.errors import WcompressError, warn
from ..runtime.model_times import inference, model_times
from ..system.terminal import activity
from .choosing import ByRanks, Choices, Ranked, for_error, for_speed, menu_of, operations
from .fitting import WIDEST, DataFitter, Fit, WeightFitter, is_too_wide
from .judge import Judge, excess
from .network import FACTOR_NAMES, Chosen, Layer, Network, UnconvertibleError
from .request import DecompositionRequest, ranks_in
from .timing import WHOLE, layer_times, vector_width

_LEAST_GAIN = 0.05  # of a layer's time; less may be noise
_MADE_UP = 16  # inputs
_MILDER_TRIES, _AIM = 4, 0.8  # of the loss that is allowed
_NANOSECOND = 1e-6  # in milliseconds


class DecompositionJob:
    """One request on one model. Only `run` changes the model, as its last step."""

    def __init__(self, network: Network, request: DecompositionRequest) -> None:
        self._started, self._network, self._request = time.perf_counter(), network, request
        ignored = ignored_weights(network.target, request.scope)
        self._given = ranks_in(network, request.entries)
        inputs = network.read(request.data, request.samples) if request.data else []
        if request.goal == "max_error" and len(inputs) == 1:
            raise WcompressError("max_error is measured on a held-out part of the dataset. Give more than one input.")
        examples = network.read(request.example, 1) if request.example else inputs
        self._feeds = examples[0] if examples else network.made_up_input()
        if self._feeds is None and request.goal == "speedup":
            raise WcompressError("Timing a Torch module needs an input. Give example_input or a dataset.")
        self.fitter = (
            DataFitter(network, inputs, request.data.name) if request.data and inputs else WeightFitter(network)
        )
        self._examples = examples
        self.shapes = {} if self._feeds is None else network.shapes(self._feeds)
        running = network.layers if self._feeds is None else list(self.shapes)
        self._layers = [layer for layer in running if layer.weight not in ignored]
        self._notes = dict.fromkeys(network.target.weights, "it does not run on this input")
        self._notes |= dict.fromkeys(ignored, "in ignored_scope") | network.left

    @cached_property
    def _judge(self) -> Judge | None:
        """On held-out data, or else on made-up inputs, or else on whatever input there is."""
        if isinstance(self.fitter, DataFitter) and self._holds_out:
            return self.fitter.judge
        if self._examples:
            source, inputs = "the example input", self._examples
        else:
            source, inputs = self._network.made_up_inputs(_MADE_UP)
        judge = Judge(self._network, inputs, source, is_made_up=not self._examples)
        return judge if inputs and judge.has_outputs else None

    @property
    def _holds_out(self) -> bool:
        return isinstance(self.fitter, DataFitter) and self.fitter.holds_out

    def _fitted(self, ranked: Ranked) -> Fit:
        fit = self.fitter.fit(ranked)
        if fit.measurement or self._judge is None:
            return fit
        return replace(fit, measurement=self._judge.measure(fit.factors))

    def _check_loss(self, ranked: Ranked, found: Measurement) -> None:
        """Refuses a speedup that costs more than the caller accepts, with the one that can be had."""
        request = self._request
        if (too_much := excess(found, request.accepted_error)) <= 1:
            return
        choices, within = Choices(self.times, self.losses, _NANOSECOND), None
        loss = sum(self.losses[layer][ranks] for layer, ranks in ranked.items())
        for _ in range(_MILDER_TRIES):
            loss *= (_AIM / too_much) ** 2  # losses are squared errors
            if not (milder := choices.at(choices.losing(loss))) or not (measured := self._fitted(milder).measurement):
                break
            if (too_much := excess(measured, request.accepted_error)) <= 1:
                within = math.floor(100 * self.speedup_at(milder)) / 100
                break
        bound = "a moderate loss" if request.accepted_error is None else f"`max_error` {request.accepted_error:g}"
        offer = f"`speedup` {within:g} can be had" if within and within > 1 else "no speedup was found"
        assert found.verdict is not None
        assert found.relative_error is not None
        raise WcompressError(
            f"`speedup` {request.limit:g} costs too much: {found.verdict.figures}, on {found.basis}. "
            f"Within {bound}, {offer}. {'' if request.data else 'A `dataset` of real inputs lowers the loss. '}"
            f"To accept this loss, pass `max_error` {math.ceil(110 * found.relative_error) / 100:g} with `speedup`."
        )

    def menu(self, layer: Layer) -> list[Ranks]:
        """The ranks that are worth timing on the request's device."""
        return menu_of(layer, vector_width(self._request.device))

    @cached_property
    def times(self) -> ByRanks:
        """Of each layer that can be made faster, at the ranks that do so. With no input, its operations."""
        menus = {layer: menu for layer in self._layers if (menu := self.menu(layer))}
        self._notes |= {layer.weight: "too small: factors would save nothing" for layer in self._layers}
        self._notes |= {layer.weight: f"factors are not faster on {self._request.device}" for layer in menus}
        if self._feeds is None:
            times = {layer: {r: operations(layer, r) * _NANOSECOND for r in (WHOLE, *menus[layer])} for layer in menus}
        else:
            times = layer_times(menus, {layer: self.shapes[layer][0] for layer in menus}, self._request.device)
        faster = {
            layer: {ranks: ms for ranks, ms in menu.items() if ranks == WHOLE or ms <= (1 - _LEAST_GAIN) * menu[WHOLE]}
            for layer, menu in times.items()
        }
        faster = {layer: menu for layer, menu in faster.items() if len(menu) > 1}
        self._notes |= {layer.weight: "factors would cost more accuracy than they are worth" for layer in faster}
        return faster

    @cached_property
    def losses(self) -> ByRanks:
        menus = {layer: list(menu)[1:] for layer, menu in self.times.items()}
        found = self.fitter.losses(menus) if menus else {}
        return {layer: {WHOLE: 0, **dict(zip(menus[layer], found[layer], strict=True))} for layer in menus}

    @cached_property
    def _original(self) -> Callable[[], object]:
        return self._inference({})

    def _inference(self, chosen: Chosen) -> Callable[[], object]:
        assert self._feeds is not None
        return inference(*self._network.graph(chosen, self._feeds), self._request.device)

    def _timed(self, chosen: Chosen) -> tuple[float, float, Speedup | None]:
        """The original, and the model with these factors."""
        with activity("Timing the model"):
            return model_times([self._original, self._inference(chosen)] if chosen else [self._original])

    def speedup_at(self, ranked: Ranked) -> float:
        before, after, _ = self._timed(_blank(ranked))
        return before / after

    def for_speed(self, speedup: float) -> Ranked:
        # The fastest ranks need no losses, so what is out of reach is refused before the long work.
        fastest = {layer: min(menu, key=menu.__getitem__) for layer, menu in self.times.items()}
        before, after, _ = self._timed(_blank(fastest))
        if (most := before / after) < speedup:
            raise WcompressError(
                f"speedup cannot be met on {self._request.device}: {len(fastest)} of the model's "
                f"{len(self._notes)} weights have faster factors, and the lowest ranks make it {most:.2f}x as fast."
            )
        choices = Choices(self.times, self.losses, _NANOSECOND)
        return for_speed(choices, speedup, before, self.speedup_at)

    def _for_size(self, ratio: float) -> Ranked:
        sizes = {layer: {ranks: _bytes(layer, ranks) for ranks in menu} for layer, menu in self.times.items()}
        total = sum(weight.stored_bytes for weight in self._network.target.weights)
        most = sum(menu[WHOLE] - min(menu.values()) for menu in sizes.values())
        if not most or most < (1 - ratio) * total:
            raise WcompressError(
                f"ratio cannot be met: {len(sizes)} of the model's {len(self._notes)} weights have faster factors, "
                f"and the lowest ranks leave {1 - most / max(total, 1):.3f} of its weights."
            )
        choices = Choices(sizes, self.losses)
        return choices.at(choices.saving((1 - ratio) * total))

    def _chosen(self) -> tuple[Ranked, Fit | None]:
        """The factors too, where choosing has had to fit them."""
        goal, limit = self._request.goal, self._request.limit
        if goal == "ranks":
            self._notes |= {layer.weight: "it was given no ranks" for layer in self._layers}
            return {layer: self._given[layer] for layer in self._layers if layer in self._given}, None
        if goal != "max_error":
            return self.for_speed(limit) if goal == "speedup" else self._for_size(limit), None
        if self._request.data:
            return for_error(Choices(self.times, self.losses, _NANOSECOND), limit, self.fitter.fit)
        within = {
            layer: min((ranks for ranks, loss in menu.items() if loss <= limit**2), key=self.times[layer].__getitem__)
            for layer, menu in self.losses.items()
        }
        return {layer: ranks for layer, ranks in within.items() if ranks != WHOLE}, None

    def _weights(self, ranked: Ranked, fit: Fit) -> tuple[WeightRecord, ...]:
        weights = {weight: WeightRecord.of(weight, Choice(None, note)) for weight, note in self._notes.items()}
        for layer, ranks in ranked.items():
            unfitted = self._request.data and is_too_wide(layer)
            weights[layer.weight] = replace(
                weights[layer.weight],
                ranks=tuple(ranks),
                bytes_after=_bytes(layer, ranks),
                note=f"fitted to its weights, being wider than {WIDEST}" if unfitted else "",
                error=fit.errors.get(layer),
            )
        return tuple(weights.values())

    def plan(self) -> Plan:
        return Plan(self._weights(self._chosen()[0], Fit()), self._network.target.other_bytes({}))

    def run(self, receive: Callable[[Report], object] = lambda report: None) -> Report:
        """If `receive` raises, the model is as it was."""
        request, (ranked, fit) = self._request, self._chosen()
        fit = fit or self._fitted(ranked)
        if request.goal == "speedup" and fit.measurement is not None:
            self._check_loss(ranked, fit.measurement)
        before = after = speed = None
        try:
            before, after, speed = (None, None, None) if self._feeds is None else self._timed(fit.factors)
        except UnconvertibleError as error:  # a speedup has been refused by now, and the rest can do without
            warn(str(error))
        data = request.data.name if request.data else None
        error_left = fit.output_error if self._holds_out else None
        made = Decomposition(request.device, before, after, data, error_left, speed=speed)
        if not ranked:
            made = replace(made, unmet="No layer was decomposed: the summary says why.")
        made, weights = self._judged(made), self._weights(ranked, fit)
        with self._network.applying(fit.factors):
            seconds = time.perf_counter() - self._started
            report = Report(
                weights,
                NO_EFFORT,
                None,
                "numpy",
                "cpu",
                seconds,
                request.settings,
                None,
                made,
                tuple(self.fitter.notes),
                fit.measurement or Measurement(missing="there is no input to run the model on"),
            )
            receive(report)
        return report

    def measured_again(self, report: Report) -> Report:
        """For a model that was changed further after `run`, against the original as it was compiled and run before."""
        assert report.decomposition is not None
        before, after, speed = model_times([self._original, self._inference({})])
        made = replace(report.decomposition, original_ms=before, decomposed_ms=after, speed=speed)
        measurement = self._judge.measure({}) if self._judge else report.measurement
        return replace(report, decomposition=self._judged(made), measurement=measurement)

    def speed_over(self, other: ov.Model) -> Speedup | None:
        """Of the model as it is now, over another form of it."""
        assert self._feeds is not None
        return model_times([inference(other, self._feeds, self._request.device), self._inference({})])[2]

    def _judged(self, made: Decomposition) -> Decomposition:
        goal, limit = self._request.goal, self._request.limit
        if goal == "speedup":
            unmet = f"speedup is not met: the last timing gave {made.speedup:.3f}x, not {limit:g}x."
            made = replace(made, unmet=unmet if (made.speedup or 0) < limit else None)
        if made.unmet:
            warn(made.unmet)
        return made


def then_compressed(decomposed: Report, rounded: Report) -> Report:
    """One report of both steps, by the original's weights. A decomposed one gets the scheme of its core."""
    results, weights = {weight.name: weight for weight in rounded.weights}, []
    for weight in decomposed.weights:
        names = [f"{weight.name}/{part}" for part in FACTOR_NAMES] if weight.ranks else [weight.name]
        parts = [results[name] for name in names if name in results]
        main = results.get(f"{weight.name}/core" if weight.ranks else weight.name, weight)
        merged = replace(
            weight,
            mode=main.mode,
            group_size=main.group_size,
            bytes_after=sum(part.bytes_after for part in parts or [weight]),
            note="; ".join(dict.fromkeys(filter(None, (weight.note, main.note)))),
            methods=main.methods,
            error=weight.error if weight.ranks else main.error,
        )
        weights.append(merged)
    return replace(
        rounded,
        weights=tuple(weights),
        seconds=decomposed.seconds + rounded.seconds,
        settings=decomposed.settings | rounded.settings,
        decomposition=decomposed.decomposition,
        measurement=decomposed.measurement,  # the other is against the decomposed model
        notes=(*decomposed.notes, *rounded.notes),
    )


def _blank(ranked: Ranked) -> Chosen:
    return {layer: Factors.blank(layer.shape, ranks) for layer, ranks in ranked.items()}


def _bytes(layer: Layer, ranks: Ranks) -> int:
    return ranks.values(layer.shape) * layer.weight.stored_bytes // layer.weight.count
