"""A `torch.nn.Module` as a `Network`."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import openvino as ov
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..algorithms.comparison import Classes
from ..algorithms.stats import Matrix
from ..algorithms.tucker import Factors
from ..algorithms.windows import Window
from ..core.target import Target
from ..core.weight import WeightInfo
from ..data.dataset import Data
from ..data.media import Feeds
from ..frameworks.torch.calls import classes_of
from ..frameworks.torch.hooks import CallWatcher, SeenEnoughError, watching
from ..frameworks.torch.target import ModuleTarget
from ..ir.files import last_line
from ..primitives.arrays import NUMPY
from ..primitives.errors import WcompressError
from ..primitives.layout import Shape
from ..runtime.runner import inputs_of
from .module_layers import TuckerLayer
from .network import GROUPED, SHARED, Chosen, Layer, Seen, UnconvertibleError, obstacle_of

_FILLS = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_KINDS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class ModuleNetwork:
    """It runs copies that share the model's tensors, so the model's own mode and statistics are never touched."""

    def __init__(self, target: ModuleTarget) -> None:
        self.target: Target = target
        self.left: dict[WeightInfo, str] = {}
        self._model, self._device = target.model, target.device
        self._paths: dict[Layer, str] = {}
        named = list(self._model.named_modules(remove_duplicate=False))
        paths, places = {module: path for path, module in named}, Counter(module for _, module in named)
        for weight in target.weights:
            module, *others = target.layers(weight)
            if obstacle := obstacle_of(weight) or (SHARED if others or places[module] > 1 else _obstacle(module)):
                self.left[weight] = obstacle
            elif not paths[module]:
                self.left[weight] = "it is the model itself, which an nn.Sequential around it would mend"
            else:
                self._paths[Layer(weight, _window(module))] = paths[module]
        self.layers = list(self._paths)

    def module_of(self, layer: Layer, model: nn.Module | None = None) -> Any:
        return (self._model if model is None else model).get_submodule(self._paths[layer])

    def copy(self, chosen: Chosen) -> nn.Module:
        shared: dict[int, Any] = {id(tensor): tensor for tensor in (*self._model.parameters(), *self._model.buffers())}
        model = copy.deepcopy(self._model, shared)
        self.put(model, chosen)
        return model.eval()

    def put(self, model: nn.Module, chosen: Chosen) -> None:
        with self._putting(model, chosen):
            pass

    @contextmanager
    def _putting(self, model: nn.Module, chosen: Chosen) -> Iterator[None]:
        before = {layer: self.module_of(layer, model) for layer in chosen}
        try:
            for layer, factors in chosen.items():
                model.set_submodule(self._paths[layer], TuckerLayer(before[layer], layer, factors))
            yield
        except BaseException:
            for layer, module in before.items():
                model.set_submodule(self._paths[layer], module)
            raise

    def applying(self, chosen: Chosen) -> AbstractContextManager[None]:
        return self._putting(self._model, chosen)

    def read(self, data: Data, count: int) -> list[Feeds]:
        """Positional arguments are named by their numbers."""
        if data.kind != "inputs":
            raise WcompressError(f"The dataset {data.name} holds {data.kind}. A Torch module takes its own inputs.")
        inputs = []
        for item in islice(data.items, count):
            named = (
                item.items()
                if isinstance(item, Mapping)
                else enumerate(item if isinstance(item, list | tuple) else [item])
            )
            inputs.append({str(name): NUMPY.adopt(values).copy() for name, values in named})
        return inputs

    def made_up_input(self) -> None:
        """A module does not say what it takes."""

    def made_up_inputs(self, count: int) -> tuple[str, list[Feeds]]:
        return "", []

    def classes(self, feeds: Feeds, output: NDArray[Any]) -> Classes:
        return classes_of(feeds, output, is_logits="Classification" in type(self._model).__name__)

    def _tensors(self, feeds: Feeds) -> list[Tensor]:
        """NumPy's bfloat16 has no direct way into Torch."""
        tensors = (
            torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
            if values.dtype.name == "bfloat16"
            else torch.from_numpy(values)
            for values in feeds.values()
        )
        return [tensor.to(self._device, copy=True) for tensor in tensors]

    def run(
        self, model: nn.Module, feeds: Feeds, watchers: Mapping[Layer, CallWatcher], grad: bool = False
    ) -> list[Tensor]:
        hooks = [(self.module_of(layer, model), watcher) for layer, watcher in watchers.items()]
        with watching(after=hooks), torch.set_grad_enabled(grad):
            try:
                tensors = [x.requires_grad_(grad and x.is_floating_point()).clone() for x in self._tensors(feeds)]
                return list(_Flat(model, list(feeds))(*tensors))
            except (TypeError, RuntimeError, ValueError) as error:
                raise WcompressError(
                    f"The module cannot run on the given input: {last_line(error)}. Give inputs alone, with no labels."
                ) from error
        return []

    def shapes(self, feeds: Feeds) -> dict[Layer, tuple[Shape, Shape]]:
        found: dict[Layer, tuple[Shape, Shape]] = {}

        def note(layer: Layer, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            found.setdefault(layer, (tuple(_batched(layer, inputs[0]).shape), tuple(_batched(layer, output).shape)))

        self.run(self.copy({}), feeds, {layer: partial(note, layer) for layer in self.layers})
        return found

    def outputs(self, chosen: Chosen, inputs: Sequence[Feeds]) -> Iterator[list[NDArray[Any]]]:
        model = self.copy(chosen)
        return ([_array(output) for output in self.run(model, feeds, {})] for feeds in inputs)

    def importance(self, inputs: Sequence[Feeds]) -> dict[Layer, Matrix]:
        model, noise = self.copy({}), torch.Generator().manual_seed(0)
        totals = {layer: np.zeros(layer.shape[0], np.float32) for layer in self.layers}
        marks: list[tuple[Layer, Tensor]] = []

        def mark(layer: Layer, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            # A zero that is added has the output's gradient, even if a later step changes the output in place.
            marks.append((layer, torch.zeros_like(output, requires_grad=True)))
            output += marks[-1][1]

        for feeds in inputs:
            marks.clear()
            outputs = self.run(model, feeds, {layer: partial(mark, layer) for layer in self.layers}, grad=True)
            if outputs := [output for output in outputs if output.requires_grad]:
                seeds = [torch.randn(output.shape, generator=noise).to(output) for output in outputs]
                gradients = torch.autograd.grad(outputs, [zero for _, zero in marks], seeds, materialize_grads=True)
                for (layer, _), gradient in zip(marks, gradients, strict=True):
                    totals[layer] += np.square(layer.window.rows(_array(_batched(layer, gradient)))).sum(0)
        return totals

    def streams(self, layers: Sequence[Layer], inputs: Sequence[Feeds]) -> "_ModuleStreams":
        return _ModuleStreams(self, inputs)

    def graph(self, chosen: Chosen, feeds: Feeds) -> tuple[ov.Model, Feeds]:
        """Through the frontend itself, since `convert_model` sends telemetry."""
        from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

        model = _Flat(copy.deepcopy(self.copy(chosen)).to("cpu", torch.float32), list(feeds)).eval()
        values = [x.astype(np.float32) if "float" in x.dtype.name else x for x in feeds.values()]
        frontend = ov.frontend.FrontEndManager().load_by_framework("pytorch")
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                decoder = TorchScriptPythonDecoder(model, example_input=[*map(torch.tensor, values)])
            loaded = frontend.load(decoder)  # which does not keep the decoder alive
            for place, array in zip(loaded.get_inputs(), values, strict=True):
                loaded.set_partial_shape(place, ov.PartialShape(list(array.shape)))
                loaded.set_element_type(place, ov.Type(array.dtype))
            converted = frontend.convert(loaded)
        except Exception as error:  # tracing runs the user's code
            raise UnconvertibleError(f"OpenVINO cannot convert the module to time it: {last_line(error)}.") from error
        return converted, dict(zip(inputs_of(converted), values, strict=True))


class _ModuleStreams:
    """Both models run again for each layer, as far as that layer. What follows it is not known."""

    def __init__(self, network: ModuleNetwork, inputs: Sequence[Feeds]) -> None:
        self._network, self._inputs = network, inputs
        self._original, self._decomposed = network.copy({}), network.copy({})

    def observe(self, layer: Layer) -> tuple[int, Iterator[Seen]]:
        return len(self._inputs), (seen for feeds in self._inputs for seen in self._seen(layer, feeds))

    def replace(self, layer: Layer, factors: Factors) -> None:
        self._network.put(self._decomposed, {layer: factors})

    def _seen(self, layer: Layer, feeds: Feeds) -> Iterator[Seen]:
        calls = []

        def stop(module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            bias = 0 if module.bias is None else module.bias.view(-1, *[1] * len(layer.window.kernel))
            calls.append([_array(_batched(layer, tensor)) for tensor in (inputs[0], output - bias)])
            raise SeenEnoughError

        for model in (self._original, self._decomposed):
            self._network.run(model, feeds, {layer: stop})
        if len(calls) == 2 and calls[0][0].shape == calls[1][0].shape:  # a model may branch on its values
            yield Seen(calls[1][0], calls[0][1])


class _Flat(nn.Module):
    """Takes its inputs in order, and gives the float tensors of its output."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self._names = model, names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        by_name = not self._names[0].isdecimal()
        output = self.model(**dict(zip(self._names, tensors, strict=True))) if by_name else self.model(*tensors)
        return tuple(_floats_in(output))


def _floats_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor) and value.is_floating_point():
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _floats_in(item)


def _array(tensor: Tensor) -> Matrix:
    return NUMPY.adopt(tensor.float())


def _batched(layer: Layer, tensor: Tensor) -> Tensor:
    """Torch's layers also take one example with no batch axis."""
    return tensor[None] if tensor.dim() == 1 + len(layer.window.kernel) else tensor


def _obstacle(module: Any) -> str | None:
    if getattr(module, "groups", 1) != 1:
        return GROUPED
    if type(module) not in _KINDS:
        return f"a {type(module).__name__} may use its weight in a way of its own"
    return "it has hooks, which factors would lose" if module._forward_hooks or module._forward_pre_hooks else None


def _window(module: Any) -> Window:
    if isinstance(module, nn.Linear):
        return Window()
    sizes = (0,) * len(module.kernel_size) if isinstance(module.padding, str) else module.padding
    pads, auto_pad = tuple(zip(sizes, sizes, strict=True)), "same_upper" if module.padding == "same" else "explicit"
    return Window(module.kernel_size, module.stride, module.dilation, pads, auto_pad, _FILLS[module.padding_mode])
