"""What a config describes, and the graphs that it builds from a checkpoint's tensors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import openvino as ov

from ...ir.links import Link
from .layers import Layers
from .ledger import Ledger
from .nodes import Port

GENERATION, FEATURES, CLASSES = "text-generation-with-past", "feature-extraction", "text-classification"
_OF_A_DECODER = {"ACTIVATIONS_SCALE_FACTOR": "8.0", "KV_CACHE_PRECISION": "f16"}


class Graph(NamedTuple):
    model: ov.Model  # its last inputs stand for the weights
    links: list[Link]  # what takes their places


class Model(Protocol):
    """Making one reads its whole config."""

    @property
    def architecture(self) -> str: ...

    def graphs(self, ledger: Ledger, float_type: str) -> dict[str, Graph]:
        """By the names of optimum's parts."""


def graph_of(
    layers: Layers, inputs: Mapping[str, Port], outputs: Mapping[str, Port], sinks: Sequence[ov.Node] = ()
) -> Graph:
    for name, port in (*inputs.items(), *outputs.items()):
        port.get_tensor().set_names({name})
    parameters = [*(port.get_node() for port in inputs.values()), *layers.links]
    model = ov.Model([ov.op.Result(port) for port in outputs.values()], list(sinks), parameters, "Model0")
    for index, node in enumerate(model.get_ordered_ops()):
        if node.get_friendly_name() == node.get_name():  # OpenVINO's own names count the nodes of the whole process
            node.set_friendly_name(f"{node.get_type_name()}_{index}")
    for name, value in _OF_A_DECODER.items() if sinks else ():
        model.set_rt_info(value, ["runtime_options", name])
    return Graph(model, list(layers.links.values()))
