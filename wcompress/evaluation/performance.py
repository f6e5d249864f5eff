"""Speed and peak memory at the runtime's default settings."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..core.evaluation import Evaluation
from ..core.measures import Latency, Performance
from ..core.speed import Speedup
from ..core.verdict import counted
from ..primitives.backends.openvino.devices import hardware_of
from ..primitives.parallel import usable_cores
from ..system.timing import typical
from .pair import COMPRESSED, NAMES, ORIGINAL, Pair
from .turns import in_turns
from .workload import FURTHER_TOKEN, Stage, Turn


def with_performance(
    evaluations: Sequence[Evaluation], pairs: Sequence[Pair], stages: Sequence[Stage]
) -> list[Evaluation]:
    """The pairs share their original, which is model 0. Each build is the one after its pair's index."""
    stages, device = sorted(stages, key=lambda stage: stage.is_batched), pairs[0].request.device
    models = [pairs[0].original, *(pair.models[COMPRESSED] for pair in pairs)]
    company = list(_company(pairs))
    sittings = dict.fromkeys(sitting for both in company for sitting in both if sitting)
    timed = {sitting: in_turns({key: models[key] for key in sitting}, stages, device) for sitting in sittings}
    results = []
    for build, (evaluation, pair, both) in enumerate(zip(evaluations, pairs, company, strict=True), 1):
        turns = []
        for side, key in ((ORIGINAL, 0), (COMPRESSED, build)):
            found, failures = timed.get(both[side], ({}, {}))
            turns.append(found.get(key, []))
            if key in failures:
                pair.notes.append(
                    f"The {NAMES[side]} failed at the runtime's default settings: {failures[key].rstrip('.')}."
                )
        results.append(_with_turns(evaluation, stages, turns[0], turns[1], took_turns=both[0] == both[1]))
    return results


def _company(pairs: Sequence[Pair]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """For each pair, the models that its original and its build are timed among: as many as fit in memory at once."""
    everyone = tuple(range(len(pairs) + 1))
    all_fit = pairs[0].needs[ORIGINAL] + sum(pair.needs[COMPRESSED] for pair in pairs) <= pairs[0].room
    for build, pair in enumerate(pairs, 1):
        if all_fit or sum(pair.needs) <= pair.room:
            yield (everyone, everyone) if all_fit else ((0, build), (0, build))
        else:
            sides = list(pair.sides_that_run_whole("it was not timed"))
            yield (0,) * (ORIGINAL in sides), (build,) * (COMPRESSED in sides)


def _with_turns(
    evaluation: Evaluation, stages: Sequence[Stage], before: Sequence[Turn], after: Sequence[Turn], took_turns: bool
) -> Evaluation:
    timings: dict[bool, list[Latency]] = {False: [], True: []}
    for index, stage in enumerate(stages):
        old, new = _times(before, index), _times(after, index)
        if old and new and took_turns and len(old) == len(new):
            original, compressed = typical(np.array([old, new]).T)
            timings[stage.is_batched].append(Latency(stage.name, original, compressed, Speedup.of(old, new)))
        elif old and new:
            timings[stage.is_batched].append(Latency(stage.name, statistics.median(old), statistics.median(new)))
    precisions = " and ".join(
        dict.fromkeys(turns[0].precision for turns in (before, after) if turns and turns[0].precision)
    )
    setup = [
        hardware_of(evaluation.device),
        counted(usable_cores(), "thread") * (evaluation.device == "CPU"),
        precisions,
    ]
    return replace(
        evaluation,
        latency=tuple(timings[False]),
        throughput=tuple(timings[True]),
        timed_on=", ".join(filter(None, setup)) if before or after else None,
        original_performance=_performance(stages, before),
        compressed_performance=_performance(stages, after),
    )


def _times(turns: Sequence[Turn], stage: int) -> list[float]:
    return [ms for turn in turns if (ms := turn.milliseconds[stage]) is not None]


def _performance(stages: Sequence[Stage], turns: Sequence[Turn]) -> Performance | None:
    if not turns:
        return None
    names, peak = [stage.name for stage in stages if not stage.is_batched], turns[0].peak_memory_bytes
    times = [statistics.median(_times(turns, index)) for index in range(len(names))]
    if FURTHER_TOKEN in names:
        return Performance(peak, tokens_per_second=1e3 / times[names.index(FURTHER_TOKEN)], first_token_ms=times[0])
    # How often each part of a pipeline runs for one item is not known.
    return Performance(peak, items_per_second=1e3 / times[0] if len(names) == 1 else None)
