"""The hooks around a forward pass.

A pack hook is not told why a tensor is saved. So the tensor waits until its operation has returned, and the new
autograd nodes then say what each tensor is to them.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from ..primitives.errors import warn
from ..system.heap import make_room
from .layers import Layers, batch_norm_of, is_plain
from .overwrite import overwrites_its_tensor
from .rules import Need, is_parameter, is_shared_factor, kind_of, tolerant_slots
from .store import Saved, Store

_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)


class Hooks(TorchFunctionMode):
    def __init__(self, layers: Layers, check: Callable[[Tensor], bool] | None, overwrites: bool) -> None:
        super().__init__()
        self._overwrites = overwrites
        self._layers, self._check, self._store = layers, check, Store(check)
        self._waiting: list[weakref.ref[Saved]] = []
        self._asked: list[Saved] | None = None
        self._met_compiler = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
            torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack),
            self,
        ):
            yield
        self._store_waiting()
        if self._met_compiler:
            warn(
                "Activations inside torch.compile were not compressed: a compiled graph does not say what it saves "
                "them for. Compile less of the model, or none."
            )

    def _enter(self, module: Module, inputs: Any) -> None:
        if not torch.compiler.is_compiling() and self._layers.following():
            self._store_waiting()
            if self._layers.begins_pass(module):
                self._store = Store(self._check)  # between passes, memory may be refilled without a new version
            self._layers.enter(module)

    def _leave(self, module: Module, inputs: Any, output: Any) -> None:
        if not torch.compiler.is_compiling() and self._layers.following():
            self._layers.leave(module, output)

    def _pack(self, tensor: Tensor) -> Saved:
        with torch._C.DisableTorchFunction():
            # With its node, a saved output would never be freed.
            saved = Saved(tensor.detach(), tensor._version, *self._layers.saving())
            ordinary = self._layers.following() and is_plain(tensor)
            if ordinary and not (is_parameter(tensor) or self._layers.is_state(tensor)):
                saved.batch_norm = batch_norm_of(tensor)
                self._waiting.append(weakref.ref(saved))
        return saved

    def _unpack(self, saved: Saved) -> Tensor:
        if self._asked is not None and isinstance(saved.held, Tensor):
            self._asked.append(saved)
            return saved.held
        return saved.unpack()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            self._met_compiler = True
            return func(*args, **kwargs or {})
        self._store_waiting()  # from a custom function, whose needs are unknown
        if func in _BACKWARD:  # checkpointing runs layers again, and what they save is used at once
            self._layers.paused = True
            try:
                return func(*args, **kwargs or {})
            finally:
                self._layers.paused = False
        if func is torch.nn.functional.cross_entropy:  # a language model's peak
            make_room(args[0].numel() * args[0].itemsize, args[0].is_cpu)
        first = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
        result = func(*args, **kwargs or {})
        if self._waiting:
            for node in _new_nodes(result, first):
                self._read_needs(node, getattr(func, "__name__", ""))
            self._store_waiting()
        return result

    def _read_needs(self, node: Any, operation: str) -> None:
        for slot, need in tolerant_slots(node):
            for saved in self._in_slot(node, slot):
                if isinstance(saved.held, Tensor) and not is_shared_factor(node, slot, saved.held):
                    saved.need, saved.spare_tensor = need, self._overwrites and overwrites_its_tensor(node)
        if self._overwrites and operation == "cross_entropy" and kind_of(node) == "LogSoftmax":
            for saved in self._in_slot(node, "_saved_result"):
                saved.spare_gradient = True
        if operation in ("relu", "relu_") and type(node).__name__ == "CopySlices":  # hides a ReLU on a view
            for saved in self._alive():
                saved.need = Need.ZEROS

    def _in_slot(self, node: Any, slot: str) -> list[Saved]:
        """Reading a slot calls the unpack hook, which shows what it holds."""
        asked: list[Saved] = []
        self._asked = asked
        try:
            getattr(node, slot, None)
        finally:
            self._asked = None
        return asked

    def _alive(self) -> list[Saved]:
        return [saved for reference in self._waiting if (saved := reference()) is not None]

    def _store_waiting(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting = self._alive(), []
        # Exact ones go first, since they decide whether the rest of their memory is worth encoding.
        for saved in sorted(waiting, key=lambda saved: saved.need is not None):
            assert isinstance(saved.held, Tensor)
            self._store.add(saved, saved.held)


def _new_nodes(result: Any, first: int) -> Iterator[Any]:
    outputs = result if isinstance(result, tuple | list) else [result]
    pending: list[Any] = [output.grad_fn for output in outputs if isinstance(output, Tensor)]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and node._sequence_nr() >= first:
            seen.add(node)
            pending += [before for before, _ in node.next_functions]
            yield node
