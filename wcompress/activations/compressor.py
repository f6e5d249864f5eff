"""Puts the hooks around a model's calls, or around a block."""

import copyreg
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import Module

from ..primitives.errors import WcompressError, warn
from .config import Source, read_config
from .hooks import Hooks
from .layers import Layers
from .probes import Support, probe_torch
from .report import ActivationReport


class Compressor:
    def __init__(
        self, config: Source, check: Callable[[torch.Tensor], bool] | None = None, debug: bool = False
    ) -> None:
        self._config, self._check, self._debug = read_config(config), check, debug
        self._threads: set[int] = set()  # those that are inside `running`
        self._numbers_checked = False
        self.report = ActivationReport()

    @functools.cached_property
    def _support(self) -> Support:
        """Found at the first pass, since a process that has run a backward pass may no longer be able to fork."""
        support = probe_torch()
        if support.warning:
            warn(support.warning)
        return support

    @contextmanager
    def running(self, model: Module | None, direct: bool = False) -> Iterator[None]:
        if not self._support.compresses:
            yield
            return
        layers = Layers(model, self._config, self.report)
        self._threads.add(threading.get_ident())
        try:
            with Hooks(layers, self._check, self._support.overwrites).installed():
                if direct and model is not None:  # `forward` runs no module hooks
                    layers.enter(model)
                yield
        finally:
            self._threads.discard(threading.get_ident())
        if model is None:
            layers.check_types()
        if not self._numbers_checked:  # once, because a later pass may skip layers
            self._config.check_numbers(layers.most_numbered)
            self._numbers_checked = True

    @contextmanager
    def block(self, model: Module | None) -> Iterator[ActivationReport]:
        with self.running(model):
            yield self.report

    def call(self, model: Module, run: Callable[[], Any], direct: bool, compiling: bool) -> Any:
        if not torch.is_grad_enabled() or threading.get_ident() in self._threads:
            return run()
        if compiling:
            warn(
                "The model runs uncompiled: a compiled graph does not say what it saves tensors for, so they could "
                "not be compressed safely. Leave out torch.compile or compress_activations."
            )
        with self.running(model, direct):
            result = run()
        if self._debug:
            print(self.report)
        return result

    def attach(self, model: Module) -> Any:
        if not isinstance(model, Module):
            raise WcompressError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
        if isinstance(model, torch.jit.ScriptModule) or type(model).__name__ == "OptimizedModule":
            raise WcompressError(
                "A model from torch.compile or TorchScript does not say what it saves tensors for, so they cannot be "
                "compressed safely. Pass the original model."
            )
        self._config.check_types({type(module).__name__ for module in model.modules()})
        model.__class__ = _subclass(model, self)
        return model


def _subclass(model: Module, compressor: Compressor) -> type[Any]:
    """A class of the same name, so that the model keeps its attributes, its state's keys and its `isinstance`."""
    previous = type(model)
    base: Any = vars(previous).get("_uncompressed", previous)  # a second call replaces the first
    call_eagerly = torch.compiler.disable(compressor.call)  # type: ignore[no-untyped-call]
    blocks: list[Any] = []

    def around(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(base, name))
        def method(self: Module, /, *args: Any, **kwargs: Any) -> Any:
            run = functools.partial(getattr(base, name), self, *args, **kwargs)
            if torch.compiler.is_compiling():
                return call_eagerly(self, run, name == "forward", True) if torch.is_grad_enabled() else run()
            return compressor.call(self, run, name == "forward", False)

        return method

    def enter(self: Module) -> Any:
        blocks.append(compressor.block(self))
        return blocks[-1].__enter__()

    def leave(self: Module, *error: Any) -> None:
        self.__class__ = previous
        blocks.pop().__exit__(*error)

    def reduce(self: Any, protocol: int) -> Any:
        """Copies and pickles are of the original class."""
        return copyreg._reconstructor, (base, object, None), self.__getstate__()  # type: ignore[attr-defined]

    members = {"__call__": around("__call__"), "forward": around("forward"), "__enter__": enter, "__exit__": leave}
    names = {"__module__": base.__module__, "__qualname__": base.__qualname__, "__doc__": base.__doc__}
    state = {"__reduce_ex__": reduce, "_uncompressed": base, "_activation_report": compressor.report}
    return type(base.__name__, (base,), members | names | state)
