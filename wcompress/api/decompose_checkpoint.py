"""From a model's files to a decomposed model's: all that `wcompress decompose` does."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from ..core.options import IgnoredScope
from ..core.plan import Plan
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
    request: DecompositionRequest, ignored: Sequence[str], rounding: Call | None, outputs: OutputRequest
) -> Plan | CheckpointResult:
    """It gives the plan if `outputs` names no model. With `rounding`, the weights are then compressed too."""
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
        report = decomposed = job.run()
        if rounding is not None:
            target = GraphTarget(parts, files.folder, source.trust_remote_code, read.source.label)
            resources = Resources.local(rounding.execution.open_engine())
            rounded = compress(prepare(target, rounding.compression, resources))
            report = then_compressed(job.measured_again(decomposed), rounded)
        record = record_of(source, read.source, report)
        return write_model(outputs, record, Plan(decomposed.weights), read, target)


def _scope_of(target: GraphTarget, patterns: Sequence[str]) -> IgnoredScope:
    """As in a rule, a pattern is searched for anywhere in the name of a weight or of a node that reads it."""
    names = []
    for pattern in patterns:
        found = [weight.name for weight in target.weights if any(map(compiled(pattern).search, names_of(weight)))]
        if not found:
            raise WcompressError(f"`ignore` {pattern!r} matches no weight. `wcompress inspect` lists them.")
        names += found
    return IgnoredScope(names)
