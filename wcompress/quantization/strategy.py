"""All that a run will do, decided once from the request, the facts and the memory. Every threshold stands here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ..algorithms.layer import Method
from ..core.hardware import CPU
from ..core.options import SensitivityMetric
from ..core.weight import Schemes
from ..data.dataset import HELD_OUT_EVERY
from ..system.terminal import size_text
from .facts import Facts
from .request.compression import CompressionRequest
from .sizes import DataSize

# "spread" measures which weights need smaller groups, at the size that the mode alone would give.
Allocation = Literal["budget", "ratio", "spread"]

# Models that are not decoders gain little from balancing and the search. Up to this size, GPTQ is cheap enough.
_MOST_GPTQ_VALUES, _GPTQ_ITEMS = 400_000_000, 64
# With a scale for more values than this, as NPUs like it, the search alone leaves several times the usual loss. A
# rotation and one sweep of GPTQ on few tokens win most of that back. Correction and descent would add only a tenth.
_MOST_FINE_GROUP, _BRIEF_GPTQ_TOKENS, _BRIEF_GPTQ_LENGTH = 256, 2048, 128
# Of a decoder. On larger ones the default has always won by far, and the proof would take as long as the rest.
_MOST_PROVEN_VALUES = 50_000_000
# In a larger model with no outlier, GPTQ's gain is several times the noise of so few tokens.
_CLEAR_GAIN_VALUES, _CLEAR_GAIN_TOKENS = 100_000_000, 256
# Times the error that min/max leaves. Around an outlier a few tokens decide it, so a small gain may be chance.
_MOST_ERROR_WITH_OUTLIER, _MOST_ERROR_WITH_OUTLIER_AND_GPTQ = 0.8, 2 / 3
_MOST_KEPT_INPUTS = 200_000  # of all the weights; the statistics of each take a kilobyte
# Beside the errors of 4 bits, those of bf16 are a ten-thousandth. A smaller model would gain little time by it.
_LEAST_ROUGH_VALUES = 50_000_000
_MOST_UNTIMED_VALUES = 10_000_000  # in a smaller model, the products are only a part of the time
_TIMED_BYTES_FOR_A_VALUE = 4  # a sweep times each size beside the first, and the runtime copies both
_LONG_RUN_VALUES = 1_000_000_000  # calibrating so many takes over ten seconds
# The verdict's windows. Beside GPTQ, more are cheap.
_VERDICT_LENGTH, _VERDICT_WINDOWS, _VERDICT_WINDOWS_WITH_GPTQ = 64, 2, 8
_VERDICT_ITEMS, _VERDICT_ROWS = 4, 8
_CLASSIFIED_ITEMS, _CLASSIFIED_ROWS = 32, 64  # a class is one decision, where other outputs are many numbers
# An 8-bit KV cache may add this KL divergence, or this share of what the weights cost if that is more.
_MOST_CACHE_KL, _MOST_CACHE_SHARE = 0.002, 0.05

_STATIC_WINDOWS, _STATIC_ITEMS = 64, 24
# Static int8 leaves a layer's input in floats if it causes this share of the error, within this share of the products.
LEAST_FLOAT_EFFECT, FLOAT_PRODUCTS = 0.03, {False: 0.01, True: 0.04}  # by whether the effort is `best`
_SUSPECT_INPUT_ERROR = 0.08  # of one layer's output; below it, the backward pass would double the time for nothing

OUTLIER = 500  # times a weight's typical value: beyond it, a layer's own error misleads
ROTATION_ROOM = 0.015  # the share of the compressed weights' size that the rotation's matrix may add
# Times the error without rotation. The trial sees one layer at a time and no error correction, and so overrates the
# harm: on SmolLM2-135M it finds a tenth more error, where the model's KL divergence falls by nearly as much.
MOST_ROTATION_HARM = 1.25
# Half of f16's range. A GPU can scale a larger stream down up to the next norm, but not through a rotation.
MOST_ROTATED_PEAK = 32752
# The share of min/max's error left, below which an int8 head pays for its time. A few loud inputs may make even its
# error count: in distilgpt2, that alone is a KL divergence of 0.014.
WORTH_A_HEAD = 0.3
PROOF_ITEMS = 4  # of a classifier's pictures, which are judged there by their logits
PROOF_WITHOUT_TEXT = DataSize(samples=16, tokens=_VERDICT_LENGTH, held_out=True)

_MEASURED_METRICS = set(SensitivityMetric) - {SensitivityMetric.WEIGHT_QUANTIZATION_ERROR}

NO_DATA = "With no data to prove a gain on, the weights are rounded by min/max. A dataset would lose less."
_NO_GPTQ = "GPTQ is left out"


@dataclass(frozen=True, kw_only=True)
class Strategy:
    effort: str
    method: Method
    static: Method | None = None  # for the layers whose inputs are rounded too
    adapts: bool = False  # no switch has fixed the steps, so those that prove no gain go without a warning
    always_proves: bool = False  # the result must beat min/max on the model's output, whatever its steps
    rotated_parts: tuple[str, ...] = ()  # once rotation has been tried
    allocation: Allocation | None = None
    runs_model: bool = False
    goes_backward: bool = False  # for the allocation; GPTQ's gradients are part of the method
    measures_kl: bool = False  # on held-out data, and the allocation's losses are then in that unit
    holds_out: bool = False  # every eighth item of the dataset
    keeps_stats: bool = False  # from the allocation, for the rounding
    overlaps: bool = False  # the original runs on the verdict's data meanwhile
    rough: bool = False  # the model is run with products of bf16's precision, where that is faster
    weighs_speed: bool = False  # beside the loss, in an allocation for a size
    times_sweep: bool = False
    checks_speed: bool = False  # the layers are timed, since smaller weights may not make such a model faster
    is_long: bool = False
    calibration: DataSize = DataSize()  # noqa: RUF009
    verdict: DataSize = DataSize()  # noqa: RUF009
    unmeasured: str | None = None  # why there is no verdict
    notes: tuple[str, ...] = ()  # on what is left out

    def with_rotation_of(self, parts: tuple[str, ...]) -> "Strategy":
        return replace(self, method=replace(self.method, rotate=bool(parts)), rotated_parts=parts)

    def fallbacks(self) -> Iterator[tuple["Strategy", str]]:
        """What to try in turn, each with the step that is dropped if it fails. After the last comes min/max."""
        steps = (  # those that move the weights furthest come first
            ("rotation", {"rotate": False}),
            ("GPTQ", {"gptq": False, "gradients": False}),
            ("balancing", {"balance": False}),
            ("the adapters", {"adapter_rank": 0}),
            ("the search", {"search": False}),
        )
        attempt = self
        for name, without in steps:
            if (method := replace(attempt.method, **without)) != attempt.method:
                yield attempt, name
                attempt = replace(attempt, method=method, rotated_parts=())

    def rates_inputs(self, worst_error: float, has_budget: bool) -> bool:
        """Whether a backward pass is to find the layers whose inputs should stay in floats."""
        assert self.static is not None
        return self.static.gradients and (has_budget or not self.static.is_brief or worst_error > _SUSPECT_INPUT_ERROR)

    def checks_output(self, has_outlier: bool) -> bool:
        """The check is cheap beside the whole of GPTQ, and not beside the other steps."""
        return has_outlier or self.method.is_thorough or self.always_proves

    def checked_tokens(self, values: int, has_outlier: bool) -> float:
        is_clear = values > _CLEAR_GAIN_VALUES and not (has_outlier or self.always_proves)
        return _CLEAR_GAIN_TOKENS if is_clear else math.inf

    def accepts(self, share_of_min_max: float, has_outlier: bool) -> bool:
        """Whether a result that leaves so many times min/max's error in the output is kept."""
        with_outlier = _MOST_ERROR_WITH_OUTLIER_AND_GPTQ if self.method.gptq else _MOST_ERROR_WITH_OUTLIER
        return share_of_min_max <= (with_outlier if has_outlier else 1)


