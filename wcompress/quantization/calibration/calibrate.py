"""A job's calibration data, read once, and the observers that run the model on it."""

import importlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, cast

from ...algorithms.stats import Stats
from ...core.solution import SharedInput
from ...core.target import Target
from ...core.weight import WeightInfo
from ...data.dataset import Data, with_held_out
from ...primitives.errors import DeviceError, WcompressError, warn
from ...resources.cache import ResultCache
from ...resources.executor import ExecutorError
from ...resources.job import Resources
from ..facts import Traits
from ..sizes import DataSize
from ..strategy import Strategy
from .held_out import HeldOut
from .observer import Inputs, ModelAdapter, Observer

T = TypeVar("T")

WEIGHTS_ALONE = "the weights alone"


def adapter_for(target: Target) -> ModelAdapter:
    """It is imported only now, so that a graph needs no Torch and a module no OpenVINO."""
    return cast(ModelAdapter, importlib.import_module(f".{target.kind}", __package__))


class Calibration:
    def __init__(
        self,
        target: Target,
        strategy: Strategy,
        traits: Traits,
        data: Data | None,
        tokenizer: object,
        resources: Resources,
    ) -> None:
        self._target, self._strategy, self._tokenizer = target, strategy, tokenizer
        backend = resources.engine.backend
        self._device = backend.device if backend.name == "openvino" else "CPU"
        self._data, held_out = data, None
        if data is not None and strategy.holds_out:
            self._data, held_out = with_held_out(data)
        if self._data is not None and self._data.kind == "images" and strategy.static and traits.is_decoder:
            self._data = replace(self._data, items=list(self._data.items))  # the tower and the decoder both read it
        self.cache = ResultCache(resources.disk.model_digest if resources.disk else None)
        self.held_out = HeldOut(strategy, traits, held_out, self._read, self._read_chats)
        self.source: str | None = None  # what has been calibrated on
        self.has_failed = False

    @cached_property
    def inputs(self) -> Inputs | None:
        inputs = self._read(self._data, self._strategy.calibration)
        known_stats: dict[SharedInput, Sequence[Stats]] | None = {} if self._strategy.keeps_stats else None
        return inputs and replace(inputs, device=self._device, known_stats=known_stats)

    @property
    def pictures(self) -> Data | None:
        """Those of the caller's that are not held out."""
        return self._data if self._data is not None and self._data.kind == "images" else None

    def observers(self, weights: Collection[WeightInfo], inputs: Inputs | None) -> Sequence[Observer]:
        return adapter_for(self._target).observers(self._target, weights, inputs)

    def observing(self, weights: Collection[WeightInfo], work: Callable[[Sequence[Observer]], T]) -> T:
        """If the model cannot be run on data that the caller did not give, the work is done without running it."""
        if not self.has_failed:
            try:
                result = work(self.observers(weights, self.inputs))
            except WcompressError as error:
                if self._data is not None or isinstance(error, ExecutorError | DeviceError):
                    raise
                message = f"Calibration failed, so it goes by {WEIGHTS_ALONE}. {error}"
                warn(message)
                self.has_failed = True
            else:
                self.source = self.inputs.source if self.inputs else WEIGHTS_ALONE
                return result
        self.source = WEIGHTS_ALONE
        return work(self.observers(weights, None))

    def _read(self, data: Data | None, size: DataSize) -> Inputs | None:
        inputs = adapter_for(self._target).inputs_for(self._target, data, size, self._tokenizer, self.cache)
        in_kl = self._strategy.measures_kl
        rough = self._strategy.rough and not (in_kl and size.held_out)  # a limit is checked precisely
        return inputs and replace(inputs, in_kl=in_kl, rough=rough)

    def _read_chats(self, chats: Data, size: DataSize) -> Inputs | None:
        inputs = adapter_for(self._target).chat_inputs(self._target, chats, size, self._tokenizer)
        return inputs and replace(inputs, rough=self._strategy.rough and not self._strategy.measures_kl)
