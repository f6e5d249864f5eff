"""Compiles one block of a model for the NPU, in the schemes that it is to get, before the rest is rounded."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import openvino as ov

from ...core.fusion import place_in_block
from ...core.solution import SharedInput, Solution
from ...core.target import Target
from ...core.weight import Role, Schemes, WeightInfo
from ...frameworks.openvino.target import GraphTarget
from ...ir.nodes import key_of
from ...primitives.errors import WcompressError
from ...primitives.toggles import cache_folder
from ...resources.job import Resources
from ...runtime import npu
from ...runtime.feeds import made_up_feeds
from ...runtime.runner import inputs_of
from ...runtime.segments import Tensors, without_state
from ...runtime.sequential import Sequential
from ...system.digest import digest
from ..minmax import solve


def check_block(target: Target, schemes: Schemes, resources: Resources) -> str | None:
    """Raises if the compiler refuses it. Returns why it was not tried, if the compiler is there and it was not."""
    assert isinstance(target, GraphTarget)
    if not (
        npu.has_compiler() and all(scheme.format.symmetric for scheme in schemes.values())
    ):  # which has its warning
        return None
    layers = {weight for weight in schemes if weight.role in (Role.LINEAR, Role.EXPERT) and not weight.auxiliary}
    block, following = _first_block(target.shared_inputs(layers))
    if following is None:
        return None
    own = {weight: schemes[weight] for weight in block}
    described = repr([ov.get_version(), *((weight.shape, str(scheme)) for weight, scheme in own.items())])
    passed = cache_folder() / "runtime-checks" / digest([described.encode()])
    with suppress(OSError):
        if passed.exists():
            return None
    solution = Solution()
    solve(target, own, Resources.local(resources.engine.on_the_host), solution)
    try:
        graph = _cut_out(target.preview(solution).parts[following.part], block[0], following)
    except (WcompressError, RuntimeError, KeyError):
        return "No block was compiled for the NPU, since none could be cut out and run on made-up inputs."
    if failure := npu.compiler_failure(graph):
        raise WcompressError(
            f"The NPU's compiler refuses the block of {block[0].name} as {own[block[0]]}: {failure.rstrip('.')}. "
            "Choose another mode or group size."
        )
    with suppress(OSError):  # without a cache the check only takes longer
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return None


def _first_block(groups: Sequence[SharedInput]) -> tuple[list[WeightInfo], WeightInfo | None]:
    """Its weights, and the first of the next one. If nothing repeats, the last group is that next one."""
    groups = [group for group in groups if group.weights[0].part == groups[0].weights[0].part]
    places = [place_in_block(group.weights) for group in groups]
    if len(groups) < 2:
        return [], None
    end = places.index(places[0], 1) if places[0] in places[1:] else len(groups) - 1
    return [weight for group in groups[:end] for weight in group.weights], groups[end].weights[0]


def _cut_out(model: ov.Model, first: WeightInfo, following: WeightInfo) -> ov.Model:
    """From the input of one weight to that of the other, with the shapes that made-up inputs give it."""
    without_state(model)
    nodes = {node.get_friendly_name(): node for node in model.get_ordered_ops()}
    feeds = made_up_feeds(model, np.random.default_rng(0))
    tensors: Tensors = {key_of(port): feeds[name] for name, port in inputs_of(model).items()}
    readers = (
        next(nodes[each.name] for each in weight.operations if each.type == "MatMul") for weight in (first, following)
    )
    walk = Sequential([[reader.input_value(0)] for reader in readers], keeps_all=True)
    for step in walk.steps([tensors], [0]):
        step.run([tensors])
    block = walk.segments[1]
    if block.model is None:
        raise WcompressError("the block is empty")
    block.model.reshape({place: ov.PartialShape(list(tensors[key].shape)) for place, key in enumerate(block.inputs)})
    return block.model
