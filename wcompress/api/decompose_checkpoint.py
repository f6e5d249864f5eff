"""From a model's files to a decomposed model's: all that `wcompress decompose` does."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import openvino as ov

from ..core.options import IgnoredScope
from ..core.plan import Plan
from ..core.report import Report
from ..core.scope import compiled, names_of
from ..decomposition.graph import GraphNetwork
from ..decomposition.job import DecompositionJob, then_compressed
from ..decomposition.request import DecompositionRequest
from ..frameworks.openvino.target import GraphTarget
from ..primitives.errors import WcompressError
from ..quantization.job import prepare
from ..quantization.pipeline import compress
from ..resources.job import Resources
from .keywords import Call
from .open import open_input
from .outputs import OutputRequest
from .writing import CheckpointResult, record_of, save_plan, write_model


def decompose_checkpoint(
    request: DecompositionRequest,
    ignored: Sequence[str],
    rounding: Call | None,
    outputs: OutputRequest,
    prefers_speed: bool = False,
) -> Plan | CheckpointResult:
    """It gives the plan if `outputs` names no model. With `rounding`, the weights are then compressed too.

    If it `prefers_speed`, the model is also rounded with no factors, and that is written unless they are faster.
    """
    source = outputs.source
    for pattern in ignored:
        compiled(pattern)
    with (
        outputs.work.held() if outputs.model else nullcontext() as work,
        open_input(outputs, work.scratch if work else None, defers=False) as read,
    ):
        parts, files = read.parts, read.source.files
        target = GraphTarget(parts, files.folder, source.trust_remote_code)
        job = DecompositionJob(GraphNetwork(target), replace(request, scope=_scope_of(target, ignored)))
        if outputs.model is None:
            plan = job.plan()
            save_plan(outputs, plan)
            return plan

        def rounded(own: Mapping[str, ov.Model], call: Call) -> tuple[GraphTarget, Report]:
            target = GraphTarget(dict(own), files.folder, source.trust_remote_code, read.source.label)
            asked = replace(call.compression, is_timed_later=True)
            return target, compress(prepare(target, asked, Resources.local(call.execution.open_engine())))

        whole = {name: part.clone() for name, part in parts.items()} if prefers_speed else {}
        report = job.run()
        plan = Plan(report.weights)
        if rounding is not None:
            target, of_rounding = rounded(parts, rounding)
            report = then_compressed(job.measured_again(report), of_rounding)
        if rounding is not None and prefers_speed:
            alone, of_alone = rounded(whole, rounding)
            speed = job.speed_over(*whole.values())
            note = f"On the {request.device} that made it, int8 with factors is"
            if speed is not None and speed.shown > 1:
                note += f" {speed.ratio:.2f} times ({speed.interval}) as fast as int8 alone."
            else:
                note += " no faster than int8 alone. So it has no factors."
                target, report, plan = alone, of_alone, Plan(of_alone.weights)
            report = replace(report, notes=(*report.notes, note))
        return write_model(outputs, record_of(source, read.source, report), plan, read, target)


def _scope_of(target: GraphTarget, patterns: Sequence[str]) -> IgnoredScope:
    """As in a rule, a pattern is searched for anywhere in the name of a weight or of a node that reads it."""
    names = []
    for pattern in patterns:
        found = [weight.name for weight in target.weights if any(map(compiled(pattern).search, names_of(weight)))]
        if not found:
            raise WcompressError(f"`ignore` {pattern!r} matches no weight. `wcompress inspect` lists them.")
        names += found
    return IgnoredScope(names)
