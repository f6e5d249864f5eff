"""A language model's replies to many prompts, by the likeliest token and at the runtime's default settings."""

import importlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino as ov

from ..data.media import Feeds
from ..ir.streamed import save_ir
from ..system.leftovers import temporary_folder
from ..system.terminal import Advance
from .language import LanguageModel, Roles
from .model import LoadedModel
from .runner import inputs_of, runtime_errors, safe_defaults

_MODEL = "openvino_model.xml"
_CACHED_TOKENS, _MOST_TOGETHER = 16_384, 64  # of the requests that are under way


@dataclass(frozen=True)
class Prompt:
    ids: Sequence[int]
    most: int  # tokens of the reply
    is_over: Callable[[list[int]], bool] | None = None  # for a reply that something else than a token ends
    encoder_feeds: Feeds | None = None


class Written(NamedTuple):
    ids: list[int]  # without the token that ends it
    is_finished: bool


def end_tokens(loaded: LoadedModel) -> set[int]:
    return set(map(int, np.ravel(loaded.config.get("eos_token_id", []))))


def written_by(
    loaded: LoadedModel, roles: Roles, prompts: Sequence[Prompt], device: str, advance: Advance
) -> tuple[list[Written], str | None]:
    """In OpenVINO GenAI, or else one at a time, with the reason as a clause."""
    decoder, why_not = loaded.parts[roles.decoder], "its batches take only a decoder that keeps its cache as its state"
    if len(loaded.parts) == 1 and decoder.get_variables() and "beam_idx" in inputs_of(decoder):
        with _for_genai(loaded, decoder) as (folder, no_tokenizer):
            try:
                pipeline = _pipeline(folder, no_tokenizer, device)
            except RuntimeError:
                why_not = f"it cannot batch this model on {device}"
            else:
                with runtime_errors(f"generate on {device}"):
                    return _in_batches(pipeline, end_tokens(loaded), prompts, advance), None
            finally:
                pipeline = None  # it must let go of the files before they are removed
    model, replies = LanguageModel(loaded.parts, roles, device, exact=False), []
    for prompt in prompts:
        replies.append(written_alone(model, end_tokens(loaded), prompt))
        advance(1)
    return replies, why_not


def written_alone(model: LanguageModel, ends: set[int], prompt: Prompt) -> Written:
    model.start(prompt.encoder_feeds)
    said, fresh = list[int](), list(prompt.ids)
    for _ in range(prompt.most):
        fresh = [int(model.step(np.array([fresh]))[0, -1].argmax())]
        said += fresh * (fresh[0] not in ends)
        if fresh[0] in ends or (prompt.is_over and prompt.is_over(said)):
            return Written(said, True)
    return Written(said, False)


@contextmanager
def _for_genai(loaded: LoadedModel, decoder: ov.Model) -> Iterator[tuple[Path, Path]]:
    """The model's own folder if it has one that GenAI reads, and an empty one."""
    with temporary_folder() as work:
        (empty := work / "empty").mkdir()
        files = loaded.files
        if files and not any(files.links.values()) and (file := next(iter(files.parts.values()))).name == _MODEL:
            yield file.parent, empty
            return
        save_ir(decoder, work / _MODEL)
        penalty = {key: loaded.config[key] for key in loaded.config.keys() & {"repetition_penalty"}}
        (work / "generation_config.json").write_text(json.dumps(penalty), encoding="utf-8")
        yield work, empty


def _pipeline(folder: Path, no_tokenizer: Path, device: str) -> Any:
    """It is given tokens, so a model needs no tokenizer IR."""
    genai = importlib.import_module("openvino_genai")
    scheduler = genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True  # as LLMPipeline and the model server have it
    tokenizer = genai.Tokenizer(no_tokenizer)
    return genai.ContinuousBatchingPipeline(folder, tokenizer, scheduler, device, **safe_defaults(device))


def _in_batches(pipeline: Any, ends: set[int], prompts: Sequence[Prompt], advance: Advance) -> list[Written]:
    """A new request takes the place of each that ends."""
    status = importlib.import_module("openvino_genai").GenerationStatus
    replies, handles, started = [Written([], False) for _ in prompts], dict[int, Any](), 0
    while started < len(prompts) or handles:
        while started < len(prompts) and _has_room([prompts[index] for index in handles]):
            ids = ov.Tensor(np.array([prompts[started].ids], np.int64))
            handles[started] = pipeline.add_request(started, ids, _config(pipeline, ends, prompts[started].most))
            started += 1
        pipeline.step()
        for index, handle in list(handles.items()):
            said, is_over = replies[index].ids, prompts[index].is_over
            fresh = [token for output in _outputs(handle) for token in output.generated_ids]
            said += [token for token in fresh if token not in ends]
            if handle.get_status() == status.IGNORED:
                raise RuntimeError("a prompt does not fit in the memory for the cache")
            is_finished = not ends.isdisjoint(fresh) or bool(fresh and is_over and is_over(said))
            if is_finished or handle.get_status() != status.RUNNING:
                replies[index] = Written(said, is_finished or len(said) < prompts[index].most)
                handles.pop(index).stop()
                advance(1)
    return replies


def _outputs(handle: Any) -> Iterator[Any]:
    while handle.can_read():
        yield from handle.read().values()


def _has_room(under_way: Sequence[Prompt]) -> bool:
    return (
        len(under_way) < _MOST_TOGETHER and sum(len(each.ids) + each.most // 2 for each in under_way) < _CACHED_TOKENS
    )


def _config(pipeline: Any, ends: set[int], most: int) -> Any:
    config = pipeline.get_config()
    config.do_sample, config.num_beams, config.num_return_sequences, config.max_new_tokens = False, 1, 1, most
    config.stop_strings, config.stop_token_ids = set(), ends
    config.eos_token_id = min(ends, default=-1)
    return config
