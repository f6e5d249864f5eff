"""HTML in which anything that is not markup already is escaped."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    """Built by `tag`, or part of the package."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`class_` gives class and `data_x` gives data-x. A child may be a list, and None is left out."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>{_joined(children)}</{name}>")


def _joined(children: Iterable[object]) -> str:
    return "".join(
        child if isinstance(child, Markup) else _joined(child) if isinstance(child, list) else escape(str(child))
        for child in children
        if child is not None
    )


def table(header: Iterable[str], rows: Iterable[Iterable[object]], class_: str = "") -> Markup:
    head = tag("thead", tag("tr", [tag("th", name) for name in header]))
    body = tag("tbody", [tag("tr", [tag("td", cell) for cell in row]) for row in rows])
    return tag("div", tag("table", head, body, class_=class_), class_="scroll")


def section(title: str, *content: object) -> Markup:
    return tag("section", tag("h2", title), *content)
