"""The process that checks a model's tokenizers. conversion.py starts it, and later puts an order into its folder."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ...primitives.errors import WcompressError
from ...system.pinned import patiently
from ...system.quiet import BESIDE_TRANSFORMERS, block_telemetry, hidden
from ..jobs import serve
from . import ir
from .conversion import FINDINGS, ORDER, Findings, Order
from .fit import add_stop_tokens, tokens_without_a_row
from .mending import mend
from .probes import Probes, Tried
from .reference import Reference, has_own_code, reference_in

_UNNEEDED = (*BESIDE_TRANSFORMERS, "openvino.tools.ovc", "httpx._main")
_LOOKS_EVERY_SECONDS = 0.01
_UNCHECKED = "The tokenizer IR is copied as the source has it, and could not be checked"
_NO_IR = "The output has no tokenizer IR, which OpenVINO GenAI needs"


def prepare(order: Order, findings: Findings) -> None:
    """Checks and completes the copy of a tokenizer's files that the order names."""
    folder = Path(order.folder)
    load = partial(_loaded, folder, order.trust_remote_code)
    try:
        reference = reference_in(folder, load)
    except Exception as error:  # the model is of use without its tokenizer
        findings.warnings.append(f"{_UNCHECKED if order.has_ir else _NO_IR}: {_explained(error)}.")
        return
    if order.rows is not None and (fault := tokens_without_a_row(reference, folder, order.rows)):
        findings.refusal = (
            f"The tokenizer does not fit the model: {fault}. Save the tokenizer that the model was trained with, or "
            "resize its embeddings and train the new rows."
        )
        return
    if order.generates and (added := add_stop_tokens(reference, folder)):
        findings.notes.append(f"Generation also stops at {' and '.join(added)}, which the source's settings left out.")
    if order.wants_ir:
        _with_ir(order, reference, findings)


def _with_ir(order: Order, reference: Reference, findings: Findings) -> None:
    folder, fault = Path(order.folder), None
    probes = Probes(reference, folder, order.reads_captions)
    try:
        for notes in _attempts(order, reference, probes):
            genai = ir.InGenAI(folder)
            fault = probes.difference(genai.tried(order.generates)) or genai.template_difference()
            if fault is None:
                findings.notes += notes
                findings.warnings += _on_the_template(genai)
                return
    except Exception as error:
        if fault is None and order.has_ir:
            findings.warnings.append(f"{_UNCHECKED}: {_explained(error)}.")
            return
        if fault is None:
            findings.warnings.append(f"{_NO_IR}: {_explained(error)}.")
    findings.has_no_ir = True
    if fault and order.is_for_genai:
        findings.refusal = (
            f"In OpenVINO GenAI, the model's converted tokenizer {fault}. Pass `disable_convert_tokenizer` for a "
            "folder without it, which optimum-intel runs."
        )
    elif fault:
        findings.notes.append(f"The output has no tokenizer IR, since the converted tokenizer {fault}.")


def _on_the_template(genai: ir.InGenAI) -> Iterator[str]:
    if failure := genai.template_failure():
        yield (
            f"OpenVINO GenAI cannot render the model's chat template ({failure}), so it will refuse a chat. Render "
            "the chat with transformers, and pass that text with apply_chat_template=False."
        )


def _attempts(order: Order, reference: Reference, probes: Probes) -> Iterator[list[str]]:
    """Each leaves an IR in the folder, and gives what the user is to be told if that is kept."""
    folder, notes = Path(order.folder), []
    if order.has_ir:
        yield []
        notes.append("The tokenizer IR was made anew, since the source's did not agree with its own files.")
    try:
        tokenizer = _loaded(folder, order.trust_remote_code)
        fault = probes.difference(_in_transformers(tokenizer))
    except Exception as error:
        if has_own_code(folder) or not (folder / "tokenizer.json").is_file():
            raise
        tokenizer, fault = None, f"fails with {type(error).__name__}"
    if fault and not has_own_code(folder) and mend(folder, reference, tokenizer):
        tokenizer = _loaded(folder, order.trust_remote_code, generic=True)
        notes.append(f"The tokenizer's files now name the generic class, which follows its {reference.file} exactly.")
    ir.convert(tokenizer, folder, order.generates)
    yield notes


def _loaded(folder: Path, trust_remote_code: bool, generic: bool = False) -> Any:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    if generic:
        return PreTrainedTokenizerFast.from_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)


def _in_transformers(tokenizer: Any) -> Tried:
    return Tried(partial(tokenizer.encode, add_special_tokens=False), tokenizer.encode, tokenizer.decode)


def _job(work: Path, converts: bool) -> list[str]:
    with hidden(*_UNNEEDED):
        if converts:
            from transformers import AutoTokenizer, PreTrainedTokenizerFast  # noqa: F401
        while not (work / ORDER).exists():
            time.sleep(_LOOKS_EVERY_SECONDS)
    orders, findings = msgspec.json.decode(patiently((work / ORDER).read_bytes), type=list[Order]), []
    for order in orders:
        findings.append(Findings())
        with nullcontext() if order.trust_remote_code else hidden(*_UNNEEDED):  # a repository's code may need any
            prepare(order, findings[-1])
    (work / FINDINGS).write_bytes(msgspec.json.encode(findings))
    return []


def _explained(error: Exception) -> str:
    message = " ".join(str(error).split()).rstrip(".")
    if "trust_remote_code" in message:
        return "it needs code from its own repository. If you trust that code, pass `trust_remote_code`"
    if isinstance(error, WcompressError):
        return message
    return f"converting it failed with {type(error).__name__}: {message[:400]}"


if __name__ == "__main__":
    block_telemetry()
    gc.disable()  # imports make millions of objects, and next to no garbage
    serve(lambda: _job(Path(sys.argv[1]), sys.argv[2] == "True"), _explained)
