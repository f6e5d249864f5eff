"""Gives each of an adapter's tensors its place in the checkpoint. One that has none is an error."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np

from ....primitives.errors import WcompressError, nearest
from ...request import public_name
from ..names import renamed
from ..safetensors import read_header, tensors_in, unwrapped
from ..tensors import FLOATS, Checkpoint, NotUnderstood, StoredTensor, Tensor
from ..tiles import row_tiles
from .files import CONFIG, WEIGHTS, check_unconverted, weights_file, with_own_tokenizer
from .settings import HEADS_OF_TASKS, Settings, refusal, settings_of
from .update import Update, shifted, updated

_HEAD, _WHISPERS_HEAD = "lm_head.weight", "proj_out.weight"
_EMBEDDINGS = tuple(f"model.{body}embed_tokens.weight" for body in ("", "language_model.", "decoder."))
_TIED_BY_DEFAULT = ("gemma2", "gemma3", "gemma3_text", "gemma4", "gemma4_text", "lfm2", "smollm3", "whisper")
_LOW_RANK = re.compile(
    r"(.+)\.lora_(A\.weight|B\.weight|B\.bias|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?"
)
_WHOLE = re.compile(r"(.+?)(?:\.(base_layer|modules_to_save|original_module))?\.(weight|bias)")


def merged(base: Checkpoint, adapter: Path, scratch: Path) -> Checkpoint:
    """The result computes what PEFT does with the adapter loaded. Where that unties the head, so does this."""
    settings, file = settings_of(adapter), weights_file(adapter)
    head = HEADS_OF_TASKS[settings.task_type]
    if head and not any(str(name).endswith(head) for name in base.config.get("architectures") or ()):
        raise refusal(adapter, f"its task_type is {settings.task_type}, and the base model has no such head")
    merger = _Merger(base, adapter, settings)
    whole, low_rank = merger.sorted(renamed(_read(adapter, file), base.config.get("model_type")))
    merger.replace(whole)
    for module, parts in low_rank.items():
        merger.update(module, parts)
    merger.check_covered(low_rank.keys())
    config, tensors = merger.result()
    folder = with_own_tokenizer(base.folder, file.parent, scratch)
    note = f"The adapter {public_name(file.parent)} was merged into {_counted(low_rank, 'weight')}"
    notes = [f"{note}, and replaced {_counted(whole, 'tensor')}." if whole else f"{note}."]
    if merger.was_tied and merger.head in tensors:
        notes.append("The adapter makes the head differ from the embedding, so the model now holds both.")
    return Checkpoint(config, tensors, folder, (*base.notes, *notes))


def _counted(things: Sized, noun: str) -> str:
    return f"{len(things)} {noun}{'s' * (len(things) != 1)}"


def _read(adapter: Path, file: Path) -> dict[str, StoredTensor]:
    check_unconverted(file, read_header(file).metadata)
    try:
        tensors = tensors_in(file)
    except NotUnderstood as error:
        raise refusal(adapter, str(error)) from None
    if not tensors:
        raise WcompressError(f"{file} holds no tensors. Save the adapter again, after gathering it from all devices.")
    for name, tensor in tensors.items():
        if tensor.dtype not in FLOATS:
            raise refusal(adapter, f"{name} is of the type {tensor.dtype}")
    return {unwrapped(unwrapped(name).removeprefix("base_model.model.")): tensor for name, tensor in tensors.items()}


class _Merger:
    def __init__(self, base: Checkpoint, adapter: Path, settings: Settings) -> None:
        self._config, self._tensors = base.config, dict(base.tensors)
        self._adapter, self._settings = adapter, settings
        self._embedding = next(filter(self._tensors.__contains__, _EMBEDDINGS), _EMBEDDINGS[0])
        self.head = _WHISPERS_HEAD if base.config.get("model_type") == "whisper" else _HEAD
        ties = base.config.get("tie_word_embeddings", base.config.get("model_type") in _TIED_BY_DEFAULT)
        if ties and self.head in self._tensors:  # either name may be the one that was saved
            self._tensors.setdefault(self._embedding, self._tensors[self.head])
        self.was_tied = bool(ties) and self._embedding in self._tensors
        if self.was_tied and self.head in self._tensors:
            self.was_tied = _are_equal(self._tensors[self.head], self._tensors[self._embedding])
        if self.was_tied:
            self._tensors[self.head] = self._tensors[self._embedding]

    def sorted(
        self, tensors: Mapping[str, StoredTensor]
    ) -> tuple[dict[str, StoredTensor], dict[str, dict[str, StoredTensor]]]:
        """Those that replace a tensor, and the parts of each module's update."""
        whole: dict[str, StoredTensor] = {}
        low_rank: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            if match := _LOW_RANK.fullmatch(name):
                low_rank[match[1]][match[2]] = tensor
            elif ".lora_" in name or not (match := _WHOLE.fullmatch(name)):
                raise refusal(self._adapter, f"it holds {name}, which is no part of a LoRA layer")
            elif match[2] != "original_module":  # PEFT runs that only while the adapter is off
                whole[f"{match[1]}.{match[3]}"] = tensor
        return whole, low_rank

    def replace(self, whole: Mapping[str, StoredTensor]) -> None:
        for name, tensor in whole.items():
            old = self._base(name).shape
            is_resized = name in (self._embedding, self.head) and tensor.shape[1:] == old[1:]
            if tensor.shape != old and not is_resized:
                raise self._mismatch(f"its {name} has the shape {list(tensor.shape)}, and the model's {list(old)}")
        for name in self._tensors.keys() - whole.keys():
            is_shared = name == self.head and self.was_tied and self._settings.ensure_weight_tying
            if self._settings.has_own_copy(name.rpartition(".")[0]) and not is_shared:
                raise WcompressError(f"The adapter {self._adapter} lacks {name} of its modules_to_save. Save it again.")
        for name, twin in ((self._embedding, self.head), (self.head, self._embedding)):
            is_apart = self._settings.may_have_own_copy(name.removesuffix(".weight"))
            if self.was_tied and name in whole and (self._settings.ensure_weight_tying or not is_apart):
                self._tensors[twin] = whole[name]
        self._tensors |= whole

    def update(self, module: str, parts: dict[str, StoredTensor]) -> None:
        name, rank, scaling = f"{module}.weight", self._settings.rank(module), self._settings.scaling(module)
        base, is_embedding = self._base(name), "embedding_A" in parts
        outputs, inputs = (base.shape[-1], base.shape[0]) if is_embedding else (base.shape[0], base.shape[-1])
        down, up = ("embedding_A", "embedding_B") if is_embedding else ("A.weight", "B.weight")
        shapes: dict[str, tuple[int, ...]] = {down: (rank, inputs), up: (outputs, rank)}
        if self._settings.use_dora:
            if is_embedding:
                raise refusal(self._adapter, f"it applies DoRA to the embedding {module}")
            shapes["magnitude_vector"] = (outputs,)
        if "B.bias" in parts:
            if self._settings.use_dora or f"{module}.bias" not in self._tensors:
                raise refusal(self._adapter, f"it adds a bias to {module}, which has no place for one")
            shapes["B.bias"] = (outputs,)
        for part in sorted(shapes.keys() | parts.keys()):
            has = list(parts[part].shape) if part in parts else "absent"
            needed = list(shapes[part]) if part in shapes else "none"
            if has != needed or len(base.shape) != 2:
                raise self._mismatch(f"{module}.lora_{part} is {has}, where the model and its rank call for {needed}")
        update = Update(parts[down], parts[up], scaling, is_embedding, parts.get("magnitude_vector"))
        self._tensors[name] = updated(base, update)
        if "B.bias" in parts:
            self._tensors[f"{module}.bias"] = shifted(self._tensors[f"{module}.bias"], parts["B.bias"], scaling)

    def check_covered(self, updated: Collection[str]) -> None:
        """PEFT gives a layer that its settings name and its file lacks an update of zero, and only warns."""
        modules = [name.removesuffix(".weight") for name, tensor in self._tensors.items() if len(tensor.shape) == 2]
        modules = [module for module in modules if not module.startswith("mtp.")]  # transformers has no such layers
        kinds = {module.rpartition(".")[2] for module in updated}
        named = [module for module in modules if self._settings.targets(module, kinds)]
        if absent := [module for module in named if module not in updated]:
            raise self._mismatch(
                f"its {CONFIG} names {len(named)} of the model's weights, and {WEIGHTS} has nothing for "
                f"{len(absent)} of them, such as {absent[0]}"
            )

    def result(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        config, tensors = dict(self._config), dict(self._tensors)
        if self._embedding in tensors and self.head in tensors:
            words, predicted = tensors[self._embedding].shape[0], tensors[self.head].shape[0]
            if words != predicted:
                raise self._mismatch(f"with it, the embedding has {words} tokens and the head {predicted}")
            is_tied = self.was_tied and _are_equal(tensors[self.head], tensors[self._embedding])
            own = {"vocab_size": words, "tie_word_embeddings": is_tied}
            has_parts = isinstance(config.get("text_config"), dict)
            config |= {"text_config": config["text_config"] | own, "tie_word_embeddings": is_tied} if has_parts else own
            if is_tied:
                del tensors[self.head]
        return config, tensors

    def _base(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise self._mismatch(f"the model has no {name}. Nearest: {nearest(name, self._tensors)}")
        return self._tensors[name]

    def _mismatch(self, cause: str) -> WcompressError:
        return WcompressError(
            f"The adapter {self._adapter} does not fit the model: {cause}. Check that it was trained on this model."
        )


def _are_equal(one: Tensor, other: Tensor) -> bool:
    if one is other:
        return True
    if not isinstance(one, StoredTensor) or not isinstance(other, StoredTensor) or one.shape != other.shape:
        return False
    these, those = one.values(), other.values()
    return all(np.array_equal(these[rows], those[rows]) for rows in row_tiles(one.shape))
