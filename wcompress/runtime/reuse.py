"""Compiles a segment once, however often a model repeats it, by making its weights inputs.

On a few tokens, compiling a segment and laying out its weights take several times as long as running it.
"""

import math
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import openvino as ov
from numpy.typing import NDArray

from ..ir.deferred import materialized
from ..ir.nodes import BODY_OWNERS, consumers, sizes_of, type_name
from ..primitives.backends.openvino.devices import is_gpu
from ..primitives.units import kernels
from .hosted import HOSTED, in_stages
from .loops import ports_of
from .operands import LEAST_VALUES, Value, stored_operand
from .resident import Resident
from .runner import Function, compiled_function
from .segments import Live, Segment, Tensors, with_constants
from .staged import Staged

Derivation = Callable[[ov.Model], ov.Model]  # it keeps the model's inputs, and may add more after them

PIECE_VALUES = 1 << 22  # of weights in a segment. The runtime holds each that is an input as f32, twice.
_STAGED_VALUES = 1 << 25  # the same, where the native kernel reads them in place
FEW_BATCHES = 4  # on so few, laying out a segment's weights would take longer than running it
_MOST_VALUES = 1 << 25  # in all the compiled segments that are kept
_LEAST_BYTES = 64  # of a constant that becomes an input
_MOST_KEY_BYTES = 1 << 16  # of one that does not, and so is compared
_INPUT_TYPES = ("f32", "f16", "bf16", "u8", "i8", "u4", "i4", "nf4")  # the CPU takes few other narrow ones
_NEED_NO_CONSTANT = ("Convert", "Add", "Subtract", "Multiply", "MatMul", "GroupConvolution")


@dataclass(frozen=True)
class _Form:
    key: Hashable  # equal for segments that differ only in the values of their `weights`
    weights: list[ov.Node]


class CompileCache:
    def __init__(self, device: str = "CPU", most_kept: float = math.inf, rough: bool = False) -> None:
        """`most_kept` limits the compiled segments, each of which keeps the buffers of its last run.

        If it is `rough`, products with weights may have bf16's precision.
        """
        self._most_kept, self._rough = most_kept, rough
        self._device, self._stages = device, device == "CPU" and kernels() is not None
        self._functions: dict[Hashable, _Compiled] = {}
        self._residents: dict[Hashable, Resident] = {}
        self._by_stage: dict[Hashable, Function] = {}

    def piece_values(self, product: ov.Node) -> int:
        """The most values that its weight should have, before it is cut into runs of rows."""
        return _STAGED_VALUES if self._stages and stored_operand(product) else PIECE_VALUES

    def run_of(self, segment: Segment, calls: int = 1, given: Tensors | None = None) -> Callable[[Live], None]:
        """`given` are inputs that are the same in all those calls."""
        given = given or {}
        stacks = {key: value for key, value in given.items() if callable(value)}  # which only hosted nodes read
        fixed = {place: given[key] for place, key in enumerate(segment.inputs) if key in given.keys() - stacks.keys()}
        function = segment.model and self.function_of(segment.model, calls=calls, fixed=fixed)
        keys = [key for place, key in enumerate(segment.inputs) if place not in fixed]

        def run(tensors: Live) -> None:
            if function is not None:
                inputs = [stacks[key] if key in stacks else tensors[key] for key in keys]
                tensors.update(zip(segment.outputs, function(inputs), strict=True))

        return run

    def function_of(
        self,
        model: ov.Model,
        derive: Derivation | None = None,
        calls: float = 1,
        fixed: Mapping[int, NDArray[Any]] | None = None,
    ) -> Function:
        """Of the model, or of what `derive` makes of a clone of it. Equal derivations must do the same.

        It takes the inputs whose places are not `fixed`. For many `calls`, any weights that the runtime multiplies
        become constants, with which it is about a quarter faster.
        """
        model, fixed = materialized(model), fixed or {}
        kinds = {node.get_type_name() for node in model.get_ops()}
        if HOSTED in kinds or (derive and "Loop" in kinds):  # whose gradient is hosted
            model = with_constants(model, fixed)
            return in_stages(derive(model.clone()) if derive else model, partial(self.function_of, calls=calls))
        # The runtime fuses a router with its experts, and then needs their weights as constants.
        may_fuse = derive and "TopK" in kinds
        own, form = len(model.inputs), _form_of(model) if calls < math.inf and not may_fuse else None
        if form is not None and is_gpu(self._device) and all(map(_fills_bytes, form.weights)):
            return self._on_the_gpu(model, form, derive, fixed)
        found = self._compiled(model, form, derive, fixed) if form else None
        if form is None or found is None or found.values > (2 * PIECE_VALUES if calls <= FEW_BATCHES else LEAST_VALUES):
            model = with_constants(model, fixed)
            return compiled_function(derive(model.clone()) if derive else model, self._device)
        function, constants = found.function, form.weights

        def with_weights(inputs: Sequence[Value]) -> Sequence[NDArray[Any]]:
            rest = iter(inputs)
            first = [fixed[place] if place in fixed else next(rest) for place in range(own)]
            return function([*first, *(constant.get_tensor_view() for constant in constants), *rest])

        return with_weights

    def _on_the_gpu(
        self, model: ov.Model, form: _Form, derive: Derivation | None, fixed: Mapping[int, NDArray[Any]]
    ) -> Function:
        """Compiling takes seconds there, so weights are always inputs, and every compiled segment is kept."""
        if (key := (form.key, derive, *fixed)) not in self._residents:
            weightless = _with_inputs(model)
            self._residents[key] = Resident(derive(weightless) if derive else weightless, self._device)
        weights = {place: each.get_tensor_view() for place, each in enumerate(form.weights, len(model.inputs))}
        return self._residents[key].with_inputs({**fixed, **weights})

    def _compiled(
        self, model: ov.Model, form: _Form, derive: Derivation | None, fixed: Mapping[int, NDArray[Any]]
    ) -> "_Compiled":
        """The one that was used longest ago makes room."""
        key = form.key, derive, *fixed
        if (found := self._functions.pop(key, None)) is None:
            sizes = {place: values.size for place, values in fixed.items()}
            sizes |= {
                place: math.prod(sizes_of(each.shape)) for place, each in enumerate(form.weights, len(model.inputs))
            }
            found = self._prepared(_with_inputs(model), derive, sizes)
        while self._functions and sum(each.held for each in self._functions.values()) + found.values > _MOST_VALUES:
            del self._functions[next(iter(self._functions))]
        self._functions[key] = found
        if len(self._functions) > self._most_kept:
            del self._functions[next(iter(self._functions))]
        return found

    def _prepared(self, model: ov.Model, derive: Derivation | None, sizes: Mapping[int, int]) -> "_Compiled":
        model = derive(model) if derive else model
        staged = Staged(model.clone(), self._rough) if self._stages else None
        if staged is None or not staged.is_whole:
            return _Compiled(lambda: compiled_function(model, self._device), sum(sizes.values()))
        left = sum(size for place, size in sizes.items() if place in staged.left_to_the_runtime)
        return _Compiled(partial(staged.function, partial(_stage, self._by_stage, left > LEAST_VALUES)), left)


