"""`wcompress adapter`."""

from argparse import Namespace

from ..api.adapter import Converted, convert_adapter


def run(args: Namespace) -> Converted:
    return convert_adapter(args.source, args.model, args.output, args.force, args.trust_remote_code)
