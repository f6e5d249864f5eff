"""Watches the loaders of transformers and diffusers during an export.

Left alone, they fill a missing tensor at random and drop one that they do not know, with only a line in a log.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...ir.files import folder_files, read_model
from ...primitives.errors import WcompressError
from .accounting import (
    QUANTIZATION,
    USE_THE_FLOAT_MODEL,
    Differences,
    account_for,
    listed,
    refuse,
    unchecked,
    wrong_shape,
)
from .patches import DIFFUSERS_LOADER, TRANSFORMERS_LOADER, Function, Mismatch, Name, Patches
from .published import as_published
from .stored import Stored, first_rows, odd_experts, stored_tensors

# optimum has code for these. transformers would load others too, but with layers that do not trace or with no scales.
_READ_BY_OPTIMUM = ("mxfp4", "gptq", "awq", "bitnet")
_MOST_MEAN_SIZE = 4  # of a trained matrix's values, by a wide margin
_REPORTING = {"output_loading_info": True, "ignore_mismatched_sizes": True}  # so that wrong shapes can be named


class Loads:
    """The models that one export loads."""

    def __init__(self, source: str) -> None:
        self.notes: list[str] = []
        self._source = source
        self._marked: dict[str, int] = {}  # the size of each missing tensor that was filled with NaN
        self._patches = Patches()
        self._unwatched: dict[Name, Mismatch] = {}

    @contextmanager
    def checked(self) -> Iterator[None]:
        with self._patches:
            for loader in [TRANSFORMERS_LOADER, *[DIFFUSERS_LOADER] * bool(sys.modules.get("diffusers"))]:
                try:
                    self._patches.replace(loader, partial(self._load, loader))
                except Mismatch as mismatch:
                    self._unwatched[loader] = mismatch
            yield

    def check_export(self, output: Path) -> None:
        self._check_watched(is_pipeline=(output / "model_index.json").exists())
        # A missing tensor is harmless if the graph, which holds only what the outputs need, is without it.
        for file in folder_files(output).parts.values() if self._marked else ():
            for node in read_model(file).get_ordered_ops():
                if node.get_type_name() != "Constant" or not node.get_element_type().is_real():
                    continue
                names = [name for name, size in self._marked.items() if size == np.prod(list(node.shape))]
                if names and np.isnan(node.data).all():  # a NaN of bfloat16 is one as float16 too
                    refuse(Differences(missing=names), "the checkpoint")

    def _check_watched(self, is_pipeline: bool) -> None:
        main = DIFFUSERS_LOADER if is_pipeline else TRANSFORMERS_LOADER
        try:
            self._patches.check_ran(main)
        except Mismatch as mismatch:
            self._unwatched.setdefault(main, mismatch)
        for loader, cause in self._unwatched.items():
            if is_pipeline or loader is main:
                raise unchecked(cause)

    def _load(
        self, loader: Name, load: Function, cls: Any, /, pretrained_model_name_or_path: Any, *more: Any, **options: Any
    ) -> Any:
        source, subfolder = str(pretrained_model_name_or_path), options.get("subfolder") or ""
        what = "the checkpoint" if source == self._source else f"its part {Path(source, subfolder).name}"
        method = _quantization_method(source, subfolder, options)
        stored = partial(stored_tensors, source, subfolder, options.get("variant"))
        _check_files(stored(), method, what)
        if loader is TRANSFORMERS_LOADER:
            options = as_published(stored(), options)
        try:
            reported = _with_report(partial(load, cls, pretrained_model_name_or_path, *more, **options))
        except Exception as error:
            self._explain(error, stored(), method, what)
            raise
        if reported is None:
            raise unchecked(Mismatch(loader, "does not report the tensors that differ"))
        model, info = reported
        self._account(model, info, stored(), what, loader is TRANSFORMERS_LOADER, method)
        return reported if options.get("output_loading_info") else model

    def _explain(self, error: Exception, tensors: Mapping[str, Stored], method: str | None, what: str) -> None:
        if method:
            raise _quantized(tensors, method, what, f" here ({' '.join(str(error).split())[:200]})") from error
        _check_experts(tensors, what)
        if isinstance(error, OSError):  # optimum would go on to look for TensorFlow's files, and report that
            raise WcompressError(" ".join(str(error).split())) from error

    def _account(
        self, model: Any, info: Any, tensors: Mapping[str, Stored], what: str, has_heads: bool, method: str | None
    ) -> None:
        held = dict(chain(model.named_parameters(remove_duplicate=False), model.named_buffers()))
        # A tensor that the index lists and no file holds is not reported, and is left without values.
        missing = {*info["missing_keys"], *(name for name, tensor in held.items() if tensor.is_meta)}
        misshapen = dict(_misshapen(entry, held, tensors) for entry in info["mismatched_keys"])
        if (missing or misshapen or info["unexpected_keys"]) and not method:
            _check_experts(tensors, what)
        missing -= self._borrowed(missing, held)
        found = Differences(missing - misshapen.keys(), info["unexpected_keys"], misshapen)
        account = account_for(model, found, what, has_heads)
        _check_ties(held, tensors, what)
        for name in account.perhaps_unused:
            self._marked[name] = held[name].numel()
            held[name].data = torch.full(held[name].shape, torch.nan, dtype=held[name].dtype)
        if account.left_out:
            self.notes.append(
                f"{type(model).__name__} does not use {listed(account.left_out)} of {what}, so the output is without "
                "them. If they belong to a head that you need, name its task with `task`."
            )
        if not method and (narrow := [name for name, tensor in tensors.items() if tensor.dtype.startswith("F8")]):
            _check_needs_no_scales(narrow, tensors, what)

    def _borrowed(self, missing: set[str], held: Mapping[str, torch.Tensor]) -> set[str]:
        """An EAGLE draft, known by its table from draft to target tokens, is run with its target's embedding."""
        is_draft = any(name.rpartition(".")[2] == "d2t" for name in held)
        borrowed = {name for name in missing if is_draft and name.endswith("embed_tokens.weight")}
        for name in borrowed:
            held[name].data = torch.zeros(held[name].shape, dtype=held[name].dtype)
            self.notes.append(f"The draft model lacks {name}, so it works only where its target model supplies that.")
        return borrowed


