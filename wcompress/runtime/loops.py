"""How a Loop's inputs and outputs are joined to those of its body."""

from typing import NamedTuple

import openvino as ov


class Port(NamedTuple):
    outer: int  # the Loop's input or output
    inner: int  # the body's parameter or result
    slicing: tuple[int, ...] | None = None  # start, stride, size, end and axis
    source: int | None = None  # of an input, the result that is its next value; of an output, the iteration


class Ports(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    time: int  # the parameter that counts the iterations, or -1
    goes_on: int  # the result that ends the Loop


def ports_of(loop: ov.Node) -> Ports:
    def slicing(each: object) -> tuple[int, ...] | None:
        names = "start", "stride", "part_size", "end", "axis"
        return tuple(getattr(each, name) for name in names) if hasattr(each, "axis") else None

    inputs = [
        Port(each.input_index, each.body_parameter_index, slicing(each), getattr(each, "body_value_index", None))
        for each in loop.get_input_descriptions()
    ]
    outputs = [
        Port(each.output_index, each.body_value_index, slicing(each), getattr(each, "iteration", None))
        for each in loop.get_output_descriptions()
    ]
    return Ports(tuple(inputs), tuple(outputs), *loop.get_special_body_ports())
