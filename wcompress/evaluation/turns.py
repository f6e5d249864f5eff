"""Times models in turns, each in a process of its own, so that a busy moment slows them alike."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from ..algorithms.intervals import LEAST_TURNS
from ..ir.streamed import save_ir
from ..runtime.model import LoadedModel
from ..sources.jobs import outcome_in
from ..system.children import child_process
from ..system.leftovers import temporary_folder
from ..system.pages import Span
from ..system.terminal import activity
from .workload import TOLD, Stage, StoredPart, Turn, write_order

_MOST_TURNS = 40
_SECONDS = 2.0  # for each model; after so long, only the turns that an interval needs are taken
_LONG_TURN = 120.0  # seconds of one model with its loading, past which the first turn must do


def in_turns(
    models: Mapping[int, LoadedModel], stages: Sequence[Stage], device: str
) -> tuple[dict[int, list[Turn]], dict[int, str]]:
    """The turns of each model, and why any failed. The first turn only warms up, unless it is very long."""
    turns, failures = {key: list[Turn]() for key in models}, dict[int, str]()
    with ExitStack() as stack, activity("Timing"):
        processes, longest = dict[int, "subprocess.Popen[str]"](), 0.0

        def take_a_turn(key: int) -> None:
            if isinstance(turn := failures.get(key) or _turn_of(processes[key]), Turn):
                turns[key].append(turn)
            else:
                failures[key], turns[key] = turn, []

        for key, model in models.items():
            folder = stack.enter_context(temporary_folder())
            write_order(folder, device, _stored_parts(model, stages, folder), stages)
            process = child_process(f"{__package__}.timing_process", str(folder), listens=True)
            processes[key], started = stack.enter_context(process), time.perf_counter()
            take_a_turn(key)
            longest = max(longest, time.perf_counter() - started)
        if longest > _LONG_TURN:
            return turns, failures
        deadline, order = time.perf_counter() + _SECONDS * len(models), list(models)
        for count in range(_MOST_TURNS):
            if count >= LEAST_TURNS and time.perf_counter() > deadline:
                break
            for key in order if count % 2 else reversed(order):  # whoever follows another may find the caches cold
                take_a_turn(key)
    return {key: own[1:] for key, own in turns.items()}, failures


def _turn_of(process: "subprocess.Popen[str]") -> Turn | str:
    """Or else why it failed."""
    assert process.stdin is not None
    assert process.stdout is not None
    with suppress(OSError):
        os.write(process.stdin.fileno(), b"\n")  # unbuffered, so that nothing is left to send to a process that ended
    others = []
    for line in process.stdout:
        if line.startswith(TOLD):
            return msgspec.json.decode(line.removeprefix(TOLD), type=Turn)
        others.append(line)
    return outcome_in(others, process).failure or "its process ended"


def _stored_parts(loaded: LoadedModel, stages: Sequence[Stage], folder: Path) -> dict[str, StoredPart]:
    used = dict.fromkeys(part for stage in stages for part, _ in stage.calls)
    return {part: _stored(loaded, part, folder / f"{index}.xml") for index, part in enumerate(used)}


def _stored(loaded: LoadedModel, part: str, spare: Path) -> StoredPart:
    """Its own file, unless it has none or its weights are computed."""
    if (files := loaded.files) is not None:
        name = part if len(files.parts) > 1 else next(iter(files.parts))
        links = files.links.get(name, ())
        if len(spans := [link for link in links if isinstance(link, Span)]) == len(links):
            return StoredPart(str(files.parts[name]), spans)
    save_ir(loaded.parts[part], spare)
    return StoredPart(str(spare))
