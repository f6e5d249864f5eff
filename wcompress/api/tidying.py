"""Every command begins by removing what killed runs left in the places that it is about to use."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..resources.abandoned import remove_abandoned_work
from ..system.exchange import undo_exchange
from ..system.leftovers import remove_leftovers
from ..system.places import real


def tidy(inputs: Sequence[str | Path], outputs: Sequence[Path], work_dir: Path | None) -> None:
    for given in inputs:
        undo_exchange(real(given))
    places = {place for output in map(real, outputs) for place in (output, output.parent)}
    places |= {real(work_dir)} if work_dir else set()
    with suppress(FileNotFoundError):  # there may be nowhere to write at all
        places.add(Path(tempfile.gettempdir()))
    for place in places:
        remove_leftovers(place, inputs)
        remove_abandoned_work(place, inputs)
