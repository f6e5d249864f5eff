"""Says how fast a result is that is bound by arithmetic, since smaller weights need not make it faster."""

from ..core.solution import Solution
from ..core.weight import Role
from ..frameworks.openvino.target import GraphTarget
from ..primitives.errors import WcompressError
from ..runtime.language import language_roles
from ..runtime.model_times import inference, model_times
from ..runtime.scheme_times import scheme_times
from ..system.terminal import activity
from .job import Job
from .minmax import schemes_of
from .planner import Choices

_TOKENS = 128
_LEAST_GAIN = 1.05  # less may be noise
_HERE = "On the CPU that compressed it"


def if_no_faster(job: Job, outcome: Choices) -> list[str]:
    """By the time of its largest product. The runtime widens a convolution's weights, so those gain nothing."""
    assert isinstance(job.target, GraphTarget)
    schemes = {weight: scheme for weight, scheme in schemes_of(outcome).items() if not weight.is_compressed}
    if not schemes or len(job.target.parts) > 1:
        return []
    helps = "Static int8 speeds up such a model: use --prefer speed, with a dataset."
    products = {weight: scheme for weight, scheme in schemes.items() if weight.is_multiplied}
    convolved = sum(weight.count for weight in schemes if weight.role == Role.CONVOLUTION)
    if convolved > sum(weight.count for weight in products):
        return [f"It is smaller than the original and no faster, since its convolutions still run in floats. {helps}"]
    if not products:
        return []
    weight = max(products, key=lambda each: (each.role == Role.LINEAR, each.count))
    try:
        if language_roles(job.target.parts):
            return []
        times = scheme_times({weight: (None, products[weight])}, _TOKENS, job.recipe.dq_group_size)[weight]
    except WcompressError as error:
        return [f"Its speed is not known. {error}"]
    if (ratio := times[None] / times[products[weight]]) >= _LEAST_GAIN:
        return []
    return [
        f"{_HERE}, it is no faster than the original: its largest product runs at {ratio:.2f} times the speed. {helps}"
    ]


def of_static(job: Job, solution: Solution) -> list[str]:
    """By the whole of the part that has static layers, on one batch."""
    assert isinstance(job.target, GraphTarget)
    assert job.calibration.inputs is not None
    part = job.static[0].part
    feeds, models = job.calibration.inputs.batches[part][0], (job.target, job.target.preview(solution))
    with activity("Timing the model"):
        *_, speed = model_times([inference(each.parts[part], feeds, "CPU") for each in models])
    what = f"its {part}" if part else "it"
    if speed is not None and speed.shown > 1:
        return [f"{_HERE}, {what} is {speed.ratio:.2f} times as fast as the original ({speed.interval})."]
    return [
        f"{_HERE}, {what} is no faster than the original. `wcompress decompose` may speed up a convolutional network."
    ]
