"""`wcompress compress`."""

import re
from argparse import Namespace
from typing import Any

from ..api.checkpoint import compress_checkpoint
from ..api.compress import plan_compression, sweep
from ..api.keywords import CheckpointKeywords, PathKeywords, PlanKeywords
from ..api.weight_format import FLOAT_FORMATS, mode_of
from ..api.writing import CheckpointResult
from ..core.options import Rule
from ..core.plan import Plan
from ..core.report import Curve
from ..evaluation.request import ScoringOptions
from ..primitives.errors import WcompressError

_RULE = re.compile(r"(?P<pattern>.+)=\s*(?P<mode>[\w-]+)\s*(:\s*(?P<size>-?\d+)\s*)?", re.DOTALL)


def run(args: Namespace) -> Plan | Curve | CheckpointResult:
    mode = _mode(args)
    _check_output_flags(args)
    if mode in FLOAT_FORMATS and (args.dry_run or args.output is None):
        raise WcompressError(f"--weight-format {mode} rounds no weight, so there is nothing to plan or sweep.")
    if args.dry_run:
        return plan_compression(args.source, mode, **_keywords(args, PlanKeywords))
    if args.output is None:
        return sweep(args.source, mode, **_keywords(args, PathKeywords))
    floats = mode if mode in FLOAT_FORMATS else None
    keywords: dict[str, Any] = _keywords(args, CheckpointKeywords) | {"weight_format": floats}
    return compress_checkpoint(args.source, args.output, None if floats else mode, **keywords)


def _keywords(args: Namespace, kind: type) -> dict[str, Any]:
    """Most flags are stored under the names of the functions' keywords."""
    return {name: value for name, value in vars(args).items() if name in kind.__annotations__} | {
        "subset_size": args.samples,
        "rules": [_rule(text) for text in args.rule],
        "advanced_parameters": None if args.codebook is None else {"codebook": args.codebook},
        "on_report": lambda report: None,  # the result is printed, and holds it
    }


def _check_output_flags(args: Namespace) -> None:
    if args.output is None and not (args.dry_run or args.sweep):
        raise WcompressError("Name the folder to write with -o DIR, or pass --dry-run or --sweep.")
    if args.dry_run or args.output is None:
        writes_none = "--dry-run" if args.dry_run else "--sweep without -o"
        judging = ("evaluate", "report", "eval_dataset", "prompts", "max_drop", *ScoringOptions.__annotations__)
        for flag in (*judging, "sweep" if args.dry_run else "save_plan"):
            if getattr(args, flag):
                raise WcompressError(f"{writes_none} writes no model, so `{flag}` cannot go with it.")


def _mode(args: Namespace) -> str | None:
    if args.mode is not None:
        if args.weight_format or args.sym:
            raise WcompressError("--mode says all that --weight-format and --sym do. Give one or the other.")
        return str(args.mode)
    if args.weight_format is None and not args.sym:
        return None
    return mode_of(args.weight_format, args.sym, args.for_device)


def _rule(text: str) -> Rule:
    if not (match := _RULE.fullmatch(text)):
        raise WcompressError(
            f"--rule {text!r} must be PATTERN=MODE or PATTERN=MODE:GROUP, as in down_proj=int4_sym:32."
        )
    return Rule(match["pattern"].strip(), match["mode"], int(match["size"]) if match["size"] else None)
