"""The data of a vision-language model's static part, and its error, which the verdict does not see."""

from dataclasses import dataclass

from ...algorithms.comparison import compare, rows_of_output
from ...core.solution import Solution
from ...core.verdict import Measurement
from ...data.dataset import HELD_OUT_EVERY
from ...data.media import Feeds
from ...frameworks.openvino.target import GraphTarget
from ...primitives.errors import WcompressError
from ...runtime.model import LoadedModel
from ...runtime.stepwise import outputs_in_segments
from ..calibration.observer import Inputs
from ..calibration.pictures import shown_to
from ..job import Job
from ..reference import refuse_if_not_finite

_PICTURES = {False: 8, True: 32}  # by whether the effort is `best`; each gives hundreds of tokens


@dataclass(frozen=True)
class Tower:
    part: str
    inputs: Inputs
    held_out: list[Feeds]

    @classmethod
    def of(cls, job: Job) -> "Tower":
        target, part, data = job.target, job.static[0].part, job.calibration.pictures
        assert isinstance(target, GraphTarget)
        loaded = LoadedModel(target.parts, target.folder, None, job.request.data.tokenizer, target.trust_remote_code)
        count = job.request.data.samples or _PICTURES[job.strategy.effort == "best"]
        calls = shown_to(part, loaded, data, count) if data else []
        if data is None or len(calls) < 2:
            raise WcompressError("Static int8 needs a `dataset` of two pictures or more, to find its ranges on.")
        fitted = len(calls) - max(1, len(calls) // HELD_OUT_EVERY)
        return cls(part, Inputs(f"pictures of {data.name}", {part: calls[:fitted]}), calls[fitted:])

    def on_its_error(self, job: Job, solution: Solution) -> str:
        assert isinstance(job.target, GraphTarget)
        models = (each.parts[self.part] for each in (job.target, job.target.preview(solution)))
        outputs = ([rows_of_output(own[0]) for own in outputs_in_segments(each, self.held_out)] for each in models)
        error = compare(*outputs, by_kl=False).relative_error
        refuse_if_not_finite(Measurement(relative_error=error))
        return (
            f"The output of {self.part} is off by {error:.1%} on held-out pictures. The KL divergence leaves that out, "
            "and `evaluate` measures the whole model."
        )
