"""The command line of `pack`, `unpack` and `verify`."""

from argparse import ArgumentParser

from .paths import name_or_path, path
from .source_parser import add_place_flags


def add_pack_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=name_or_path,
        metavar="MODEL",
        help="an .xml, safetensors or GGUF file, a folder, a Hugging Face id, or any other file that OpenVINO reads",
    )
    _output(parser, "FILE", "the .wcz archive to write")
    parser.add_argument("--coder", default="auto", help="auto (default), huffman or ans")
    add_place_flags(parser)
    _threads(parser)


def add_unpack_flags(parser: ArgumentParser) -> None:
    add_verify_flags(parser)
    _output(parser, "DIR", "the folder to write")


def add_verify_flags(parser: ArgumentParser) -> None:
    parser.add_argument("archive", type=path, metavar="ARCHIVE", help="a .wcz file")
    _threads(parser)


def _output(parser: ArgumentParser, metavar: str, summary: str) -> None:
    parser.add_argument("-o", "--output", type=path, required=True, metavar=metavar, help=summary)
    parser.add_argument("--force", action="store_true", help="replace outputs that exist; other files beside them stay")


def _threads(parser: ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="default: the cores that the process may use")
