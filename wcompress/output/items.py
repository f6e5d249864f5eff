"""The parts of a page that show requirements, and the items that broke."""

from collections.abc import Iterable, Mapping, Sequence

from ..core.evaluation import Evaluation
from ..core.requirements import Checked
from ..core.scores import Broken, what_broke_most
from .markup import Markup, section, tag

_OPEN_ITEMS = 5


def requirement_list(checks: Sequence[Checked]) -> Markup | None:
    lines = [tag("li", str(each), class_="passed" if each.passed else "failed") for each in checks]
    return tag("ul", lines, class_="checks") if lines else None


def broken_items(builds: Mapping[str, Evaluation]) -> Markup | None:
    """Each item once, with the reply of every build that it broke in."""
    found: dict[tuple[str, int], dict[str, Broken]] = {}
    for name, evaluation in builds.items():
        for each in evaluation.broken:
            found.setdefault((each.task, each.item), {})[name] = each
    if not found:
        return None
    blocks = [_item(own) for own in sorted(found.values(), key=lambda own: -len(own))]
    rest = blocks[_OPEN_ITEMS:]
    folded = tag("details", tag("summary", f"{len(rest):,} more"), rest) if rest else None
    most = [f"{name}: {line}." for name, each in builds.items() if (line := what_broke_most(each.broken))]
    notes = ["The original did better on each of these, and a build is shown where it did worse.", *most]
    return section("Items that broke", [tag("p", note, class_="note") for note in notes], blocks[:_OPEN_ITEMS], folded)


def _item(by_build: Mapping[str, Broken]) -> Markup:
    first = next(iter(by_build.values()))
    sides = [("expected", first.expected or None), ("original", first.original)]
    sides += [(name, each.compressed) for name, each in by_build.items()]
    title = tag("small", f"Item {first.item:,} of {first.task}")
    return tag("article", title, tag("p", first.prompt, class_="prompt"), side_by_side(sides))


def side_by_side(sides: Iterable[tuple[str, str | None]]) -> Markup:
    texts = [
        tag("div", tag("small", side), tag("p", text), class_="answer") for side, text in sides if text is not None
    ]
    return tag("div", texts, class_="sides")
