"""`wcompress bench`."""

from argparse import Namespace

from ..bench.results import Results, Settings
from ..core.checks import checked_group_size
from ..core.weight import PER_CHANNEL
from ..primitives.errors import WcompressError, whole_number
from ..primitives.formats import Scheme, format_of
from ..primitives.parallel import usable_cores


def run(args: Namespace) -> Results:
    fmt = format_of(args.mode, "--mode")
    usual_size = PER_CHANNEL if fmt.bits == 8 else 64 if args.model else 128
    size = checked_group_size(args.group_size, "--group-size") or usual_size
    scheme = Scheme(fmt, None if size == PER_CHANNEL else size)
    threads = usable_cores() if args.threads is None else whole_number(args.threads, "--threads")
    repeats = (3 if args.model else 7) if args.repeats is None else whole_number(args.repeats, "--repeats")
    settings = Settings(scheme=scheme, only=args.only, device=args.device, threads=threads, repeats=repeats)
    if args.scaling:
        others = (args.accuracy, args.archive, args.checkpoint, args.dataset, args.eval_dataset, args.device)
        if args.model is None or any(others) or args.shapes or args.dtypes:
            raise WcompressError(
                "--scaling needs --model, and goes only with --mode, --group-size, --only, --threads and --repeats."
            )
        from ..bench.scaling import bench_scaling

        return bench_scaling(args.model, settings)
    if args.checkpoint and not args.accuracy:
        others = (args.model, args.archive, args.eval_dataset, args.shapes, args.dtypes, args.device)
        if any(others) or args.repeats:
            raise WcompressError("--checkpoint goes only with --mode, --group-size, --dataset, --only and --threads.")
        from ..bench.large import bench_checkpoint

        return bench_checkpoint(args.checkpoint, settings, args.dataset)
    if (args.dataset or args.eval_dataset) and not args.accuracy:
        raise WcompressError("--dataset and --eval-dataset are for --accuracy. Pass that too.")
    if args.accuracy and (args.model is None or args.device or args.repeats):
        raise WcompressError("--accuracy needs --model, and runs each contender once on the CPU.")
    if args.archive:
        if args.model is None or args.accuracy or args.shapes or args.dtypes or args.device or args.group_size:
            raise WcompressError("--archive needs --model, and goes only with --only, --threads and --repeats.")
        from ..bench.archive import bench_archive

        return bench_archive(args.model, settings)
    if args.model is None:
        from ..bench.primitives import bench_primitives

        return bench_primitives(settings, args.shapes, args.dtypes)
    if args.shapes or args.dtypes:
        raise WcompressError("--shapes and --dtypes are for the primitives, so they cannot go with --model.")
    if args.accuracy:
        from ..bench.accuracy import bench_accuracy

        return bench_accuracy(args.model, settings, args.dataset, args.eval_dataset, args.checkpoint)
    from ..bench.model import bench_model

    return bench_model(args.model, settings)
