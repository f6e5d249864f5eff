"""An OpenVINO model as a `Network`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ..algorithms.comparison import Classes
from ..algorithms.sensitivity import signs
from ..algorithms.stats import Matrix
from ..algorithms.windows import Window
from ..core.target import Target
from ..core.weight import WeightInfo
from ..data.dataset import Data
from ..data.media import Feeds
from ..frameworks.openvino.discover import Anchor, discover
from ..frameworks.openvino.target import GraphTarget
from ..frameworks.optimum import OptimumTarget
from ..ir.editor import editing
from ..ir.kinds import classes_in
from ..ir.nodes import consumers, key_of, reachable, window_of
from ..primitives.errors import WcompressError
from ..primitives.layout import Shape
from ..runtime.backward.chain import depending_on, in_order
from ..runtime.backward.cuts import Probe
from ..runtime.backward.passes import Backward
from ..runtime.examples import examples, window_length
from ..runtime.model import LoadedModel
from ..runtime.runner import Runner
from ..runtime.segments import without_state
from ..system.terminal import progress
from .network import GROUPED, SHARED, Chosen, Layer, obstacle_of
from .nodes import factor_nodes
from .streams import GraphStreams

_TOKENS = 128
_TOGETHER = 24  # inputs whose activations a backward pass holds


class GraphNetwork:
    def __init__(self, target: GraphTarget) -> None:
        if len(target.parts) != 1:
            parts = ", ".join(target.parts)
            raise WcompressError(f"The model has several parts ({parts}). Decompose one, by naming its .xml file.")
        self.target: Target = target
        (self._model,) = target.parts.values()
        self._loaded = LoadedModel(target.parts, target.folder, trust_remote_code=target.trust_remote_code)
        self.left: dict[WeightInfo, str] = {}
        varying, found = reachable(self._model.get_parameters(), consumers), {}
        for weight, (_, anchor) in zip(target.weights, discover(self._model), strict=True):
            if obstacle := obstacle_of(weight) or _obstacle(weight, anchor, varying):
                self.left[weight] = obstacle
            else:
                node = anchor.uses[0].consumer
                is_product = node.get_type_name() == "MatMul"
                found[Layer(weight, Window() if is_product else window_of(node, weight.shape[2:]))] = node
        self.layers, self._nodes = list(found), found

    def _clone(self) -> tuple[ov.Model, dict[Layer, ov.Node]]:
        clone = self._model.clone()
        anchors = {weight: anchor for weight, (_, anchor) in zip(self.target.weights, discover(clone), strict=True)}
        return clone, {layer: anchors[layer.weight].uses[0].consumer for layer in self.layers}

    def read(self, data: Data | None, count: int) -> list[Feeds]:
        length = window_length(self._loaded, None, _TOKENS)
        found = examples(self._loaded, self._model, data, count, length, "calibration").feeds
        return [{name: values.copy() for name, values in feeds.items()} for feeds in found]  # a loader may reuse them

    def made_up_input(self) -> Feeds:
        return self.read(None, 1)[0]

    def made_up_inputs(self, count: int) -> tuple[str, list[Feeds]]:
        found = examples(
            self._loaded, self._model, None, count, window_length(self._loaded, None, _TOKENS), "evaluation"
        )
        return found.source, list(found.feeds)

    def classes(self, feeds: Feeds, output: NDArray[Any]) -> Classes:
        first = next(port for port in self._model.outputs if port.element_type.is_real())
        return classes_in(self._model, first)

    def shapes(self, feeds: Feeds) -> dict[Layer, tuple[Shape, Shape]]:
        clone, nodes = self._clone()
        without_state(clone)
        ends = [opset.shape_of(end) for node in nodes.values() for end in (node.input_value(0), node.output(0))]
        shapes = [tuple(map(int, s)) for s in Runner(ov.Model(ends, clone.get_parameters()))(feeds)] if ends else []
        return dict(zip(nodes, zip(shapes[::2], shapes[1::2], strict=True), strict=True))

    def outputs(self, chosen: Chosen, inputs: Sequence[Feeds]) -> Iterator[list[NDArray[Any]]]:
        model = self._with(chosen)
        for result in model.get_results():  # a bf16 output would be read as f16
            if result.get_element_type().is_real():
                result.input(0).replace_source_output(opset.convert(result.input_value(0), "f32").output(0))
        model.validate_nodes_and_infer_types()
        runner = Runner(model)
        for feeds in inputs:
            runner.reset()
            yield [values.copy() for values in runner(feeds) if values.dtype.kind == "f"]

    def importance(self, inputs: Sequence[Feeds]) -> dict[Layer, Matrix]:
        clone, nodes = self._clone()
        without_state(clone)
        probes, rng = [Probe(node.output(0)) for node in nodes.values()], np.random.default_rng(0)
        outputs = [result.input_value(0) for result in clone.get_results()]
        varying = depending_on((probe.output for probe in probes), in_order(outputs))
        backward = Backward(clone, [output for output in outputs if key_of(output) in varying], probes)
        totals = {layer: np.zeros(layer.shape[0], np.float32) for layer in nodes}
        with progress("Weighing channels", len(inputs)) as advance, np.errstate(all="ignore"):
            for some in (inputs[start : start + _TOGETHER] for start in range(0, len(inputs), _TOGETHER)):
                for found in backward(some, lambda batch, values, positions: [signs(rng, *x.shape) for x in values]):
                    layer = self.layers[found.probe]
                    totals[layer] += np.square(layer.window.rows(found.gradient)).sum(0)
                advance(len(some))
        return totals

    def streams(self, layers: Sequence[Layer], inputs: Sequence[Feeds]) -> GraphStreams:
        clone, nodes = self._clone()
        return GraphStreams(clone, {layer: nodes[layer] for layer in layers}, inputs)

    def graph(self, chosen: Chosen, feeds: Feeds) -> tuple[ov.Model, Feeds]:
        return self._with(chosen), feeds

    def _with(self, chosen: Chosen) -> ov.Model:
        if not chosen:
            return self._model.clone()
        clone, nodes = self._clone()
        with _replacing(nodes, chosen):
            return clone

    @contextmanager
    def applying(self, chosen: Chosen) -> Iterator[None]:
        try:
            with _replacing(self._nodes, chosen):
                self._clear_requests()
                yield
        finally:
            self._clear_requests()

    def _clear_requests(self) -> None:
        if isinstance(self.target, OptimumTarget):
            self.target.model.clear_requests()  # they run the old graph


def _obstacle(weight: WeightInfo, anchor: Anchor, varying: Mapping[int, ov.Node]) -> str | None:
    if len(anchor.uses) > 1:
        return SHARED
    (use,) = anchor.uses
    node = use.consumer
    kind = node.get_type_name()
    if kind.startswith("Group"):
        return GROUPED
    if kind not in ("Convolution", "MatMul"):
        return "transposed convolutions are not decomposed"
    if node.get_instance_id() not in varying:
        return "it is inside an If or a Loop, or multiplies a constant"
    if kind == "MatMul" and (use.port == 0 or len(weight.shape) != 2 or node.get_attributes()["transpose_a"]):
        return "it is not one matrix that multiplies rows from the right"
    if kind == "Convolution" and use.feed.get_node().get_type_name() == "Transpose":
        return "its kernel is transposed in the graph"
    if kind == "Convolution" and np.min(window_of(node, weight.shape[2:]).pads) < 0:
        return "its padding is negative"
    return None


@contextmanager
def _replacing(nodes: Mapping[Layer, ov.Node], chosen: Chosen) -> Iterator[None]:
    ends = []
    with editing() as editor:
        for layer, factors in chosen.items():
            node = nodes[layer]
            end = factor_nodes(node.input_value(0), layer, factors, node.get_friendly_name())
            end.get_tensor().set_names(node.output(0).get_names())
            ends.append((node, end))
            for port in node.output(0).get_target_inputs():
                editor.move(port, end)
        for node, end in ends:
            end.get_node().set_friendly_name(node.get_friendly_name())
        yield
