"""`wcompress decompose`."""

from argparse import Namespace

from ..api.decompose_checkpoint import decompose_checkpoint
from ..api.keywords import parsed
from ..api.outputs import Judging, OutputRequest
from ..api.writing import CheckpointResult
from ..core.plan import Plan
from ..data.request import DataRequest
from ..decomposition.request import DecompositionRequest
from ..primitives.errors import WcompressError, one_of
from ..primitives.formats import format_of
from ..sources.request import SourceRequest


def run(args: Namespace) -> Plan | CheckpointResult:
    goals = {"speedup": args.speedup, "ratio": args.ratio, "max_error": args.max_error, "ranks": args.plan}
    request = DecompositionRequest.checked(**goals, dataset=args.dataset, samples=args.samples, device=args.device)
    _check_flags(args)
    rounding = judging = None
    if args.quant_mode is not None or args.prefer is not None:
        if args.dataset is None:
            raise WcompressError("Static int8 needs a --dataset like the model's real input, to find its ranges on.")
        rounding = parsed(args.mode, {"dataset": args.dataset, "quant_mode": args.quant_mode or "int8"})
    elif args.mode is not None:
        rounding = parsed(args.mode, {"dataset": None if format_of(args.mode, "--mode").is_int8 else args.dataset})
    if args.evaluate or args.report:
        data = DataRequest(args.eval_dataset or args.dataset, samples=args.samples)
        judging = Judging(data, None if args.eval_dataset else "the fit", args.device, compares_answers=False)
    source = SourceRequest.checked(args.source, vars(args))
    output, read = None if args.dry_run else args.output, [args.dataset, args.plan]
    outputs = OutputRequest.checked(source, output, vars(args), read, judging, {}, "decompose")
    return decompose_checkpoint(request, args.ignore, rounding, outputs, prefers_speed=args.prefer is not None)


def _check_flags(args: Namespace) -> None:
    if args.prefer is not None:
        one_of(args.prefer, ["speed"], "--prefer")
    if args.dry_run:
        for flag in filter(vars(args).get, ("mode", "quant_mode", "prefer", "evaluate", "report")):
            raise WcompressError(f"--dry-run writes no model, so `{flag}` cannot go with it.")
    elif args.output is None:
        raise WcompressError("Name the folder to write with -o DIR, or pass --dry-run.")
    if args.eval_dataset and not (args.evaluate or args.report):
        raise WcompressError("--eval-dataset is for --evaluate and --report. Pass one of them too.")
