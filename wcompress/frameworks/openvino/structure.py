"""What the better methods need to know of a graph, found once for the weights that are being compressed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import openvino as ov

from ...algorithms.low_rank import Adapter
from ...algorithms.stats import Matrix
from ...core.fusion import place_in_block
from ...core.solution import ResidualStream, SharedInput, Solution
from ...core.weight import OUTER_ROLES, WeightInfo
from ...ir.editor import Editor
from . import rewrite
from .discover import Anchor
from .folding import fold_for
from .streams import longest_run
from .taps import Tap, taps_of
from .transforms import Transform, is_rotated


class Structure:
    def __init__(self, model: ov.Model, anchors: Mapping[WeightInfo, Anchor], shares_head: bool = False) -> None:
        self._shares_head = shares_head
        taps = taps_of(model, anchors)
        self._linear = {
            weight: use.consumer
            for tap in taps
            if tap.exclusive and tap.experts == 1 and tap.axis == -1
            for weight, use in tap.uses.items()
            if use.port == 1
        }
        producers = {matmul.get_instance_id(): weight for weight, matmul in self._linear.items()}
        self._folds = {tap: fold_for(tap, producers) for tap in taps}
        self.taps: dict[SharedInput, Tap] = {self._shared_input(tap): tap for tap in taps}
        self._blocks = [] if is_rotated(model) else longest_run(taps)  # a second rotation would add nothing

    def _shared_input(self, tap: Tap) -> SharedInput:
        # A Multiply before experts would break the pattern by which the runtime runs only those that are chosen.
        rescalable = (tap.exclusive or bool(tap.lookups)) and tap.experts == 1
        rescalable &= not (self._shares_head and any(weight.role in OUTER_ROLES for weight in tap.uses))
        return SharedInput(tuple(tap.uses), rescalable, self._folds[tap] is not None and not tap.lookups, tap.experts)

    def takes_adapter(self, weight: WeightInfo) -> bool:
        return weight in self._linear

    def stream(self) -> ResidualStream | None:
        if not self._blocks:
            return None
        groups = {tap: group for group, tap in self.taps.items()}
        readers = {groups[block.reader]: rewrite.values_at(block.norm.gain).ravel() for block in self._blocks}
        return ResidualStream(
            readers, tuple(groups[block.writer] for block in self._blocks), self._blocks[0].reader.width
        )

    def stream_end(self) -> str:
        """The name of the node that gives the stream after its last block."""
        return str(self._blocks[-1].junction.add.get_friendly_name())

    def rewrite(self, editor: Editor, solution: Solution) -> list[Transform]:
        transforms = []
        for stream, rotation in solution.rotations.items():
            if stream.writers[0].weights[0] in self._linear:
                transforms += rewrite.rotate(editor, self._blocks, rotation)
        for places in self._balanced(solution):
            folds = all(rewrite.can_fold(self._folds[tap], factors, solution) for tap, factors in places.items())
            for tap, factors in places.items():
                transforms += rewrite.balance(editor, tap, self._folds[tap] if folds else None, factors, solution)
        for weight, adapter in self._adapters(solution).items():
            rewrite.add_adapter(editor, self._linear[weight], adapter, weight.name)
        return transforms

    def _counterparts(self, solution: Solution) -> list[list[SharedInput]]:
        """The groups that are to get the same nodes."""
        alike = defaultdict(list)
        for group in self.taps:
            alike[(place_in_block(group.weights), group.foldable) if solution.alike_blocks else group].append(group)
        return list(alike.values())

    def _balanced(self, solution: Solution) -> Iterator[dict[Tap, Matrix]]:
        for groups in self._counterparts(solution):
            if any(group in solution.factors for group in groups):
                ones = np.ones(self.taps[groups[0]].width, np.float32)
                yield {self.taps[group]: solution.factors.get(group, ones) for group in groups if group.rescalable}

    def _adapters(self, solution: Solution) -> dict[WeightInfo, Adapter]:
        adapters = {}
        for groups in self._counterparts(solution):
            weights = [weight for group in groups for weight in group.weights if weight in self._linear]
            ranks = [len(solution.adapters[weight].down) for weight in weights if weight in solution.adapters]
            for weight in weights:
                if weight in solution.adapters:
                    adapters[weight] = solution.adapters[weight]
                elif ranks and solution.alike_blocks:
                    shapes = (ranks[0], weight.reduction), (weight.count // weight.reduction, ranks[0])
                    adapters[weight] = Adapter(*(np.zeros(shape, np.float32) for shape in shapes))
        return adapters
