"""What a card takes over from the original's, and keeping that one."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from ...ir.ownership import CARD, is_own
from ...primitives.errors import WcompressError
from ...sources.place import Place
from ...sources.request import id_in_the_cache
from ...system.text import read_text

MARK = "<!-- This model card was written by wcompress. -->"
_INHERITED = ("license", "license_name", "license_link", "language")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,100000}?)\n---", re.DOTALL)
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?", re.ASCII)
_MAX_CHARACTERS = 8_000_000


@dataclass(frozen=True)
class Original:
    hub_id: str | None = None
    fields: dict[str, str | list[str]] = field(default_factory=dict)  # of its front matter, those that still hold
    card_is_ours: bool = False  # and as it was written, so that nothing is lost with it

    @classmethod
    def at(cls, place: Place) -> "Original":
        file, content = place.fetch_card(), ""
        with suppress(WcompressError):
            content = read_text(file, _MAX_CHARACTERS) if file else ""
        stated = _front_matter(content)
        fields = {name: stated[name] for name in _INHERITED if _is_text(stated.get(name))}
        hub_id = place.repository.id if place.repository else id_in_the_cache(place.path)
        if file is None or MARK not in content:
            return cls(hub_id, fields)
        base = stated.get("base_model")
        inherited = base if isinstance(base, str) and _HUB_ID.fullmatch(base) else None
        return cls(hub_id or inherited, fields, is_own(file.parent, CARD))

    def make_way_in(self, draft: Path) -> None:
        """Its card, if that was copied with the model, takes another name."""
        for file in [file for file in draft.iterdir() if file.name.lower() == CARD.lower()]:
            if self.card_is_ours and file.name == CARD:
                file.unlink()
            else:
                names = (draft / f"README.original{f'-{n}' * (n > 1)}.md" for n in count(1))
                file.rename(next(name for name in names if not name.exists()))


def _front_matter(content: str) -> dict[str, Any]:
    """Every value is read as text, since Norwegian's code "no" would else be a switch."""
    if not (found := _FRONT_MATTER.match(content)):
        return {}
    import yaml

    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(stated := yaml.load(found[1], yaml.BaseLoader), dict):
            return stated
    return {}


def _is_text(value: object) -> bool:
    return bool(value) and all(isinstance(each, str) for each in (value if isinstance(value, list) else [value]))
