"""The table in which a model looks its tokens up."""

from collections.abc import Mapping

import openvino as ov

from .nodes import consumers, reachable

_PASSING = ("Parameter", "Convert", "Reshape", "Unsqueeze", "Squeeze")
_FIRST = ("text_embeddings", "encoder")  # where there are several parts, these read the text


def rows_of_the_token_table(parts: Mapping[str, ov.Model]) -> int | None:
    """None if no part looks its tokens up as they are."""
    for name in sorted(parts, key=lambda name: name not in _FIRST):
        inputs = [port for port in parts[name].inputs if name == _FIRST[0] or "input_ids" in port.get_names()]
        nodes = reachable((port.get_node() for port in inputs), _passed_to)
        lookups = (node for node in nodes.values() if node.get_type_name() == "Gather")
        tables = (node.get_input_partial_shape(0) for node in lookups)
        if rows := [shape[0].get_length() for shape in tables if shape.is_static and len(shape) == 2]:
            return int(max(rows))
    return None


def _passed_to(node: ov.Node) -> list[ov.Node]:
    return consumers(node) if node.get_type_name() in _PASSING else []
