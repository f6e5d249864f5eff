"""The command line of `run`."""

from argparse import ArgumentParser

from .paths import path


def add_run_flags(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=path, metavar="DIR", help="a folder or archive that compress wrote")
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="PROMPT|FILE",
        help="text, or a text, picture or audio file; for a reranker, a query and then passages "
        "(default: standard input, or on a terminal a conversation)",
    )
    parser.add_argument("--device", default="CPU", help="the OpenVINO device to run on (default: CPU)")
    parser.add_argument(
        "--max-new-tokens", type=int, metavar="N", help="of an answer (default: 1024, or 128 with no chat template)"
    )
    parser.add_argument("--system", metavar="TEXT", help="a system message, for a model that has a chat template")
    parser.add_argument("--language", metavar="CODE", help="of the speech, such as en (default: the model's guess)")
