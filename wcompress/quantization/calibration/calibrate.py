"""A model's calibration data, read once, and the observers that run the model on it."""

import importlib
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, cast

from ...core.report import Check
from ...core.solution import SharedInput
from ...core.target import Target
from ...core.weight import WeightInfo
from ...data.dataset import Data, with_held_out, with_some_spared
from ...data.held_chats import builtin_chats, holding_chats
from ...data.request import DataRequest
from ...data.rows import builtin_sentences, by_rows
from ...data.tokens import BUILT_IN, builtin_passages
from ...primitives.errors import WcompressError, WcompressWarning
from ...resources.cache import ResultCache
from ...resources.executor import ExecutorError
from ...resources.job import Resources
from ...resources.memory import most_judged_tokens
from ...resources.spill import Spill
from ..request.method import Effort
from .observer import Inputs, Judged, Observer, Observing
from .text import CalibrationSize

T = TypeVar("T")

WEIGHTS_ALONE = "the weights alone"

_MOST_GPTQ_VALUES, _GPTQ_ITEMS = 400_000_000, 64
# Of a decoder. On larger ones the default has always won by far, and the proof would take as long as the rest.
_MOST_PROVEN_VALUES = 50_000_000
_MOST_KEPT_INPUTS = 200_000  # of all the weights; the statistics of each take a kilobyte
_QUICK_LENGTH, _QUICK_ITEMS, _PROVING_WINDOWS = 64, 4, 16
_QUICK_ROWS = 8  # of a translator
_CLASSIFIED_ROWS, _CLASSIFIED_ITEMS = 64, 32  # a class is one decision, where other outputs are many numbers
_QUICK_WINDOWS = {False: 2, True: 8}  # by whether GPTQ runs, beside which more is cheap