def cache_may_be_bytes(cache_kl: float | None, weights_kl: float = 0, max_kl: float = math.inf) -> bool:
    """Whether the KV cache may have 8 bits. It may not unless their cost was measured."""
    if cache_kl is None or weights_kl + cache_kl > max_kl:
        return False
    return cache_kl <= max(_MOST_CACHE_KL, _MOST_CACHE_SHARE * weights_kl)


def is_coarse(schemes: Schemes) -> bool:
    narrow = [(weight, scheme) for weight, scheme in schemes.items() if scheme.format.bits < 8]
    coarse = sum(weight.count for weight, each in narrow if (each.group_size or weight.reduction) > _MOST_FINE_GROUP)
    return 2 * coarse > sum(weight.count for weight, _ in narrow)


def effort_for(request: CompressionRequest, rounds_below_8_bits: bool) -> str:
    """Min/max is the default only for int8 with nothing else asked."""
    is_careful = rounds_below_8_bits or request.sweeps or request.recipe.budget or request.data.dataset is not None
    is_careful = is_careful or request.recipe.is_static
    return request.method.effort or ("balanced" if is_careful or any(request.method.switches) else "fast")


def may_run_model(request: CompressionRequest, rounds_below_8_bits: bool) -> bool:
    """If not, the strategy needs no facts beyond the weights'."""
    is_plain = request.method.steps(effort_for(request, rounds_below_8_bits)).is_plain
    has_use_for_data = request.data.dataset is not None or request.recipe.metric in _MEASURED_METRICS
    return not is_plain or request.recipe.is_static or request.measures_kl or (request.allocates and has_use_for_data)


