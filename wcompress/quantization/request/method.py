"""From `effort` and NNCF's switches to the steps that run."""

from dataclasses import dataclass
from typing import TypedDict

from ...algorithms.layer import Method
from ...primitives.errors import WcompressError, one_of, switch

EFFORTS = ("fast", "balanced", "best")
_STEPS = ("awq", "scale_estimation", "gptq", "lora_correction")


class MethodOptions(TypedDict, total=False):
    """The arguments that decide how each weight is rounded."""

    effort: str | None
    awq: bool | None
    scale_estimation: bool | None
    gptq: bool | None
    lora_correction: bool | None
    keep_activations: bool | None


@dataclass(frozen=True)
class MethodRequest:
    effort: str | None = None
    switches: tuple[bool | None, ...] = (None,) * len(_STEPS)  # None follows the effort
    keep_activations: bool = False

    @classmethod
    def checked(cls, options: MethodOptions) -> "MethodRequest":
        switches = tuple(switch(options.get(name), name) for name in _STEPS)
        keeps = bool(switch(options.get("keep_activations"), "keep_activations"))
        for step in filter(options.get, ("awq", "lora_correction") if keeps else ()):
            raise WcompressError(
                f"`{step}` changes layers' inputs or outputs, so it cannot go with `keep_activations`."
            )
        effort = options.get("effort")
        return cls(one_of(effort, EFFORTS, "effort") if effort else None, switches, keeps)

    @property
    def is_min_max(self) -> bool:
        """Whatever the weights become."""
        return self.steps(self.effort or "balanced").is_plain

    def steps(self, effort: str, adapter_rank: int = 1) -> Method:
        """Those of the effort, with the switches' changes."""
        is_best = effort == "best"
        usual = (effort != "fast" and not self.keep_activations, effort != "fast", is_best, False)
        balance, search, gptq, adapters = (d if s is None else s for s, d in zip(self.switches, usual, strict=True))
        return Method(
            search=search,
            balance=balance,
            gptq=gptq,
            rotate=is_best and gptq and not self.keep_activations,
            adapter_rank=adapter_rank if adapters else 0,
            gradients=is_best and gptq and not adapters,
        )
