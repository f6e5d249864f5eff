"""`wcompress evaluate`."""

from argparse import Namespace

from ..api.evaluate import EvaluateKeywords, compare, evaluate
from ..core.comparison import Comparison
from ..core.evaluation import Evaluation


def run(args: Namespace) -> Evaluation | Comparison:
    options = {name: value for name, value in vars(args).items() if name in EvaluateKeywords.__annotations__}
    first, *others = args.compressed
    return compare(args.original, args.compressed, **options) if others else evaluate(args.original, first, **options)
