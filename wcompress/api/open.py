"""Opens what a user names as a model, which may be an archive too."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import openvino as ov

from ..archive.naming import names_archive
from ..ir.longrope import choose_factors_by_request
from ..sources.extras import matching
from ..sources.open import Source, open_files
from ..sources.request import OPTIMUM, SourceRequest
from ..sources.soundness import check_graphs
from ..sources.tokenizer.conversion import TokenizerConversion, lacks_tokenizer_ir
from .outputs import OutputRequest


@contextmanager
def open_source(source: SourceRequest, scratch: Path | None = None) -> Iterator[Source]:
    """As `open_files`. An archive is first unpacked to a temporary folder."""
    with ExitStack() as stack:
        if names_archive(source.path):
            from ..archive.unpacking import unpacked

            source = replace(source, location=str(stack.enter_context(unpacked(source.path, scratch))))
        yield stack.enter_context(open_files(source, scratch))


@dataclass(frozen=True)
class Input:
    """A model that is read for a run."""

    source: Source
    parts: dict[str, ov.Model]
    tokenizer: TokenizerConversion
    extras: dict[str, Path]  # the files that `copy` names


@contextmanager
def open_input(outputs: OutputRequest, scratch: Path | None, defers: bool) -> Iterator[Input]:
    """If the run writes a model, its tokenizer is checked meanwhile. For `defers`, see `ModelFiles.read`."""
    request, writes = outputs.source, outputs.model is not None
    with TokenizerConversion(scratch, outputs.converts_tokenizer) as tokenizer:
        if writes and _may_need_a_tokenizer(request):
            tokenizer.warm_up()
        with open_source(request, scratch) as source, tokenizer:  # the child ends before its files go
            extras = matching(source.places, outputs.copy, outputs.private)
            parts = source.files.read(defers)
            for model in parts.values() if outputs.device != "NPU" else ():  # its plugin has a way of its own
                choose_factors_by_request(model)
            if writes:
                tokenizer.begin(source.files.folder, parts, request.trust_remote_code)
            check_graphs(source.files, parts, source.label)
            yield Input(source, parts, tokenizer, extras)


def _may_need_a_tokenizer(request: SourceRequest) -> bool:
    """As far as can be told at once. optimum converts one itself."""
    path = request.path
    if path.is_file():
        return path.suffix.lower() == ".gguf"
    return request.exporter != OPTIMUM and (not path.exists() or lacks_tokenizer_ir(path))
