"""The command line. It imports nothing heavy, so that `--help` answers at once."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from typing import NoReturn

from ..system.terminal import printable
from ..version import __version__
from .archive_parser import add_pack_flags, add_unpack_flags, add_verify_flags
from .data_parser import add_data_flags
from .decompose_parser import add_decompose_flags
from .evaluate_parser import add_evaluate_flags
from .paths import name_or_path, path
from .run_parser import add_run_flags
from .scoring_parser import add_scoring_flags
from .source_parser import MODEL, add_folder_flags, add_source_flags

_BACKENDS = "auto (default), native, openvino, torch, torch-compiled or numpy"
_MODES = (
    "int8_asym (default), int8_sym, int4_asym, int4_sym, int3_asym, int3_sym, int2_asym, int2_sym, nf4, fp4, "
    "mxfp4, nvfp4, fp8_e4m3, mxfp8_e4m3, cb4, codebook or adaptive_codebook"
)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"wcompress: error: {printable(message)} (see {self.prog} --help)\n")


def parse(argv: Sequence[str] | None) -> Namespace:
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and arguments.command == "run":  # argparse does not take up a list of arguments again after a flag
        later = _Parser(prog="wcompress run", add_help=False)
        later.add_argument("inputs", nargs="*")
        arguments.inputs += later.parse_args(rest).inputs
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="wcompress", description="Compress a model's weights for OpenVINO, and see what it cost.")
    parser.add_argument("--version", action="version", version=f"wcompress {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("compress", "compress a model into a folder that optimum-intel and OpenVINO GenAI load", _compress),
        ("run", "try a model in OpenVINO GenAI: chat, transcribe, describe, embed or rerank", add_run_flags),
        ("adapter", "fit a LoRA adapter or an EAGLE draft of the original to a compressed model", _adapter),
        ("decompose", "make a network faster with Tucker factors, at ranks that timing chooses", add_decompose_flags),
        ("inspect", "list a model's weights with their roles, shapes, precisions and sizes", _inspect),
        ("evaluate", "score compressed models beside their original, and time them", add_evaluate_flags),
        ("report", "make a page from the record in a folder that compress wrote", _report),
        ("pack", "store a model without loss in a smaller .wcz archive", add_pack_flags),
        ("unpack", "restore the files of an archive", add_unpack_flags),
        ("verify", "check every chunk of an archive", add_verify_flags),
        ("bench", "time the primitives, or a whole model, beside NNCF and llama.cpp", _bench),
    ):
        # No abbreviations: a flag added later would make a script's abbreviation ambiguous.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        command.set_defaults(
            flags={each.dest: each.option_strings[0] for each in command._actions if each.option_strings}
        )
    return parser


def _compress(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=name_or_path, metavar="SOURCE", help=MODEL)
    add_folder_flags(parser)

    what = parser.add_argument_group("what each weight becomes")
    what.add_argument("--mode", help=_MODES)
    what.add_argument(
        "--weight-format",
        metavar="FORMAT",
        help="as in optimum-cli: int8, int4, nf4, mxfp4 or cb4, or fp16 or fp32 for a float model",
    )
    what.add_argument(
        "--quant-mode",
        metavar="int8",
        help="round the layers' inputs too, which makes encoders and image models faster",
    )
    what.add_argument("--sym", action="store_true", help="make --weight-format symmetric")
    what.add_argument("--group-size", type=int, metavar="N", help="-1 for per channel (default: one that fits)")
    what.add_argument("--codebook", type=float, nargs="+", metavar="X", help="the entries, for --mode codebook")
    what.add_argument("--all-layers", action="store_true", default=None, help="4 bits for embeddings and the head too")
    what.add_argument(
        "--backup-precision",
        "--backup-mode",
        dest="backup_mode",
        metavar="MODE",
        help="for the rest: an 8-bit mode, or none",
    )
    what.add_argument(
        "--for",
        dest="for_device",
        action="append",
        metavar="DEVICE",
        help="where the result will run: cpu, gpu, npu, or several, as in cpu,gpu",
    )
    what.add_argument(
        "--rule",
        action="append",
        default=[],
        metavar="PATTERN=MODE[:GROUP]",
        help="set the mode of weights whose names hold the pattern; none keeps them (repeatable)",
    )

    budget = parser.add_argument_group("bit allocation")
    budget.add_argument("--target-size", metavar="SIZE", help="of the .bin files, such as 75MB or 4GiB")
    budget.add_argument("--bits", type=float, help="the average for each weight, scales included")
    budget.add_argument("--max-kl", type=float, metavar="KL", help="the smallest model within this KL divergence")
    budget.add_argument(
        "--max-drop",
        metavar="PERCENT",
        help="the smallest model whose score on --eval-dataset drops by at most, say, 2%%",
    )
    budget.add_argument("--fit-memory", metavar="SIZE", help="the best model that GenAI runs in this much, such as 8GB")
    budget.add_argument("--context", type=int, metavar="N", help="the tokens that must fit in it too (default: 4096)")
    budget.add_argument(
        "--prefer", metavar="speed", help="the fastest model here within that quality, or the default's"
    )
    budget.add_argument("--sweep", action="store_true", help="measure KL at several sizes; without -o, do only that")
    budget.add_argument("--ratio", type=float, help="the share of the weights that get the mode")
    budget.add_argument(
        "--sensitivity-metric", metavar="NAME", help="one of NNCF's, in place of each weight's measured effect"
    )

    how = parser.add_argument_group("how carefully it is rounded")
    how.add_argument("--effort", help="fast (default for int8), balanced (default otherwise) or best")
    add_data_flags(how)
    for flag, step in (
        ("--awq", "channel balancing"),
        ("--scale-estimation", "the scale search"),
        ("--gptq", "GPTQ"),
        ("--lora-correction", "low-rank adapters"),
    ):
        how.add_argument(flag, action=BooleanOptionalAction, help=f"add {step} to the effort's steps")
    how.add_argument(
        "--keep-activations",
        action="store_true",
        default=None,
        help="leave every layer's inputs and outputs as they were, for run-time adapters and EAGLE drafts",
    )

    plans = parser.add_argument_group("plans")
    plans.add_argument("--dry-run", action="store_true", help="print the plan and its exact size, and stop")
    plans.add_argument("--save-plan", type=path, metavar="FILE", help="write the plan as JSON to edit")
    plans.add_argument("--plan", type=path, metavar="FILE", help="replay a saved plan")

    data = parser.add_argument_group("evaluation")
    data.add_argument("--evaluate", action="store_true", help="compare the result with the original")
    data.add_argument("--report", type=path, metavar="FILE", help="do that, and write it all up as an HTML page")
    data.add_argument(
        "--eval-dataset", type=name_or_path, metavar="DATA", help="on this data (default: --dataset, if there is one)"
    )
    data.add_argument(
        "--prompt", dest="prompts", action="append", metavar="TEXT", help="for both models to answer (repeatable)"
    )

    add_scoring_flags(parser)
    add_source_flags(parser)
    engine = parser.add_argument_group("what does the work")
    engine.add_argument("--backend", help=_BACKENDS)
    engine.add_argument("--device", help="an OpenVINO device (CPU, GPU, GPU.1, AUTO), or one of Torch's (cuda, xpu)")
    engine.add_argument("--threads", type=int, metavar="N", help="default: the cores that the process may use")
    engine.add_argument("--ray-address", metavar="HOST:PORT", help="solve the weights on this running Ray cluster")
    engine.add_argument("--max-memory", metavar="SIZE", help="such as 4GB; past it, activations go to disk")
    engine.add_argument(
        "--work-dir", type=path, metavar="DIR", help="where to keep the work (default: beside the output)"
    )


def _adapter(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", type=path, metavar="ADAPTER", help="a PEFT folder or its .safetensors file, or an EAGLE-3 draft"
    )
    parser.add_argument("--for", dest="model", type=path, required=True, metavar="DIR", help="the output of compress")
    parser.add_argument(
        "-o", "--output", type=path, required=True, metavar="OUT", help="the folder to write, or a .safetensors file"
    )
    parser.add_argument("--force", action="store_true", help="replace a converted adapter that is there")
    parser.add_argument("--trust-remote-code", action="store_true", help="optimum needs it to export an EAGLE-3 draft")


def _inspect(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=name_or_path, metavar="MODEL", help=f"{MODEL}; or a .wcz or safetensors file")
    parser.add_argument("--no-entropy", action="store_true", help="skip the coded sizes, which read every weight")
    add_source_flags(parser)


def _report(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=path, metavar="DIR", help="the folder, or its wcompress.json")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FILE", help="the HTML file to write")
    parser.add_argument("--force", action="store_true", help="replace another report of that name")


def _bench(parser: ArgumentParser) -> None:
    parser.add_argument("--model", type=path, metavar="DIR", help="time a whole exported model, not the primitives")
    parser.add_argument(
        "--accuracy", action="store_true", help="with --model: KL, size, time and memory of each effort"
    )
    parser.add_argument("--scaling", action="store_true", help="with --model: what each effort gains from more cores")
    parser.add_argument("--archive", action="store_true", help="with --model: lossless coding, beside zstd and ZipNN")
    parser.add_argument(
        "--checkpoint",
        type=path,
        metavar="DIR",
        help="time, memory and disk, beside optimum-cli; with --accuracy: the model's own, for auto-round",
    )
    parser.add_argument(
        "--dataset", type=name_or_path, metavar="DATA", help="with --accuracy or --checkpoint: text to calibrate on"
    )
    parser.add_argument(
        "--eval-dataset", type=name_or_path, metavar="DATA", help="with --accuracy: other text to judge on"
    )
    parser.add_argument("--mode", default="int4_asym", help="default: int4_asym")
    parser.add_argument("--group-size", type=int, metavar="N", help="default: 128, or 64 with --model")
    parser.add_argument("--shapes", nargs="+", metavar="ROWSxCOLUMNS", help="default: three from real LLMs")
    parser.add_argument("--dtypes", nargs="+", metavar="DTYPE", help="default: fp16, bf16 and fp32")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="only these contenders, such as native nncf")
    parser.add_argument("--device", help="an OpenVINO device, or one of Torch's (default: the CPU)")
    parser.add_argument("--threads", type=int, metavar="N", help="default: the cores that the process may use")
    parser.add_argument("--repeats", type=int, metavar="N", help="default: 7, or 3 with --model")
