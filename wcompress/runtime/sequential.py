"""The one walk through a graph's segments. It cuts the graph, runs each segment, and drops what is no longer needed.

walk = Sequential(stops)
for step in walk.steps(batches):
    step.run(batches)
    read(batches[0][key_of(stops[step.index][0])])
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import openvino as ov

from ..ir.nodes import key_of
from ..system.pages import MappedFiles
from .hosted import in_stages
from .reuse import CompileCache
from .runner import Function, compiled_function, copy_runtime_options
from .segments import Live, Segment, Tensors, cut

SegmentFunction = Callable[[Live], None]  # adds a segment's outputs to one batch's tensors

_LEAST_WEIGHT_BYTES = 1 << 12  # smaller constants are gains, biases and shapes
_RAN = -0.5  # from a step's index: its segment has run, but its stop has not been read


class Sequential:
    """Each stop lists the outputs at which a segment ends. They can be read until the next step begins."""

    def __init__(
        self,
        stops: Sequence[Sequence[ov.Output]],
        cache: CompileCache | None = None,
        *,
        keeps_all: bool = False,
        releases_weights: bool = False,
    ) -> None:
        """It takes the graph apart, so give it a clone. Releasing gives back the pages of mapped constants."""
        wanted = [list(map(key_of, outputs)) for outputs in stops]
        self.segments = list(cut(stops))
        self.cache = cache or CompileCache()
        self._keeps_all = keeps_all
        self._files = MappedFiles() if releases_weights else None
        self._last_uses: dict[Hashable, float] = {}
        for index, (segment, keys) in enumerate(zip(self.segments, wanted, strict=True)):
            self._last_uses |= dict.fromkeys(segment.inputs, index + _RAN)
            self._last_uses |= dict.fromkeys(keys, index)

    @property
    def keys(self) -> list[Hashable]:
        """Those of all the tensors that a batch may hold, in an order that is the same in every process."""
        return list(self._last_uses)

    def steps(self, batches: Sequence[Live], indices: Iterable[int] | None = None) -> Iterator["Step"]:
        """`batches` are the tensors of every stream. A branch may be appended to them on the way."""
        for index in range(len(self.segments)) if indices is None else indices:
            for tensors in batches:
                self.forget(tensors, index - 1)
            yield Step(self, index)
            self.release_weights(self.segments[index])

    def forget(self, tensors: Live, now: float) -> None:
        if not self._keeps_all:
            for key in [key for key in tensors if self._last_uses.get(key, -1) <= now]:
                del tensors[key]

    def release_weights(self, segment: Segment) -> None:
        if self._files is None or segment.model is None:
            return
        for node in segment.model.get_ops():
            if node.get_type_name() == "Constant" and node.get_byte_size() >= _LEAST_WEIGHT_BYTES:
                self._files.release(node.data)


@dataclass(frozen=True)
class Step:
    walk: Sequential
    index: int

    @property
    def segment(self) -> Segment:
        return self.walk.segments[self.index]

    def run(
        self, batches: Sequence[Live], *, weights: Tensors | None = None, function: SegmentFunction | None = None
    ) -> None:
        """`weights` are inputs that all the batches share. A `function` stands in for the compiled segment."""
        function = function or self.walk.cache.run_of(self.segment, len(batches), weights)
        for tensors in batches:
            function(tensors)
            self.walk.forget(tensors, self.index + _RAN)

    def run_each(self, batches: Sequence[Live]) -> Iterator[Live]:
        """Yields each batch once it has run, so that the stop's outputs are held for one batch at a time."""
        function = self.walk.cache.run_of(self.segment, len(batches))
        for tensors in batches:
            function(tensors)
            yield tensors
            self.walk.forget(tensors, self.index)


class Run:
    """A segment, compiled as it is. Unless it is `exact`, it has the default settings of the `whole` model."""

    def __init__(
        self, segment: Segment, device: str = "CPU", exact: bool = True, whole: ov.Model | None = None
    ) -> None:
        def compiled(stage: ov.Model) -> Function:
            if whole is not None and not exact:
                copy_runtime_options(whole, stage)
            return compiled_function(stage, device, exact)

        self._segment, self._function = segment, segment.model and in_stages(segment.model, compiled)

    def __call__(self, tensors: Live) -> None:
        if self._function is not None:
            outputs = self._function([tensors[key] for key in self._segment.inputs])
            tensors.update(zip(self._segment.outputs, outputs, strict=True))
