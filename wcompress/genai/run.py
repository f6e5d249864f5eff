"""Finds what a model is for, and has it do that."""

from pathlib import Path

import openvino as ov

from ..ir.files import folder_files
from ..ir.genai import why_not_genai
from ..ir.kinds import Kind, kind_of
from ..ir.three_bits import is_file_for_another_runtime
from ..primitives.errors import WcompressError
from ..system.memory import peak_memory
from .chat import chat, describe
from .outcome import Outcome
from .pipelines import Loader, genai
from .request import RunRequest
from .speech import transcribe
from .texts import embed, rerank

_JOBS = {
    Kind.CHAT: chat,
    Kind.VISION_LANGUAGE: describe,
    Kind.SPEECH: transcribe,
    Kind.EMBEDDER: embed,
    Kind.RERANKER: rerank,
}


def run_folder(folder: Path, label: str, request: RunRequest) -> Outcome:
    load = Loader(folder, label, request.device)
    kind = _checked_kind(load)
    if request.language is not None and kind != Kind.SPEECH:
        raise WcompressError(f"`language` is for a speech model, and the kind of {label} is {kind}.")
    for name in ("max_new_tokens", "system"):
        if getattr(request, name) is not None and kind not in (Kind.CHAT, Kind.VISION_LANGUAGE):
            raise WcompressError(f"`{name}` is for a model that answers, and the kind of {label} is {kind}.")
    genai()
    work = _JOBS[kind](load, request)
    return Outcome(kind.value, request.device, load.seconds, peak_memory(), work)


def _checked_kind(load: Loader) -> Kind:
    files = folder_files(load.folder)
    if not files.parts:
        raise WcompressError(
            f"{load.label} holds no openvino_model.xml or the like. Give a folder that `wcompress compress` wrote."
        )
    if any(map(is_file_for_another_runtime, files.parts.values())):
        raise WcompressError(
            f"OpenVINO {ov.get_version().partition('-')[0]} cannot run the 3-bit weights of {load.label}, which are "
            "in another version's bit order. Compress the folder again, which repacks them without loss."
        )
    parts = files.read()
    kind = kind_of(parts, load.folder)
    if cause := why_not_genai(kind, parts, load.folder):
        raise load.refusal(cause, "OpenVINO itself or optimum-intel")
    return kind
