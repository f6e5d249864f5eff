"""One request on one model, with all that is decided before any weight is read."""

import math
import time
from dataclasses import dataclass, replace

from ..algorithms.layer import Method
from ..core.solution import SharedInput
from ..core.target import Target
from ..core.weight import WeightInfo
from ..data.dataset import Data, counted
from ..data.rows import by_rows
from ..primitives.formats import Scheme
from ..resources import memory as estimates
from ..resources.job import Resources
from .calibration.calibrate import Calibration, adapter_for
from .facts import Facts
from .minmax import schemes_of
from .planner import IGNORED, Choices, Draft, draft_choices
from .request.compression import CompressionRequest
from .request.recipe import Recipe
from .rounded import keeps_codes
from .strategy import Strategy, choose_strategy, is_coarse, may_run_model


@dataclass(frozen=True)
class Job:
    target: Target
    request: CompressionRequest
    recipe: Recipe  # the request's, as it applies to this model
    draft: Draft
    weights: list[WeightInfo]  # that may be compressed
    groups: list[SharedInput]  # of those, if the model may be run
    facts: Facts
    strategy: Strategy
    calibration: Calibration
    resources: Resources
    started: float
    static: list[WeightInfo]  # whose inputs may be rounded too

    @property
    def unrounded_weights(self) -> list[WeightInfo]:
        """Those whose values no stage reads, though the caller has not asked to skip them."""
        choices = self.draft.choices.items()
        kept = (weight for weight, choice in choices if not choice.scheme and choice.note != IGNORED)
        return [weight for weight in kept if not weight.is_compressed]


def prepare(target: Target, request: CompressionRequest, resources: Resources) -> Job:
    started = time.perf_counter()
    if request.recipe.prefers_speed:
        from .preference import for_speed  # it imports OpenVINO, which a Torch module does without

        request = replace(request, recipe=for_speed(target, request.recipe))
    recipe = request.recipe.for_target(target)
    draft = draft_choices(target, recipe, request.stored)
    static: list[WeightInfo] = []
    if recipe.is_static:
        from .static_layers import with_static_layers  # likewise

        draft, static = with_static_layers(target, draft, recipe)
    free = {weight for weight in draft.free if request.allocates or not weight.is_compressed}
    weights = [weight for weight, choice in draft.choices.items() if choice.scheme or weight in free]
    rounded, engine = to_round(target, draft.choices), resources.engine
    facts = Facts(
        values=sum(weight.count for weight in target.weights),
        inputs=sum(weight.reduction for weight in target.weights),
        judged_tokens=estimates.most_judged_tokens(target.weights),
        is_graph=target.kind == "graph",
        has_state=target.has_state,
        rounds_below_8_bits=any(not each.format.is_int8 for each in rounded.values()),
        is_coarse=is_coarse(rounded),
        learns_tables=recipe.format.learned,
        accelerator=engine.accelerator,
        runs_on_accelerator=(engine.backend.name == "openvino") == (target.kind == "graph"),
    )
    data: Data | None = None
    groups: list[SharedInput] = []
    if may_run_model(request, facts.rounds_below_8_bits):
        groups = adapter_for(target).groups(target, weights)
        facts, data = _with_data(target, request, facts)
        facts = replace(
            facts,
            gptq_bytes=estimates.for_refining(weights, groups, Method(gptq=True), engine.threads).size,
            backward_bytes=estimates.for_gradients(weights, groups).size,
            sampling_bytes=estimates.for_sampling(weights).size,
        )
    memory = estimates.Memory.now(resources.disk.max_memory).most if resources.disk else math.inf
    strategy = choose_strategy(replace(request, recipe=recipe), facts, memory)
    calibration = Calibration(target, strategy, facts.traits, data, request.data.tokenizer, resources)
    return Job(
        target, request, recipe, draft, weights, groups, facts, strategy, calibration, resources, started, static
    )


def to_round(target: Target, choices: Choices) -> dict[WeightInfo, Scheme]:
    """The schemes, without the weights that keep their source's codes."""
    return {weight: each for weight, each in schemes_of(choices).items() if not keeps_codes(target, weight, each)}


def _with_data(target: Target, request: CompressionRequest, facts: Facts) -> tuple[Facts, Data | None]:
    data = request.data.open()
    traits = adapter_for(target).traits_of(target, request.data.tokenizer)
    if data is None:
        return replace(facts, traits=traits), None
    data, items = counted(by_rows(data) if traits.reads_rows else data)
    return replace(facts, traits=traits, data=data.kind, items=items), data
