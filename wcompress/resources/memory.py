"""Estimates the memory that a job needs, before it starts. Pages that a file backs are not counted."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..algorithms.layer import Method
from ..algorithms.sensitivity import BLOCK_ROWS
from ..core.solution import SharedInput
from ..core.weight import OUTER_ROLES, Role, WeightInfo
from ..primitives.errors import WcompressError
from ..system.memory import available_memory, free_swap, total_memory
from ..system.terminal import size_text

MOST_FLOAT_VALUES = 400_000_000  # of a model that samples text as it is; a larger one does so in int8
_MOST_INT8_VALUES = 1_000_000_000  # and a still larger one in int4

_PROCESS = 150e6
_RUNTIME = 150e6  # OpenVINO's CPU plugin, and a tokenizer
_FOR_EACH_WEIGHT = 300e3  # the nodes around it, in the graph and its copies
_THREAD = 30e6
_THREAD_FOR_AN_INPUT = 12e3  # under GPTQ, which holds several copies of a piece's rows
_BATCH_TOKENS = 1024
_SEGMENT_VALUES = 1 << 25
_COMPARED_VALUES, _COMPARED_COPIES = 1 << 24, 6  # of the states and logits that a comparison holds
_JUDGED_TOKENS = 128, 1024  # the fewest and the most
_USUAL_ALLOWANCE = 6e8  # for activations; what spills is still in the system's cache, if there is room


@dataclass(frozen=True)
class MemoryEstimate:
    size: float
    purpose: str
    advice: str


def _base(weights: Sequence[WeightInfo], runs: bool) -> float:
    return _PROCESS + runs * _RUNTIME + len(weights) * _FOR_EACH_WEIGHT


def _largest(weights: Sequence[WeightInfo]) -> int:
    return max((weight.count for weight in weights), default=0)


def _computed(weights: Sequence[WeightInfo]) -> int:
    """The float values that reading these weights makes. A compressed one gives float32."""
    return sum(4 * w.count if w.is_compressed else w.stored_bytes for w in weights if w.is_computed)


def _compiled(weights: Sequence[WeightInfo]) -> int:
    """What a model that is compiled whole holds of them."""
    return _computed([weight for weight in weights if not weight.is_compressed])


def _widest_output(weights: Sequence[WeightInfo]) -> int:
    return max((weight.count // weight.reduction for weight in weights if weight.count), default=1)


def most_judged_tokens(weights: Sequence[WeightInfo]) -> int:
    """Of a check that holds all their logits at once."""
    return min(max(_COMPARED_VALUES // _widest_output(weights), _JUDGED_TOKENS[0]), _JUDGED_TOKENS[1])


def for_min_max(weights: Sequence[WeightInfo]) -> MemoryEstimate:
    """A weight's codes."""
    size = max((weight.count + _computed([weight]) for weight in weights), default=0)
    return MemoryEstimate(_base(weights, False) + size, "Compressing the largest weight", "")