class Calibration:
    def __init__(
        self, target: Target, effort: Effort, data: DataRequest, holds_out: bool, allocates: bool, resources: Resources
    ) -> None:
        """With `holds_out`, some of the dataset must be kept for `divergence`. Otherwise it is, if it can be spared."""
        self._target, self.effort, self._request = target, effort, data
        self.cache, backend = (
            ResultCache(resources.disk.model_digest if resources.disk else None),
            resources.engine.backend,
        )
        self._device = backend.device if backend.name == "openvino" else "CPU"
        self._values = sum(weight.count for weight in target.weights)
        self._observing = cast(Observing, importlib.import_module(f".{target.kind}", __package__))
        self._data = data.open()
        if self._data is not None and self._data.kind == "text" and self._reads_rows:
            self._data = by_rows(self._data)
        self._held_out_data = self._data
        self._holds_out = holds_out
        if self._data is not None and holds_out:
            self._data, self._held_out_data = with_held_out(self._data)
        elif self._data is not None and not effort.method.is_plain:
            self._data, self._held_out_data = with_some_spared(self._data)
        self.size = CalibrationSize(
            effort.method.gptq, effort.name == "best", data.samples, data.tokens, allocates=allocates
        )
        if effort.adapts and self._data is not None and self._values <= _MOST_GPTQ_VALUES and not self._is_decoder:
            self.add_gptq(True)
        self.may_run = holds_out or data.dataset is not None or not effort.method.is_plain
        self.source: str | None = None  # what has been calibrated on
        self.has_failed, self.may_go_backward = False, True
        self._resources, self._notes = resources, list[str]()

    def add_gptq(self, adds: bool) -> None:
        """To an effort that adapts. It is cheap on a small model, and such models need it most."""
        self.effort = replace(self.effort, method=replace(self.effort.method, gptq=adds))
        self.size = replace(self.size, thorough=adds, items=_GPTQ_ITEMS if adds else CalibrationSize.items)

    @cached_property
    def _is_decoder(self) -> bool:
        return self._observing.is_decoder(self._target)

    @property
    def spreads_bits(self) -> bool:
        """Whether it is worth measuring which weights need smaller groups, though no budget asks for that."""
        return self.effort.adapts and self.effort.method.gptq and self._target.kind == "graph"

    @property
    def proves_gain(self) -> bool:
        """Whether the result must beat min/max on the model's output, whatever steps it took."""
        return self.effort.adapts and (self._values <= _MOST_PROVEN_VALUES or not self._is_decoder)

    def _read(self, data: Data | None, size: CalibrationSize) -> Inputs | None:
        return self._observing.inputs_for(self._target, data, size, self._request.tokenizer, self.cache)

    @cached_property
    def inputs(self) -> Inputs | None:
        inputs = self._read(self._data, self.size)
        if self.effort.method.balance and not self._is_decoder:  # milder factors have been seen to help only decoders
            self.effort = replace(self.effort, method=replace(self.effort.method, balances_fully=True))
        keeps = self.size.allocates and sum(w.reduction for w in self._target.weights) <= _MOST_KEPT_INPUTS
        return inputs and replace(inputs, device=self._device, in_kl=self._holds_out, known_stats={} if keeps else None)

    @property
    def notes(self) -> list[str]:
        inputs = vars(self).get("inputs")  # which are not read just for this
        return list(dict.fromkeys([*self._notes, *(inputs.notes if inputs else ())]))

    def leave_out_gradients(self, why: str) -> None:
        self.effort = replace(self.effort, method=replace(self.effort.method, gradients=False))
        self.may_go_backward = False
        self._notes.append(f"No gradients are used. {why}")

    @property
    def spill(self) -> Spill | None:
        return self._resources.spill

    @property
    def tokens(self) -> int:
        """About as many as will be held at once."""
        length = self.size.tokens or self.size.usual_length(self._data)
        return self.size.count(self._data, length) * length * (1 + self.size.thorough)

    def samples_text(self, size: CalibrationSize | None = None) -> bool:
        return self._observing.samples_text(self._target, self._data, size or self.size)

    @cached_property
    def held_out(self) -> Inputs | None:
        size = CalibrationSize(thorough=False, mixes=False, tokens=self._request.tokens, held_out=True)
        return self._read(self._held_out_data, size)

    @cached_property
    def quick_inputs(self) -> Inputs | None:
        """A little data that calibration has not seen. None if there is none that would tell anything."""
        if self._holds_out:
            return self.held_out and self.held_out.first_batches()
        if (data := self._spared) is None:
            if not self._observing.reads_text(self._target, self._request.tokenizer):
                return None
            data = builtin_sentences() if self._reads_rows else Data("text", BUILT_IN, builtin_passages("evaluation"))
        count, length = self._quick_size
        if self._observing.may_classify(self._target):
            count = _CLASSIFIED_ROWS if data.kind == "text" else _CLASSIFIED_ITEMS
        elif data.kind != "text" or self._reads_rows:
            count = _QUICK_ROWS if data.kind == "text" else _QUICK_ITEMS
        size = CalibrationSize(thorough=False, mixes=False, samples=count, held_out=True, short_length=length)
        with warnings.catch_warnings(action="ignore", category=WcompressWarning):  # that it is too little to fit to
            return self._read(data, size)

    @cached_property
    def verdict_inputs(self) -> Inputs | None:
        """Chats in its template for a chat model, unless the caller's own data is other text."""
        if self._holds_out and self._data is not None:
            return self.quick_inputs
        is_of_chats, chats = holding_chats(self._spared) if self._spared else (True, builtin_chats())
        with suppress(WcompressError):  # its template wants more than a question
            if is_of_chats and (found := self._chat_inputs(chats)):
                return found
        return self.quick_inputs

    @property
    def judges_chats(self) -> bool:
        return self.verdict_inputs is not None and self.verdict_inputs is not vars(self).get("quick_inputs")

    def _chat_inputs(self, chats: Data) -> Inputs | None:
        return self._observing.chat_inputs(self._target, chats, self._request.tokenizer, *self._quick_size)

    @cached_property
    def _spared(self) -> Data | None:
        """What is held out for the quick measurement. Text can be read more than once."""
        data = None if self._holds_out else self._held_out_data
        return replace(data, items=list(data.items)) if data is not None and data.kind == "text" else data

    @property
    def _quick_size(self) -> tuple[int, int]:
        """How many windows of text, and their length."""
        count = _QUICK_WINDOWS[self.size.thorough]
        length = _QUICK_LENGTH * (2 if self.size.thorough or self._data is not None else 1)
        most = most_judged_tokens(self._target.weights)
        return (count, length) if count * length <= most else (most // _QUICK_LENGTH, _QUICK_LENGTH)

    @cached_property
    def _reads_rows(self) -> bool:
        return self._observing.reads_rows(self._target)

    def outputs(
        self, model: Target, inputs: Inputs, after_step: Callable[[float], object], tries_cache: bool
    ) -> list[Judged]:
        """What is judged of the model, or of what it has become, for each batch."""
        return self._observing.judged_outputs(model, inputs, after_step, tries_cache)

    def observing(
        self, weights: Collection[WeightInfo], work: Callable[[Sequence[Observer]], T], runs: bool = True
    ) -> T:
        """If the model cannot be run on data that the caller did not give, the work is done without running it."""
        if runs and not self.has_failed:
            try:
                result = work(self._observing.observers(self._target, weights, self.inputs))
            except WcompressError as error:
                if self._data is not None or isinstance(error, ExecutorError):
                    raise
                message = f"Calibration failed, so it goes by {WEIGHTS_ALONE}. {error}"
                warnings.warn(message, WcompressWarning, stacklevel=2)
                self.has_failed = True
            else:
                self.source = self.inputs.source if self.inputs else WEIGHTS_ALONE
                return result
        self.source = WEIGHTS_ALONE if runs else self.source
        return work(self._observing.observers(self._target, weights, None))

    def provers(self, weights: Collection[WeightInfo], observers: Sequence[Observer]) -> Sequence[Observer]:
        """Those to prove a gain with. GPTQ always gains on what it has seen, so after it they run on other data."""
        if not self.effort.method.gptq or not any(observer.has_data for observer in observers):
            return observers
        unseen = self.quick_inputs
        if unseen is not None and self._observing.may_classify(self._target) and not self._reads_rows:
            unseen = unseen.first_batches(_QUICK_ITEMS)
        if unseen is None and self._data is None:  # it takes tokens, and has no tokenizer
            unseen = self._read(None, CalibrationSize(False, False, _PROVING_WINDOWS, _QUICK_LENGTH, held_out=True))
        return observers if unseen is None else self._observing.observers(self._target, weights, unseen)

    def groups(self, weights: Collection[WeightInfo]) -> list[SharedInput]:
        """Those of the weights that share an input, in order of execution."""
        return [
            group for observer in self._observing.observers(self._target, weights, None) for group in observer.groups
        ]

    def check_measures_kl(self) -> None:
        if self.held_out is None:
            raise WcompressError("Measuring KL divergence needs a dataset, since this model takes no tokens.")
        if not self._observing.gives_logits(self._target, self.held_out):
            raise WcompressError("KL divergence needs a model whose first output is named logits. Ask for a size.")

    def divergence(self, result: Target) -> Check:
        """Of the result from the float model, on data that calibration has not seen."""
        assert self.held_out is not None
        kl, tokens = self._observing.divergence(self._target, result, self.held_out)
        return Check(kl, self.held_out.source, tokens)
