"""Transcribes audio files."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.media import resampled
from ..primitives.errors import WcompressError, one_of
from ..system.text import read_config
from .outcome import Work
from .pipelines import Loader, streamed
from .request import RunRequest

MAX_HOURS = 4
_RATE = 16_000  # Whisper's, in samples a second
_BLOCK = 1 << 20


def transcribe(load: Loader, request: RunRequest) -> Work:
    files = [each.file for each in request.of_kinds(["audio"], "transcribes audio files") if each.file]
    audio_seconds, settings = sum(map(_seconds_of, files)), _language(load, request.language)
    pipeline, results, seconds = load("WhisperPipeline"), [], 0.0
    for file in files:
        if len(files) > 1:
            request.show(f"{file}: ")
        samples, started = _samples_of(file), time.perf_counter()
        with load.explaining():
            result = streamed(partial(pipeline.generate, samples, **settings), request.show)
        seconds += time.perf_counter() - started
        results.append({"file": str(file), "transcript": result.texts[0].strip()})
    return Work(results, seconds, audio_seconds=audio_seconds)


def _language(load: Loader, language: str | None) -> dict[str, str]:
    if language is None:
        return {}
    tokens = read_config(load.folder / "generation_config.json").get("lang_to_id")
    if not tokens:
        raise WcompressError(f"{load.label} knows only one language. Leave out `language`.")
    return {"language": f"<|{one_of(language.strip('<|>'), (name.strip('<|>') for name in tokens), '`language`')}|>"}


def _seconds_of(file: Path) -> float:
    import soundfile

    try:
        seconds = float(soundfile.info(file).duration)
    except soundfile.SoundFileError as error:
        raise WcompressError(f"Cannot read the clip {file}: {error}") from None
    if not seconds:
        raise WcompressError(f"The clip {file} is empty.")
    if seconds > MAX_HOURS * 3600:
        raise WcompressError(f"{file} is longer than the limit of {MAX_HOURS} hours. Cut it into pieces.")
    return seconds


def _samples_of(file: Path) -> NDArray[Any]:
    """The whole of it, in one channel."""
    import soundfile

    try:
        with soundfile.SoundFile(file) as opened:
            rate, blocks = opened.samplerate, opened.blocks(_BLOCK, dtype="float32", always_2d=True)
            samples = np.concatenate([block.mean(1) for block in blocks])
    except soundfile.SoundFileError as error:
        raise WcompressError(f"Cannot read the clip {file}: {error}") from None
    return resampled(samples, rate, _RATE)
