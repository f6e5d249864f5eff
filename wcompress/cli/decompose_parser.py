"""The command line of `decompose`."""

from argparse import ArgumentParser

from .paths import name_or_path, path
from .source_parser import MODEL, add_folder_flags, add_source_flags


def add_decompose_flags(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=name_or_path, metavar="MODEL", help=MODEL)
    add_folder_flags(parser)

    goal = parser.add_argument_group("what to reach (give one, or --speedup with the --max-error that you accept)")
    goal.add_argument("--speedup", type=float, metavar="X", help="how many times as fast one inference is to be")
    goal.add_argument("--ratio", type=float, help="the share of the weights' bytes that may remain, before any --mode")
    goal.add_argument(
        "--max-error", type=float, metavar="E", help="the relative error of the output; with no dataset, of each weight"
    )
    goal.add_argument("--plan", type=path, metavar="FILE", help="the ranks of a saved plan")

    how = parser.add_argument_group("how")
    how.add_argument(
        "--dataset",
        type=name_or_path,
        metavar="DATA",
        help="a folder of images to fit to (default: fit to the weights)",
    )
    how.add_argument("--samples", type=int, metavar="N", help="how many of them to use (default: up to 512)")
    how.add_argument("--device", default="CPU", help="the OpenVINO device that the result will run on (default: CPU)")
    how.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave weights whose names hold it (repeatable)",
    )
    how.add_argument("--mode", help="then compress the weights, as compress does with this mode")
    how.add_argument("--quant-mode", metavar="int8", help="then round the weights and the layers' inputs to 8 bits")
    how.add_argument("--prefer", metavar="speed", help="do that, and drop the factors unless they beat int8 alone here")
    how.add_argument("--dry-run", action="store_true", help="print the ranks, and stop")
    how.add_argument("--save-plan", type=path, metavar="FILE", help="write the ranks as JSON to edit")

    judging = parser.add_argument_group("evaluation")
    judging.add_argument("--evaluate", action="store_true", help="compare the result with the original")
    judging.add_argument("--report", type=path, metavar="FILE", help="do that, and write it all up as an HTML page")
    judging.add_argument(
        "--eval-dataset", type=name_or_path, metavar="DATA", help="on this data (default: --dataset, if there is one)"
    )

    add_source_flags(parser)
