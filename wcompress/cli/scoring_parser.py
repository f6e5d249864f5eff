"""The flags of every command that scores a model against the right answers."""

from argparse import ArgumentParser

from .paths import path


def add_scoring_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("scoring against the right answers")
    group.add_argument("--answer-field", metavar="NAME", help="the field or column that holds the right answer")
    group.add_argument("--match", help="exact, number, pattern, json, schema or chrf (default: found from the answers)")
    group.add_argument("--system", metavar="TEXT", help="a system message for every prompt")
    group.add_argument("--max-new-tokens", type=int, metavar="N", help="of a reply (default: 512)")
    group.add_argument(
        "--tasks",
        action="append",
        metavar="NAMES",
        help="of lm-evaluation-harness, as in arc_easy,gsm8k, or a YAML file",
    )
    group.add_argument(
        "--require",
        action="append",
        metavar="RULE",
        help='such as "accuracy>=-2%%" or "kl<0.1"; if it is not met, the exit status is 3 (repeatable)',
    )
    group.add_argument("--junit", type=path, metavar="FILE", help="write how the requirements turned out as JUnit XML")