def _with_report(load: Function) -> tuple[Any, Any] | None:
    """The model and how it differs from its checkpoint, if the loader can say that."""
    try:
        loaded = load(**_REPORTING)
    except TypeError as error:
        if any(option in str(error) for option in _REPORTING):
            return None
        raise
    match loaded:
        case model, {"missing_keys": _, "unexpected_keys": _, "mismatched_keys": _} as info:
            return model, info
    return None


def _quantization_method(source: str, subfolder: str, options: Mapping[str, Any]) -> str | None:
    from transformers import PretrainedConfig

    config = options.get("config")
    if isinstance(config, PretrainedConfig):
        fields = config.to_dict()
    else:
        fields = PretrainedConfig.get_config_dict(source, subfolder=subfolder)[0]
    recipe = fields.get("quantization_config") or (fields.get("text_config") or {}).get("quantization_config")
    if not recipe:
        return None
    method = recipe.get("quant_method", "an unnamed method")
    return str(getattr(method, "value", method))


def _check_files(tensors: Mapping[str, Stored], method: str | None, what: str) -> None:
    if method and method not in _READ_BY_OPTIMUM:
        raise _quantized(tensors, method, what)
    pairs = [name.rpartition("_")[0] for name in tensors if method == "mxfp4" and name.endswith(("_blocks", "_scales"))]
    refuse(Differences({f"{pair}_{half}" for pair in pairs for half in ("blocks", "scales")} - tensors.keys()), what)
    codes = [name for name, tensor in tensors.items() if name.endswith(".weight") and tensor.dtype[0] in "IU"]
    if codes and not method:
        scales = list(filter(QUANTIZATION.search, tensors))
        raise WcompressError(
            f"{what} holds integers in {listed(codes)}{f', with {listed(scales)}' if scales else ''}, and its "
            f"config.json does not say how to read them. {USE_THE_FLOAT_MODEL}"
        )


def _check_needs_no_scales(narrow: Sequence[str], tensors: Mapping[str, Stored], what: str) -> None:
    """Values that were merely cast stay small, and those that were divided by a scale fill the format's range."""
    sizes = {name: first_rows(name, tensors[name]).float().abs().mean() for name in narrow if tensors[name].shape[1:]}
    if scaled := [name for name, size in sizes.items() if size > _MOST_MEAN_SIZE]:
        raise WcompressError(
            f"{what} holds {listed(scaled)} as 8-bit floats that need scales, and has none. {USE_THE_FLOAT_MODEL}"
        )


def _quantized(tensors: Mapping[str, Stored], method: str, what: str, cause: str = "") -> WcompressError:
    names = listed(filter(QUANTIZATION.search, tensors))
    return WcompressError(
        f"{what} is quantized with {method}{f' (it holds {names})' if names else ''}, which cannot be read{cause}. "
        f"{USE_THE_FLOAT_MODEL}"
    )


def _check_experts(tensors: Mapping[str, Stored], what: str) -> None:
    """After a load with differences, names the stored tensors behind a stack of experts."""
    absent, misshapen = odd_experts(tensors)
    shapes = {name: f"{list(tensors[name].shape)}, unlike the other experts" for name in misshapen}
    scales = [name for name in tensors if ".experts." in name and QUANTIZATION.search(name)]
    refuse(Differences(unexpected=scales) if scales else Differences(absent, misshapen=shapes), what)


def _misshapen(entry: Any, held: Mapping[str, torch.Tensor], tensors: Mapping[str, Stored]) -> tuple[str, str]:
    """transformers 4 gives a name alone, and the others give both shapes with it."""
    if not isinstance(entry, str):
        return entry[0], wrong_shape(*entry[1:])
    is_known = entry in tensors and entry in held
    return entry, wrong_shape(tensors[entry].shape, held[entry].shape) if is_known else "not that of the config"


def _check_ties(held: Mapping[str, torch.Tensor], tensors: Mapping[str, Stored], what: str) -> None:
    """Of two stored tensors that the model ties, one is dropped with no report."""
    names_of = defaultdict(list)
    for name in held.keys() & tensors.keys():
        names_of[id(held[name])].append(name)
    for first, *others in map(sorted, names_of.values()):
        for other in others if tensors[first].shape else ():
            if not torch.equal(*(first_rows(name, tensors[name]).bfloat16() for name in (first, other))):
                raise WcompressError(
                    f"{what} holds different values for {first} and {other}, but its config.json ties them, which "
                    "drops one. Set tie_word_embeddings to false there, or remove the tensor that is not meant."
                )