def choose_strategy(request: CompressionRequest, facts: Facts, memory: float = math.inf) -> Strategy:
    """`memory` is what the run may ever use. What is free now must not decide the result."""
    effort = effort_for(request, facts.rounds_below_8_bits)
    adapts = effort == "balanced" and all(each is None for each in request.method.switches)
    static = _static_method(request, facts, effort, memory) if request.recipe.is_static else None
    has_decoder = facts.traits.has_encoder or facts.traits.is_decoder
    is_all_static = static and not (facts.rounds_below_8_bits and has_decoder)
    method, notes = (Method(), []) if is_all_static else _method(request, facts, effort, adapts, memory)
    runs_model = may_run_model(request, facts.rounds_below_8_bits)
    allocation = _allocation(request, facts, method, adapts)
    goes_backward = bool(allocation) and runs_model and facts.is_graph and request.recipe.metric is None
    if (goes_backward or method.gradients) and facts.backward_bytes > memory:
        method = replace(method, gradients=False)
        goes_backward = False
        notes.append(
            f"No gradients are used. The backward pass needs about {size_text(facts.backward_bytes)} of memory."
        )
    calibration = _calibration_size(request, facts, method, effort, adapts)
    if static and is_all_static:
        calibration = _static_size(request, facts, static)
    unmixed = replace(calibration, mixes=False)
    if facts.sampling_bytes > memory and samples_text(facts, calibration) and not samples_text(facts, unmixed):
        calibration = unmixed
        needed = size_text(facts.sampling_bytes)
        notes.append(f"Calibration uses the dataset alone: adding the model's own text needs {needed} of memory.")
    holds_out = _holds_out(request, facts, method)
    unmeasured = _why_unmeasured(request, facts, effort, holds_out)
    if facts.accelerator and (left := _left_to_the_cpu(facts, method, calibration, is_measured=not unmeasured)):
        notes.append(f"This work is done on the CPU, and not on {facts.accelerator}: {', '.join(left)}.")
    times_sweep = request.sweeps and facts.is_graph and facts.traits.is_decoder
    times_sweep = times_sweep and _TIMED_BYTES_FOR_A_VALUE * facts.values <= memory
    is_slow = method.is_thorough or static is not None or request.measures_kl or samples_text(facts, calibration)
    return Strategy(
        effort="fast" if NO_DATA in notes else effort,
        method=method,
        static=static,
        adapts=adapts,
        always_proves=adapts and (facts.values <= _MOST_PROVEN_VALUES or not facts.traits.is_decoder),
        allocation=allocation,
        runs_model=runs_model,
        goes_backward=goes_backward,
        measures_kl=request.measures_kl,
        holds_out=holds_out,
        keeps_stats=request.allocates and facts.inputs <= _MOST_KEPT_INPUTS,
        overlaps=facts.is_graph and not (is_slow or unmeasured),  # a module's hooks would get in its way
        rough=facts.rounds_below_8_bits and static is None and facts.values > _LEAST_ROUGH_VALUES,
        weighs_speed=_weighs_speed(request, facts),
        times_sweep=times_sweep,
        checks_speed=static is None and _may_be_no_faster(request, facts),
        is_long=method.gptq
        or static is not None
        or request.allocates
        or (facts.values > _LONG_RUN_VALUES and not method.is_plain),
        calibration=calibration,
        verdict=_verdict_size(facts, method, holds_out),
        unmeasured=unmeasured,
        notes=tuple(notes),
    )