class _Compiled:
    """It is compiled when it is first needed. `values` are those of the weights that the runtime then holds."""

    def __init__(self, compile_: Callable[[], Function], values: int) -> None:
        self._compile, self.values, self.held = compile_, values, 0

    @cached_property
    def function(self) -> Function:
        self.held = self.values
        return self._compile()


def _stage(known: dict[Hashable, Function], holds_weights: bool, model: ov.Model) -> Function:
    """Those without weights are small, and many segments have the same."""
    form = None if holds_weights else _form_of(model)
    if form is None or form.weights:
        return compiled_function(model)
    if form.key not in known:
        known[form.key] = compiled_function(model)
    return known[form.key]


def _form_of(model: ov.Model) -> _Form | None:
    """None if it has a large constant that is no weight, or a node whose attributes do not say all that it does."""
    places = {parameter.get_instance_id(): -index for index, parameter in enumerate(model.get_parameters(), 1)}
    nodes, weights = list[Hashable](), []
    own_nodes = {node.get_instance_id(): node for node in model.get_ordered_ops()}
    for node in own_nodes.values():
        if (kind := node.get_type_name()) in BODY_OWNERS and (kind != "Loop" or (body := _form_of_loop(node)) is None):
            return None
        place = places.setdefault(node.get_instance_id(), len(nodes))
        if kind == "Constant":
            is_weight = _is_weight(node, own_nodes)
            if not is_weight and (node.get_byte_size() > _MOST_KEY_BYTES or _holds_other_codes(node)):
                return None
            weights += [node] * is_weight
            nodes.append((type_name(node), str(node.shape), None if is_weight else node.data.tobytes()))
        else:
            sources = [(places[each.get_node().get_instance_id()], each.get_index()) for each in node.input_values()]
            if kind == "Parameter":
                own: Hashable = type_name(node), str(node.get_partial_shape())
            else:
                own = body if kind == "Loop" else str(node.get_attributes())
            nodes.append((place, str(node.type_info), own, *sources))
    order = [places[result.get_instance_id()] for result in model.get_results()]
    return _Form((*nodes, *order), weights)


def _form_of_loop(loop: ov.Node) -> Hashable | None:
    """None if its body has weights."""
    body = _form_of(loop.get_function())
    return None if body is None or body.weights else (body.key, ports_of(loop))


def _fills_bytes(constant: ov.Node) -> bool:
    """A GPU takes no narrower input."""
    return bool(constant.get_element_type().bitwidth >= 8)


def _holds_other_codes(constant: ov.Node) -> bool:
    """With their scales as inputs, the CPU plugin gives wrong outputs from its second call on."""
    kind = constant.get_element_type()
    return kind.bitwidth <= 8 and kind != ov.Type.boolean and type_name(constant) not in _INPUT_TYPES


def _is_weight(constant: ov.Node, own_nodes: Container[int]) -> bool:
    """Other segments may read it too. They do not count, since a clone of this one would not have them."""
    is_a_list = type_name(constant) == "f32" and constant.get_byte_size() > 4  # such as a decay for each head
    if (constant.get_byte_size() < _LEAST_BYTES and not is_a_list) or type_name(constant) not in _INPUT_TYPES:
        return False
    readers = (node for node in consumers(constant) if node.get_instance_id() in own_nodes)
    return all(node.get_type_name() in _NEED_NO_CONSTANT for node in readers)


def _with_inputs(model: ov.Model) -> ov.Model:
    model = model.clone()
    form = _form_of(model)
    assert form is not None
    for weight in form.weights:
        parameter = ov.op.Parameter(weight.get_element_type(), weight.shape)
        weight.output(0).replace(parameter.output(0))
        model.add_parameters([parameter])
    return model
