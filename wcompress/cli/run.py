"""`wcompress run`."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext

from ..archive.naming import names_archive
from ..archive.unpacking import unpacked
from ..genai.outcome import Outcome
from ..genai.request import MAX_CHARACTERS, Given, RunRequest
from ..genai.run import run_folder
from ..primitives.backends.openvino.devices import checked_device
from ..primitives.errors import WcompressError, whole_number
from ..system.terminal import printable
from .printing import show

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a model may write anything


def run(args: Namespace) -> Outcome | None:
    """The answer goes to standard output as it comes, and its speed and memory to standard error."""
    is_archive, is_typed = names_archive(args.source), sys.stdin is not None and sys.stdin.isatty()
    if not (is_archive or args.source.is_dir()):
        raise WcompressError(f"There is no folder {args.source}. Give a folder that `wcompress compress` wrote.")
    request = RunRequest(
        [*map(Given.of, args.inputs)] if args.inputs or is_typed else _piped(),
        (lambda piece: None) if args.json else _show_piece,
        checked_device(args.device),
        None if args.max_new_tokens is None else whole_number(args.max_new_tokens, "`max_new_tokens`"),
        args.language,
        _typed() if is_typed else None,
        None if args.system is None else Given.of_text(args.system).typed,
    )
    with unpacked(args.source) if is_archive else nullcontext(args.source) as folder:
        outcome = run_folder(folder, str(args.source), request)
    if args.json:
        return outcome
    print(f"\n{outcome}", file=sys.stderr)
    return None


def _show_piece(piece: str) -> None:
    show(_CONTROLS.sub(lambda found: printable(found[0]), piece))


def _piped() -> list[Given]:
    try:
        text = sys.stdin.read(MAX_CHARACTERS + 1) if sys.stdin else ""
    except UnicodeDecodeError:
        raise WcompressError("Standard input is not text. Name a picture or a clip as a file.") from None
    if len(text) > MAX_CHARACTERS:
        raise WcompressError(f"Standard input is larger than the limit of {MAX_CHARACTERS // 1_000_000} MB.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    return [Given.of_text(text, is_piped=True)] if text else []


def _typed() -> Iterator[str]:
    print("Type a message. An empty line ends the conversation.", file=sys.stderr)
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline().strip()):
            return
        yield line