def for_refining(
    weights: Sequence[WeightInfo], groups: Sequence[SharedInput], method: Method, threads: int
) -> MemoryEstimate:
    def of(group: SharedInput) -> float:
        whole, width = sum(weight.count for weight in group.weights), group.weights[0].reduction
        experts = len(next(group.runs(with_hessians=method.gptq)))
        values = whole * experts // group.experts
        # GPTQ runs a group at a time. A segment's weights are float32.
        runs = 4.5 * max(values, 0 if method.gptq else min(_SEGMENT_VALUES, sum(weight.count for weight in weights)))
        if group.weights[0].role in OUTER_ROLES:  # its input is all that is computed
            runs = values
        if group.experts > 1:  # the codes of each run, and of all of them joined
            runs += 1.5 * whole
        runs += _computed(group.weights) * 2  # one group's may still be rounded while the next one's are read
        batch = 4 * _BATCH_TOKENS * (values // width + experts * width)
        if not method.gptq:
            return runs + batch + threads * _THREAD
        hessians = (13 + 4 * method.is_thorough) * experts * width**2  # each also damped, factored and laid out
        return runs + batch + 4 * values + hessians + threads * _THREAD_FOR_AN_INPUT * width * (1 + method.gradients)

    size = _base(weights, True) + max(map(of, groups), default=0)
    return MemoryEstimate(size, "Calibrating the largest block", "lower the effort")


def for_checking(weights: Sequence[WeightInfo], method: Method) -> MemoryEstimate:
    tokens = most_judged_tokens(weights) if method.gptq else _JUDGED_TOKENS[0]
    tied = (w for w in weights if w.role == Role.EMBEDDING and any(each.type == "MatMul" for each in w.operations))
    copies = 12 * _largest(list(tied)) * method.gptq  # in f32: as it was, as it is rounded, and the runtime's
    size = _base(weights, True) + copies + 4 * _COMPARED_COPIES * tokens * _widest_output(weights)
    return MemoryEstimate(size, "Checking the result", "lower the effort")


def for_allocating(weights: Sequence[WeightInfo]) -> MemoryEstimate:
    """A trial holds a weight as it was and as it is rounded, and the runtime copies both."""
    size = _base(weights, True) + 14 * _largest(weights) + max((_computed([w]) for w in weights), default=0)
    return MemoryEstimate(size, "Measuring each weight's effect", "give a mode, not a size")


def for_gradients(weights: Sequence[WeightInfo], groups: Sequence[SharedInput]) -> MemoryEstimate:
    """A segment is at most two groups in a row, each laid out for both ways. A head goes in pieces."""
    inner = [group for group in groups if group.weights[0].role not in OUTER_ROLES]

    def of(group: SharedInput) -> float:
        values, width = sum(weight.count for weight in group.weights), group.weights[0].reduction
        batch = 4 * _BATCH_TOKENS * (values // width + group.experts * width)
        return (13 + 5 * (group.experts > 1)) * values + 4 * batch + _computed(group.weights)

    segment = max((sum(map(of, inner[start : start + 2])) for start in range(len(inner))), default=0)
    head = 4 * _COMPARED_COPIES * min(_COMPARED_VALUES, _BATCH_TOKENS * _widest_output(weights))
    return MemoryEstimate(_base(weights, True) + max(segment, head), "The backward pass", "")


def most_cached_values(weights: Sequence[WeightInfo]) -> int:
    """In the key-value cache, while text is sampled. Unbounded, it may outgrow the weights."""
    return max(1 << 28, sum(weight.count for weight in weights) // (3 if sampling_bits(weights) == 4 else 6))


def sampling_bits(weights: Sequence[WeightInfo]) -> int:
    """Of a model that is too large to sample text as it is."""
    return 8 if sum(weight.count for weight in weights) <= _MOST_INT8_VALUES else 4


def for_sampling(weights: Sequence[WeightInfo]) -> MemoryEstimate:
    """The whole model as float32, or compressed beside the runtime's copy of that and the cache."""
    count = sum(weight.count for weight in weights)
    compressed = (2.3 if sampling_bits(weights) == 8 else 1.4) * count + 1.5 * most_cached_values(weights)
    size = _base(weights, True) + (compressed if count > MOST_FLOAT_VALUES else 4.5 * count + _compiled(weights))
    return MemoryEstimate(size, "Sampling text from the whole model", "lower the effort, or give a decoder a `dataset`")


def for_comparing(weights: Sequence[WeightInfo], argument: str | None) -> MemoryEstimate:
    """Two models run in segments, one after the other. `argument` asked for that, as the message should spell it."""
    # Heads and embeddings are read a few rows at a time, and stacks a few experts.
    whole = max((w.count for w in weights if w.role not in (*OUTER_ROLES, Role.EXPERT)), default=0)
    segment = 4.5 * max(whole, min(_SEGMENT_VALUES, sum(weight.count for weight in weights)))
    computed = 2 * max((_compiled([weight]) for weight in weights), default=0)
    widest = max((max(weight.reduction, weight.count // weight.reduction) for weight in weights), default=0)
    size = _base(weights, True) + segment + computed + 4 * _COMPARED_COPIES * min(_COMPARED_VALUES, 8192 * widest)
    purpose = "Comparing the two models" + (f" for {argument}" if argument else "")
    return MemoryEstimate(size, purpose, f"leave out {argument}" if argument else "")


def for_running(weights: Sequence[WeightInfo]) -> float:
    """A whole model. The runtime lays out a copy of each weight, and on some processors widens a float one."""
    copies = sum(w.stored_bytes * 1.25 if w.is_compressed else w.count * 4.25 for w in weights)
    return _base(weights, True) + copies + _compiled(weights)


def activation_bytes(groups: Sequence[SharedInput], tokens: int) -> float:
    """Between two segments: the widest input, and a residual stream that is about as wide as the narrowest."""
    widths = [group.experts * group.weights[0].reduction for group in groups] or [0]
    return 4.0 * tokens * (max(widths) + 2 * min(widths))


def gradient_bytes(groups: Sequence[SharedInput], tokens: int) -> float:
    """The stream after every second group, which gives way to the moments as the pass goes backward."""
    weights = [weight for group in groups for weight in group.weights if weight.role == Role.LINEAR]
    moments = sum((rows := weight.count // weight.reduction) * min(rows, 2 * BLOCK_ROWS) for weight in weights)
    return max(2.0 * moments, 4.0 * tokens * len(groups) / 2 * min((weight.reduction for weight in weights), default=0))


@dataclass(frozen=True)
class Memory:
    limit: float | None  # the caller's
    total: float
    free: float

    @classmethod
    def now(cls, limit: float | None) -> "Memory":
        total = total_memory()
        return cls(limit, total, min(available_memory() + _PROCESS, total) + free_swap())

    @property
    def most(self) -> float:
        """What a run may ever use. It does not change from run to run, so that the result does not either."""
        return min(self.limit or self.total, self.total)

    def check(self, estimate: MemoryEstimate) -> None:
        start, other = (
            f"{estimate.purpose} needs about {size_text(estimate.size)} of memory",
            estimate.advice and f", or {estimate.advice}",
        )
        if self.limit is not None and estimate.size > self.limit:
            raise WcompressError(f"{start}, but `max_memory` is {size_text(self.limit)}. Raise it{other}.")
        if estimate.size > self.free:
            raise WcompressError(f"{start}, but only {size_text(self.free)} is free. Free some{other}.")

    def left_beside(self, estimate: MemoryEstimate) -> float:
        room = min(self.limit or estimate.size + _USUAL_ALLOWANCE, self.free)
        return max(0.0, room - estimate.size)
