"""Answers prompts, with or without pictures."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import openvino as ov

from ..data.media import read_image
from ..primitives.errors import WcompressError, warn
from ..runtime.model import LoadedModel
from .outcome import Work
from .pipelines import Loader, genai, streamed
from .request import Given, RunRequest

_NEW_TOKENS, _NEW_TOKENS_OF_A_BASE_MODEL = 1024, 128  # the second has not learned to stop
_ABOUT_PICTURES = "Describe this picture."


def chat(load: Loader, request: RunRequest) -> Work:
    return _converse(load, request, "LLMPipeline", ["text"], "answers a prompt or a text file")


def describe(load: Loader, request: RunRequest) -> Work:
    return _converse(load, request, "VLMPipeline", ["text", "images"], "answers a prompt about pictures")


def _converse(load: Loader, request: RunRequest, pipeline: str, kinds: Sequence[str], takes: str) -> Work:
    """All that is given makes one turn. With nothing given, the user types the turns."""
    is_typed = not request.given and request.turns is not None
    given = [] if is_typed else request.of_kinds(kinds, takes)
    pictures = [_picture(each) for each in given if each.kind == "images"]
    prompt = "\n\n".join(each.text() for each in given if each.kind == "text") or _ABOUT_PICTURES
    conversation = _Conversation(load, load(pipeline), request, sees=len(kinds) > 1)
    for turn in (request.turns or ()) if is_typed else [prompt]:
        with load.explaining():
            conversation.answer(Given.of_text(turn).text(), pictures)
    return conversation.work()


def _picture(given: Given) -> ov.Tensor:
    assert given.file is not None
    return ov.Tensor(np.array(read_image(given.file))[None])


class _Conversation:
    def __init__(self, load: Loader, pipeline: Any, request: RunRequest, sees: bool) -> None:
        self._pipeline, self._request, self._sees = pipeline, request, sees
        self._tokenizer, self._history = pipeline.get_tokenizer(), genai().ChatHistory()
        config = LoadedModel({}, load.folder).config
        self._context: int | None = config.get("max_position_embeddings") or config.get("n_positions")
        self._results: list[dict[str, Any]] = []
        self._metrics: list[Any] = []
        if request.system is not None:
            if not self._tokenizer.chat_template:
                raise WcompressError(
                    f"{load.label} has no chat template, so it takes no `system`. Put that in the prompt."
                )
            self._history.append({"role": "system", "content": request.system})

    def answer(self, prompt: str, pictures: Sequence[ov.Tensor]) -> None:
        """A model with no chat template continues each prompt on its own."""
        inputs: Any = prompt if self._sees else [prompt]
        text, usual = prompt, _NEW_TOKENS_OF_A_BASE_MODEL
        if self._tokenizer.chat_template:
            self._history.append({"role": "user", "content": prompt})
            inputs, text, usual = self._history, self._tokenizer.apply_chat_template(self._history, True), _NEW_TOKENS
        wanted = self._request.max_new_tokens or usual
        config = self._pipeline.get_generation_config()
        config.max_new_tokens, config.num_beams, config.num_return_sequences = min(wanted, self._room(text)), 1, 1
        seen = {"images": pictures} if pictures else {}
        generate = partial(self._pipeline.generate, inputs, generation_config=config, **seen)
        result = streamed(generate, self._request.show)
        self._history.append({"role": "assistant", "content": result.texts[0]})
        self._results.append({"prompt": prompt, "answer": result.texts[0].strip()})
        self._metrics.append(result.perf_metrics)
        if result.perf_metrics.get_num_generated_tokens() >= (most := config.max_new_tokens):
            why = "The model's context is full." if most < wanted else "`max_new_tokens` allows more."
            if most != self._request.max_new_tokens:
                warn(f"The answer was cut after {most:,} tokens. {why}")

    def _room(self, text: str) -> int:
        """For the answer. Past its context a model writes nonsense, or fails."""
        if self._context is None:
            return 1 << 30
        is_templated = bool(self._tokenizer.chat_template)
        count = int(self._tokenizer.encode(text, add_special_tokens=not is_templated).input_ids.size)
        if count >= self._context:
            what = "conversation" if self._results else "prompt"
            raise WcompressError(f"The {what} fills the model's context of {self._context:,} tokens. Shorten it.")
        return self._context - count

    def work(self) -> Work:
        counts = [metrics.get_num_generated_tokens() for metrics in self._metrics]
        seconds = sum(metrics.get_generate_duration().mean for metrics in self._metrics) / 1e3
        later = sum(each.get_tpot().mean * (n - 1) for each, n in zip(self._metrics, counts, strict=True) if n > 1)
        rate = 1e3 * sum(n - 1 for n in counts if n) / later if later > 0 else None
        first = self._metrics[0].get_ttft().mean / 1e3 if self._metrics else None
        return Work(self._results, seconds, sum(counts), rate, first)