def samples_text(facts: Facts, size: DataSize) -> bool:
    return facts.traits.compiles_to_sample and size.samples_text(facts.data, facts.traits.has_encoder)


def _method(
    request: CompressionRequest, facts: Facts, effort: str, adapts: bool, memory: float
) -> tuple[Method, list[str]]:
    method = request.method.steps(effort, request.recipe.adapter_rank)
    if facts.data is None and not facts.traits.takes_tokens and adapts:
        return Method(), [NO_DATA]  # a step that lowers a weight's own error may raise the model's
    if facts.traits.is_decoder:
        wants_gptq = facts.is_coarse and not request.allocates and (facts.traits.reads_text or facts.data is not None)
        with_gptq = replace(method, gptq=True, rotate=not request.method.keep_activations, is_brief=True)
    else:
        method = replace(method, balances_fully=method.balance)  # milder factors have been seen to help only decoders
        wants_gptq = facts.data is not None and facts.values <= _MOST_GPTQ_VALUES
        with_gptq = replace(method, gptq=True)
    if not (adapts and wants_gptq):
        return method, []
    if facts.gptq_bytes > memory:
        return method, [f"{_NO_GPTQ}, since it needs about {size_text(facts.gptq_bytes)} of memory."]
    if facts.items < 2 and not facts.traits.reads_text:
        return method, [f"{_NO_GPTQ}, since it takes a second item to prove its gain on."]
    return with_gptq, []


def _weighs_speed(request: CompressionRequest, facts: Facts) -> bool:
    """Only a decoder's speed follows its schemes, and only for the CPU is it known how."""
    budget = request.recipe.budget
    is_for_a_size = request.sweeps or (budget is not None and budget.kind in ("target_size", "bits"))
    is_decoder = facts.traits.is_decoder or (facts.has_state and not facts.traits.has_encoder)
    return is_for_a_size and facts.is_graph and is_decoder and request.recipe.hardware == CPU


def _may_be_no_faster(request: CompressionRequest, facts: Facts) -> bool:
    is_for_this_runtime = facts.is_graph and request.recipe.hardware == CPU
    is_a_decoder = facts.has_state or facts.values > _LONG_RUN_VALUES  # as far as it is cheap to tell
    return is_for_this_runtime and not (is_a_decoder or request.is_timed_later) and facts.values > _MOST_UNTIMED_VALUES


def _static_method(request: CompressionRequest, facts: Facts, effort: str, memory: float) -> Method:
    """Even `fast` balances, since without that a transformer's loud channels leave the others a level or two."""
    is_careful = effort != "fast"
    usual = (True, is_careful, is_careful)
    balance, search, gptq = (
        own if given is None else given for given, own in zip(request.method.switches, usual, strict=False)
    )
    gradients = (is_careful or request.recipe.budget is not None) and facts.backward_bytes <= memory
    return Method(search=search, balance=balance, gptq=gptq, gradients=gradients, is_brief=effort != "best")


