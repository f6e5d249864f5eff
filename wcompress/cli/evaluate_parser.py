"""The command line of `evaluate`."""

from argparse import ArgumentParser

from .data_parser import add_data_flags
from .paths import name_or_path, path
from .scoring_parser import add_scoring_flags
from .source_parser import MODEL, add_source_flags


def add_evaluate_flags(parser: ArgumentParser) -> None:
    parser.add_argument("original", type=name_or_path, metavar="ORIGINAL", help=MODEL)
    parser.add_argument(
        "compressed", type=name_or_path, nargs="+", metavar="COMPRESSED", help="one or more builds of it, by any tool"
    )
    add_data_flags(parser)
    parser.add_argument(
        "--prompt",
        dest="prompts",
        action="append",
        metavar="TEXT",
        help="show both models' answers to this, or ask it about the dataset's pictures (repeatable)",
    )
    parser.add_argument(
        "--context", type=int, metavar="N", help="also judge the end of a text of so many tokens (default: up to 4096)"
    )
    parser.add_argument(
        "--quick", action="store_true", help="leave out speed, memory, default settings and long context"
    )
    parser.add_argument("--max-memory", metavar="SIZE", help="such as 4GB; a model that needs more never runs whole")
    parser.add_argument("--device", default="CPU", help="the OpenVINO device to run both on (default: CPU)")
    parser.add_argument("--report", type=path, metavar="FILE", help="write it all up as an HTML page")
    parser.add_argument("--force", action="store_true", help="replace another report of that name")
    add_scoring_flags(parser)
    add_source_flags(parser)
