"""A model's clone, made ready to be cut into segments."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ...algorithms.stats import Matrix
from ...core.solution import SharedInput
from ...core.weight import WeightInfo
from ...data.media import Feeds
from ...frameworks.openvino.discover import discover
from ...frameworks.openvino.taps import Tap, junction_after, taps_of
from ...frameworks.openvino.uses import Use
from ...ir.nodes import key_of, type_name
from ...runtime.routing import route
from ...runtime.runner import inputs_of
from ...runtime.segments import Tensors, without_state
from ...runtime.stepwise import in_pieces
from .matrices import in_weight_layout
from .observer import Values
from .routing import routed_nodes


class Copy:
    """A stateless clone that may be cut up. It shares the model's weights."""

    def __init__(
        self,
        model: ov.Model,
        weights: Sequence[WeightInfo],
        chosen: Collection[WeightInfo],
        passed: Collection[WeightInfo],
        routes: bool = True,
    ) -> None:
        """The `passed` weights have taps of their own too, but only so that a segment may end there.

        If it `routes`, experts run only on their own tokens, and their products are no longer the graph's.
        """
        self.model = model.clone()
        anchors = {weight: anchor for weight, (_, anchor) in zip(weights, discover(self.model), strict=True)}
        self._anchors = {weight: anchor for weight, anchor in anchors.items() if weight in chosen}
        taps = taps_of(self.model, self._anchors)
        taps += taps_of(self.model, {weight: anchors[weight] for weight in passed}) if passed else []
        without_state(self.model)
        self._inputs = {name: key_of(port) for name, port in inputs_of(self.model).items()}
        self._routed = routed_nodes(self.model)
        self._pools = self.model.output(0).partial_shape.rank == ov.Dimension(2)
        self._hosted = route(self.model) if routes else {}
        self._position = {node.get_instance_id(): index for index, node in enumerate(self.model.get_ordered_ops())}
        self._choices = {product: node.input_value(1) for product, node in self._hosted.items()}
        self._taps = {next(iter(tap.uses)): replace(tap, source=tap.ports[0].get_source_output()) for tap in taps}

    def choices(self, weight: WeightInfo) -> ov.Output | None:
        """The experts of each token, if the weight is a stack that is routed."""
        uses = self._anchors[weight].uses if weight in self._anchors else ()
        return next(filter(None, (self._choices.get(use.consumer.get_instance_id()) for use in uses)), None)

    def inputs_of(self, group: SharedInput) -> list[ov.Output]:
        return [self.tap(group).source, *filter(None, [self.choices(group.weights[0])])]

    def is_routed(self, tap: Tap) -> bool:
        """Whether its rows are some of the tokens, or all in another order, as a router chose."""
        return tap.source.get_node().get_instance_id() in self._routed

    def tap(self, group: SharedInput) -> Tap:
        return self._taps[group.weights[0]]

    def tensors(self, feeds: Feeds) -> Tensors:
        return {key: feeds[name] for name, key in self._inputs.items()}

    def stream_after(self, tap: Tap) -> ov.Output | None:
        """The residual stream that the tap's one weight writes to, if it exists before that weight is applied."""
        (use, *others) = tap.uses.values()
        junction = None if others or tap.experts > 1 or tap.axis != -1 else junction_after(use.consumer)
        if junction is None:
            return None
        stream, source = (
            self._position[output.get_node().get_instance_id()] for output in (junction.stream, tap.source)
        )
        return junction.stream if stream <= source else None

    def products_in_pieces(self, group: SharedInput, most_values: Callable[[ov.Node], int]) -> list[ov.Output]:
        """Cuts the group's products into runs of rows, unless it is small enough as it is."""
        uses = self.tap(group).uses.items()
        most = min(most_values(use.consumer) for _, use in uses)
        if group.experts > 1 or sum(weight.count for weight in group.weights) <= most:
            return []
        pieces = (in_pieces(use.consumer, weight.count, most) for weight, use in uses if use.port == 1)
        return [product.output(0) for own in pieces for product, _ in own]

    def first_output(self) -> ov.Output:
        return self.model.get_results()[0].input_value(0)

    def uses(self, weight: WeightInfo) -> list[Use]:
        """Those that read its values. There are none if any lies inside an If or a Loop."""
        uses = [use for use in self._anchors[weight].uses if use.consumer.get_type_name() != "ShapeOf"]
        keys = (use.consumer.get_instance_id() for use in uses)
        return uses if all(key in self._position or key in self._hosted for key in keys) else []

    def weights_as_inputs(self, chosen: Collection[WeightInfo]) -> dict[Hashable, WeightInfo]:
        """Then one compiled segment runs a weight both as it was and as it is rounded. Not inside If and Loop."""
        weights: dict[Hashable, WeightInfo] = {}
        for weight in self._anchors:
            if weight in chosen and (uses := self.uses(weight)):
                parameter = opset.parameter(weight.shape, ov.Type.f32)
                for use in uses:
                    if hosted := self._hosted.get(use.consumer.get_instance_id()):
                        hosted.input(2).replace_source_output(parameter.output(0))
                        continue
                    kind = type_name(use.feed)
                    use.feed.replace_source_output(
                        (parameter if kind == "f32" else opset.convert(parameter, kind)).output(0)
                    )
                weights[key_of(parameter.output(0))] = weight
        return weights

    def as_input(self, weight: WeightInfo, rows: Values) -> Any:
        """For one of `weights_as_inputs`. Routed experts are made only as they are run."""
        if self.choices(weight) is not None:
            return lambda run: np.split(rows(weight, run), len(run))
        return in_weight_layout(weight, rows(weight)).reshape(weight.shape)

    def class_token_lengths(self, tap: Tap, values: NDArray[Any], feeds: Feeds) -> NDArray[np.intp] | None:
        """Of the sequences among the `rows`, if the model gives one output for each."""
        if not self._pools or values.ndim != 3 or tap.axis != -1 or tap.experts > 1 or self.is_routed(tap):
            return None
        mask = feeds.get("attention_mask")
        mask = mask if mask is not None and mask.size == math.prod(values.shape[:2]) else np.ones(values.shape[:2])
        lengths = np.count_nonzero(mask.reshape(len(values), -1), 1)
        return np.asarray(lengths[lengths > 0]) if values.shape[1] > 1 else None

    def sequences_in(self, tap: Tap, values: NDArray[Any], feeds: Feeds) -> int:
        """Their number, if the values have a row for each token of each in turn. Otherwise zero."""
        mask = feeds.get("attention_mask")
        rows = values.shape[:-1] if tap.axis == -1 and tap.experts == 1 and not self.is_routed(tap) else ()
        return rows[0] if len(rows) == 2 else len(mask) if mask is not None and rows == (mask.size,) else 0

    def rows(self, tap: Tap, values: NDArray[Any], feeds: Feeds) -> list[Matrix]:
        """For each expert, one row for each token that is not padding."""
        values = (values if tap.axis == -1 else values.swapaxes(-1, -2)).astype(np.float32, copy=False)
        apart = tap.experts > 1 and math.prod(values.shape[:-2]) == tap.experts
        rows = values.reshape(tap.experts if apart else 1, -1, values.shape[-1])
        is_encoded = key_of(tap.source) == self._inputs.get("encoder_hidden_states")
        mask = feeds.get("encoder_attention_mask" if is_encoded else "attention_mask")
        if mask is not None and mask.size == rows.shape[1] and not mask.all() and not self.is_routed(tap):
            rows = rows[:, mask.ravel() != 0]
        return list(rows) * (1 if apart else tap.experts)
