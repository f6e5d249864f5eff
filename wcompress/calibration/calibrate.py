"""Chooses the data and the observers for a model, and refines its weights by them."""

import warnings
from collections.abc import Collection
from dataclasses import replace

from ..data.dataset import Data, open_dataset
from ..primitives.engine import Engine
from ..primitives.errors import WcompressError, WcompressWarning
from ..site import Site, Target
from ..solution import Solution
from .method import Effort, MethodOptions
from .observer import Observer
from .refine import Refiner
from .text import Amount

WEIGHTS_ALONE = "the weights alone"


def improve(
    target: Target, engine: Engine, effort: Effort, plain: Solution, options: MethodOptions
) -> tuple[Solution, str]:
    """A better solution than the min/max one, and the data that it was calibrated on."""
    dataset = options.get("dataset")
    data = None if dataset is None else open_dataset(dataset, options.get("text_field"))
    amount = Amount(effort.method.gptq, effort.name == "best", options.get("subset_size"), options.get("tokens"))

    def refined(amount: Amount | None) -> tuple[Solution, str]:
        solution = Solution(dict(plain.weights))
        source, observers = _observers(target, plain.weights, data, amount, options.get("tokenizer"))
        if effort.method.gptq and source is None:
            warnings.warn(
                "GPTQ is left out: this model takes no tokens, so it needs a dataset.", WcompressWarning, stacklevel=2
            )
        Refiner(target, engine, effort.method, solution).run(observers)
        return solution, source or WEIGHTS_ALONE

    try:
        return refined(amount)
    except WcompressError as error:
        if data is not None:
            raise
        warnings.warn(f"Calibration failed, so it goes by {WEIGHTS_ALONE}. {error}", WcompressWarning, stacklevel=2)
        effort = replace(effort, method=replace(effort.method, gptq=False))
        return refined(None)


def _observers(
    target: Target, sites: Collection[Site], data: Data | None, amount: Amount | None, tokenizer: object
) -> tuple[str | None, list[Observer]]:
    """With no `amount`, the model is not run."""
    if not hasattr(target, "parts"):
        from .modules import module_observer

        return module_observer(target, sites, data, amount, tokenizer)
    from .inputs import graph_observers

    return graph_observers(target, sites, data, amount, tokenizer)
