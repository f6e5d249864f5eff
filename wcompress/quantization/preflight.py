"""The memory and the time that a job's strategy takes. A job that the machine cannot hold is refused at once."""

from collections.abc import Iterator
from dataclasses import replace

from ..algorithms.sensitivity import GRADIENT_TOKENS
from ..core.plan import Forecast
from ..resources import memory as estimates
from ..resources.memory import MemoryEstimate
from ..resources.spill import Spill
from .job import Job
from .sizes import THOROUGH_TOKENS, DataSize
from .strategy import samples_text

# Seconds of one core, fitted to SmolLM2-135M and 1.7B on an x86-64 processor with AVX2.
_MIN_MAX_FOR_A_VALUE, _SEARCH_FOR_A_VALUE, _GPTQ_FOR_A_VALUE = 3e-9, 2.2e-8, 2.2e-6
_BRIEF_GPTQ_FOR_A_VALUE = 2.5e-7
_STATIC_FOR_A_VALUE = 7e-7  # fitted to MiniLM, ViT and ResNet-50
_RUNNING_FOR_A_WEIGHT = 0.02  # which more cores do not shorten
_GPTQ_WITHOUT_TOKENS = 0.3  # the share of its time that does not grow with the data
_BUDGET_TIMES = 2.2


def with_memory_checked(job: Job, compares_for: str | None = None, solves: bool = True) -> Job:
    """The rest of the memory goes to activations. `compares_for` is an argument for which the result is run."""
    disk, strategy = job.resources.disk, job.strategy
    assert disk is not None
    memory = estimates.Memory.now(disk.max_memory)
    memory.check(_peak(job, compares_for, solves))
    if not strategy.runs_model:
        return job
    allowance = min(map(memory.left_beside, _holding_activations(job)))
    tokens = strategy.calibration.all_tokens(job.facts.data) * (
        1 + strategy.method.is_thorough
    )  # which runs two streams
    held = estimates.activation_bytes(job.groups, tokens)
    waiting = estimates.gradient_bytes(job.groups, GRADIENT_TOKENS) * strategy.method.gradients
    scratch = max(0, held + waiting - allowance) + 2 * held  # a resume point, and its successor
    resources = replace(job.resources, spill=Spill(disk.folder.scratch, allowance), other_bytes=int(scratch))
    return replace(job, resources=resources)


def forecast(job: Job) -> Forecast:
    strategy, method = job.strategy, job.strategy.static or job.strategy.method
    steps = {
        "static int8": strategy.static,
        "rotation": method.rotate,
        "balancing": method.balance,
        "the search": method.search,
        "GPTQ": method.gptq,
        "gradients": method.gradients,
        "adapters": method.adapter_rank,
    }
    return Forecast(
        effort=strategy.effort,
        steps=tuple(filter(steps.get, steps)),
        allocates=strategy.allocation is not None,
        data=None if method.is_plain else _calibration_data(job),
        notes=strategy.notes,
        seconds=_seconds(job),
        memory_bytes=int(_peak(job, compares_for=None, solves=True).size),
    )


def _peak(job: Job, compares_for: str | None, solves: bool) -> MemoryEstimate:
    strategy, weights = job.strategy, job.weights
    stages = [estimates.for_min_max(weights)]
    if strategy.measures_kl and solves:
        compares_for = "`sweep`" if job.request.sweeps else "`prefer`" if job.recipe.prefers_speed else "`max_kl`"
        if samples_text(job.facts, DataSize(held_out=True)):
            stages.append(replace(estimates.for_sampling(weights), advice="give a decoder a `dataset`"))
    if compares_for:
        stages.append(estimates.for_comparing(weights, compares_for))
    if strategy.allocation and strategy.runs_model and job.recipe.metric is None:
        stages.append(estimates.for_allocating(weights))
    if strategy.runs_model and (solves or strategy.allocation):
        stages += [*_holding_activations(job), estimates.for_checking(weights, strategy.method)]
        stages += [estimates.for_sampling(weights)] * samples_text(job.facts, strategy.calibration)
    return max(stages, key=lambda estimate: estimate.size)


def _holding_activations(job: Job) -> Iterator[MemoryEstimate]:
    method = job.strategy.method
    yield estimates.for_refining(job.weights, job.groups, method, job.resources.engine.threads)
    if job.strategy.goes_backward or method.gradients:
        yield estimates.for_gradients(job.weights, job.groups)


def _seconds(job: Job) -> float:
    strategy = job.strategy
    for_a_value = _MIN_MAX_FOR_A_VALUE + _SEARCH_FOR_A_VALUE * (not strategy.method.is_plain)
    if strategy.method.is_brief:
        for_a_value += _BRIEF_GPTQ_FOR_A_VALUE
    elif strategy.method.gptq:
        data_share = strategy.calibration.all_tokens(job.facts.data) / THOROUGH_TOKENS
        for_a_value += _GPTQ_FOR_A_VALUE * (_GPTQ_WITHOUT_TOKENS + (1 - _GPTQ_WITHOUT_TOKENS) * data_share)
    seconds = for_a_value * sum(weight.count for weight in job.weights) / job.resources.engine.threads
    seconds += _STATIC_FOR_A_VALUE * sum(weight.count for weight in job.static) / job.resources.engine.threads
    seconds += _RUNNING_FOR_A_WEIGHT * len(job.weights) * strategy.runs_model
    return seconds * (_BUDGET_TIMES if strategy.allocation else 1)


def _calibration_data(job: Job) -> str:
    facts, size = job.facts, job.strategy.calibration
    if facts.data not in (None, "text"):
        return f"up to {size.count(facts.data, 1):,} items of the dataset"
    if facts.data:
        return f"up to {size.all_tokens(facts.data):,} tokens of the dataset"
    if not facts.traits.takes_tokens:
        return "the weights alone"
    stock = "the built-in text" if facts.traits.reads_text else "random token ids"
    source = "text that the model samples" if size.thorough and facts.traits.is_decoder else stock
    return f"up to {size.all_tokens(None):,} tokens of {source}"