def _static_size(request: CompressionRequest, facts: Facts, static: Method) -> DataSize:
    usual = (_STATIC_WINDOWS if facts.data in (None, "text") else _STATIC_ITEMS) * (1 if static.is_brief else 4)
    return DataSize(samples=request.data.samples or usual, tokens=request.data.tokens)


def _calibration_size(request: CompressionRequest, facts: Facts, method: Method, effort: str, adapts: bool) -> DataSize:
    size = DataSize(
        thorough=method.is_thorough,
        mixes=effort == "best",
        samples=request.data.samples,
        tokens=request.data.tokens,
        items=_GPTQ_ITEMS if adapts and method.gptq else DataSize.items,
        allocates=request.allocates,
    )
    if method.is_brief and facts.data in (None, "text"):
        length = size.tokens or _BRIEF_GPTQ_LENGTH
        return replace(size, samples=size.samples or max(1, _BRIEF_GPTQ_TOKENS // length), tokens=length)
    return size


def _left_to_the_cpu(facts: Facts, method: Method, calibration: DataSize, *, is_measured: bool) -> list[str]:
    """What is too small to send, goes one step after another, or has no kernel there."""
    runs_graph = facts.is_graph and facts.runs_on_accelerator
    work = {
        "running the model": not method.is_plain and not facts.runs_on_accelerator,
        "sampling text": facts.is_graph and not method.is_plain and samples_text(facts, calibration),
        "learning tables": facts.learns_tables,
        "trials on a few rows": not method.is_plain,
        "the search": method.search and (facts.learns_tables or not runs_graph),
        "GPTQ's factors and sweeps": method.gptq,
        "fitting adapters": method.adapter_rank,
        "the verdict": facts.is_graph and is_measured,
    }
    return [name for name, is_left in work.items() if is_left]


def _allocation(request: CompressionRequest, facts: Facts, method: Method, adapts: bool) -> Allocation | None:
    recipe = request.recipe
    if request.allocates:
        return "budget" if request.sweeps or recipe.budget else "ratio"
    is_open = recipe.ratio == 1 and recipe.group_size is None and request.stored is None
    is_narrow_integer = recipe.format.table is None and not recipe.format.is_int8
    may_vary = is_open and is_narrow_integer and not recipe.hardware.has_guide
    return "spread" if may_vary and adapts and method.is_thorough and facts.is_graph else None


def _holds_out(request: CompressionRequest, facts: Facts, method: Method) -> bool:
    """A small dataset is spared, unless GPTQ has nothing else to prove its gain on."""
    if facts.data is None or request.measures_kl:
        return facts.data is not None
    needs_proof = method.gptq and not facts.traits.reads_text
    return (request.recipe.is_static or not method.is_plain) and facts.items >= (2 if needs_proof else HELD_OUT_EVERY)


def _why_unmeasured(request: CompressionRequest, facts: Facts, effort: str, holds_out: bool) -> str | None:
    if request.measures_kl:
        return None
    if request.method.steps(effort).is_plain and not request.recipe.is_static:
        return "min/max rounding does not run the model"
    if not (holds_out or facts.traits.reads_text):
        return (
            f"there is no data to measure on, which takes a dataset of {HELD_OUT_EVERY} items or more, or a tokenizer"
        )
    return None


def _verdict_size(facts: Facts, method: Method, holds_out: bool) -> DataSize:
    count = _VERDICT_WINDOWS_WITH_GPTQ if method.gptq else _VERDICT_WINDOWS
    length = _VERDICT_LENGTH * (2 if method.gptq or facts.data else 1)
    if count * length > facts.judged_tokens:
        count, length = facts.judged_tokens // _VERDICT_LENGTH, _VERDICT_LENGTH
    is_text = not holds_out or facts.data == "text"
    if facts.traits.may_classify:
        count = _CLASSIFIED_ROWS if is_text else _CLASSIFIED_ITEMS
    elif facts.traits.reads_rows or not is_text:
        count = _VERDICT_ROWS if is_text else _VERDICT_ITEMS
    return DataSize(samples=count, short_length=length, held_out=True)
