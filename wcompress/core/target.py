"""What every kind of model must offer to be compressed."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from ..primitives.arrays import Array
from ..primitives.formats import Format, Scheme
from ..primitives.quantized import Quantized
from ..system.pages import Span
from .fixes import Fixes
from .hardware import Hardware
from .solution import SharedInput, Solution
from .weight import Operation, Schemes, WeightInfo, WeightRecord


class Target(Protocol):
    """A model's weights. Nothing but `emitting` changes the model."""

    kind: str  # the module of `calibration` that can run it

    @property
    def fixes(self) -> Fixes: ...

    @property
    def weights(self) -> Sequence[WeightInfo]: ...

    @property
    def device(self) -> str:
        """Where its weights lie, as Torch names it."""

    @property
    def has_state(self) -> bool:
        """Whether it keeps something from one run to the next, as a decoder keeps its KV cache."""

    def operations(self) -> Iterable[Operation]:
        """Every node or layer that `ignored_scope` may name."""

    def between(self, inputs: Collection[str], outputs: Collection[str]) -> set[str]:
        """The names of the nodes on any path from one of `inputs` to one of `outputs`."""

    def shared_inputs(self, weights: Collection[WeightInfo]) -> Sequence[SharedInput]:
        """Those of the weights that share an input, as far as that can be told without running the model."""

    def stored_format(self, fmt: Format) -> Format:
        """The format, packed as this kind of model holds it."""

    def check_runtime(self, schemes: Schemes, hardware: Hardware, dq_group_size: int | None) -> None:
        """Refuses a scheme that the runtime would not compute rightly."""

    def read(self, weight: WeightInfo) -> Array: ...

    def slabs(self, weight: WeightInfo, experts: range | None = None) -> list[Array]:
        """The weight's values in order, in the runs in which they are stored. Of a stack, some may be asked for."""

    def spans(self, weight: WeightInfo) -> list[Span]:
        """The parts of files that reading the weight reads, as far as they are known."""

    def own_scheme(self, weight: WeightInfo) -> Scheme | None:
        """That of the codes which a quantized checkpoint holds for the weight, if they fit one exactly."""

    def own_codes(self, weight: WeightInfo) -> list[Quantized]:
        """Those codes, for each slab."""

    def release(self, weight: WeightInfo, experts: range | None = None) -> None:
        """Give back the memory that reading the weight took, if that loses nothing."""

    def code_buffer(self, weight: WeightInfo, scheme: Scheme) -> Array | None:
        """Memory that the model can keep as it is, for codes to be written straight into."""

    def other_bytes(self, schemes: Schemes) -> int:
        """What the model stores beside its weights, once these are compressed."""

    def file_bytes(self) -> int:
        """What its tensors take when it is saved."""

    def keep_the_cache_in_bytes(self) -> None:
        """Tells the runtime to keep the KV cache in 8 bits. It belongs within `emitting`."""

    def preview(self, solution: Solution) -> "Target":
        """What `emitting` would make of the model, as another one that shares its float weights."""

    def emitting(
        self, solution: Solution, outcome: Sequence[WeightRecord], effort: str
    ) -> AbstractContextManager[list[str]]:
        """Puts the compressed weights into the model, and takes them out again if the block fails.

        `outcome` has an entry for each weight. It yields what whoever runs the model must know.
        """
