"""`decompose`, and its dry run."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from ..core.plan import Plan
from ..core.report import Report, receiver_of
from ..decomposition.graph import GraphNetwork
from ..decomposition.job import DecompositionJob
from ..decomposition.network import Network
from ..decomposition.request import DecompositionRequest, GivenRanks, Options
from ..frameworks.open import open_target
from ..frameworks.openvino.target import GraphTarget

Model = TypeVar("Model")


def decompose(
    model: Model,
    *,
    speedup: float | None = None,
    ratio: float | None = None,
    max_error: float | None = None,
    ranks: GivenRanks | None = None,
    dataset: Any = None,
    samples: int | None = None,
    example_input: Any = None,
    device: str = "CPU",
    ignored_scope: Any = None,
    on_report: Callable[[Report], object] | None = None,
) -> Model:
    """Replace layers by Tucker factors in place, and return the model. After an error it is as it was.

    Give one of `speedup`, `ratio`, `max_error` and `ranks`. A `speedup` that costs a large loss is refused, unless
    `max_error` goes with it and names the error that you accept.

    Args:
        model: An `openvino.Model`, an optimum-intel model of one graph, or a `torch.nn.Module`.
        speedup: How many times as fast one inference is to be, in OpenVINO on `device`.
        ratio: The share of the weights' bytes that may remain.
        max_error: The relative error that the model's output may have, on a held-out part of the dataset. With no
            dataset, the relative error that each weight may have.
        ranks: A `Plan`, the path of a saved one, or a dict from the name of a weight or layer to the ranks of its
            outputs and its inputs. None leaves a side whole, and one number is the rank of the outputs.
        dataset: Any iterable of the model's inputs, or a folder of images. No labels are needed. With none, the
            factors are fitted to the weights.
        samples: How many of its items to use; 512 at most by default.
        example_input: The input to time on. By default the dataset's first, or else a made-up one.
        device: The OpenVINO device that the result will run on.
        ignored_scope: An `IgnoredScope` of layers that stay as they are.
        on_report: Receives the `Report`. By default its summary is shown if there is a terminal.
    """
    options: Any = {name: value for name, value in locals().items() if name in Options.__annotations__}
    request = DecompositionRequest.checked(**options)
    receive = receiver_of(on_report)
    DecompositionJob(open_network(model), request).run(receive)
    return model


def plan_decomposition(model: Any, **options: Unpack[Options]) -> Plan:
    """The ranks that `decompose` would choose with the same arguments. The model is not changed."""
    request = DecompositionRequest.checked(**options)
    return DecompositionJob(open_network(model), request).plan()


def open_network(model: Any) -> Network:
    target = open_target(model)
    if isinstance(target, GraphTarget):
        return GraphNetwork(target)
    from ..decomposition.modules import ModuleNetwork
    from ..frameworks.torch.target import ModuleTarget

    assert isinstance(target, ModuleTarget)
    return ModuleNetwork(target)
