"""One OpenVINO model, or the several of a pipeline, as a `Target`."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ...core.fixes import Fixes, fixes_for
from ...core.hardware import Hardware
from ...core.solution import SharedInput, Solution, WeightStore
from ...core.weight import Operation, Schemes, WeightInfo, WeightRecord, with_unique_names
from ...ir import kv_cache, three_bits
from ...ir.deferred import STORED, Deferred, stored_values
from ...ir.editor import Editor, editing
from ...ir.finite import check_values
from ...ir.guards import bit_order_constants
from ...ir.nodes import all_nodes, bytes_of, consumers, producers, reachable
from ...ir.rows import cutter_of
from ...primitives.formats import Format, Scheme
from ...primitives.parallel import in_order, usable_cores
from ...primitives.quantized import Quantized
from ...system.pages import MappedFiles, Span, cut_out, mapped
from ...system.text import read_config
from . import emit
from .decompress import decompressed
from .discover import Anchor, discover
from .fake_quantize import round_input
from .metadata import describe, notes_on, set_runtime_options
from .runtime_check import check_runtime
from .sites import Site, sites_of
from .structure import Structure
from .taps import taps_of
from .transforms import ROTATION_BACK, Transform, add_transforms, guard_against_other_adapters

LANGUAGE_PART, DRAFT_PART = "language", "mtp"


class GraphTarget:
    kind, device = "graph", "cpu"

    def __init__(
        self, parts: Mapping[str, ov.Model], folder: Path | None = None, trust_remote_code: bool = False, name: str = ""
    ) -> None:
        """`name` is the model's Hub id or path."""
        self._name = name
        self.folder, self.trust_remote_code = folder, trust_remote_code  # for the tokenizer, if calibration needs it
        self.parts = dict(sorted(parts.items()))
        found = [
            (self._in_part(weight, part), anchor) for part in self.parts for weight, anchor in discover(parts[part])
        ]
        self.weights = with_unique_names(weight for weight, _ in found)
        self._anchors = {weight: anchor for weight, (_, anchor) in zip(self.weights, found, strict=True)}
        self._codes: dict[WeightInfo, ov.Tensor] = {}
        self._own_schemes: dict[WeightInfo, Scheme | None] = {}
        self._mapped = MappedFiles()
        self._editor: Editor | None = None  # while it is emitting
        self.store: WeightStore | None = None  # once it holds the models' compressed weights

    @cached_property
    def fixes(self) -> Fixes:
        config = read_config(self.folder / "config.json") if self.folder else {}
        return fixes_for(
            map(str, (self._name, config.get("_name_or_path", ""), self.folder and self.folder.absolute()))
        )

    def _in_part(self, weight: WeightInfo, part: str) -> WeightInfo:
        if len(self.parts) == 1:
            return replace(weight, part=part) if part else weight
        auxiliary = LANGUAGE_PART in self.parts and part not in (LANGUAGE_PART, DRAFT_PART)
        return replace(weight, name=f"{part}:{weight.name}", part=part, auxiliary=auxiliary)

    def _nodes(self) -> Iterator[ov.Node]:
        for model in self.parts.values():
            yield from all_nodes(model)

    @property
    def has_state(self) -> bool:
        return any(part.get_variables() for part in self.parts.values())

    def operations(self) -> Iterator[Operation]:
        return (Operation(node.get_friendly_name(), node.get_type_name()) for node in self._nodes())

    def between(self, inputs: Collection[str], outputs: Collection[str]) -> set[str]:
        after = reachable((node for node in self._nodes() if node.get_friendly_name() in inputs), consumers)
        before = reachable((node for node in self._nodes() if node.get_friendly_name() in outputs), producers)
        return {after[key].get_friendly_name() for key in after.keys() & before.keys()}

    def shared_inputs(self, weights: Collection[WeightInfo]) -> list[SharedInput]:
        taps = (tap for part, model in self.parts.items() for tap in taps_of(model, self._anchors_in(part, weights)))
        return [SharedInput(tuple(tap.uses), rescalable=False) for tap in taps]

    def stored_format(self, fmt: Format) -> Format:
        return three_bits.as_the_runtime_reads(fmt)

    def check_runtime(self, schemes: Schemes, hardware: Hardware, dq_group_size: int | None) -> None:
        check_runtime(schemes, self._anchors, hardware, dq_group_size)

    def check_values(self, weights: Collection[WeightInfo], label: str) -> None:
        """Of weights that are written as they are."""
        for weight in weights:
            for values in self.slabs(weight):
                check_values(values, f"{weight.name} in {label}", may_mask=True)
            self.release(weight)

    def read(self, weight: WeightInfo) -> NDArray[Any]:
        slabs = self.slabs(weight)
        return (np.concatenate(slabs) if slabs[1:] else slabs[0]).reshape(weight.shape)

    def slabs(self, weight: WeightInfo, experts: range | None = None) -> list[NDArray[Any]]:
        nodes = self._slabs(weight, experts)
        slabs = list(map(decompressed if weight.is_compressed else stored_values, nodes or self._anchors[weight].slabs))
        if experts is None or nodes:
            return slabs
        return [(np.concatenate(slabs) if slabs[1:] else slabs[0]).reshape(weight.shape)[experts.start : experts.stop]]

    def _slabs(self, weight: WeightInfo, experts: range | None) -> list[ov.Node]:
        """The nodes that give just those experts, or none if there can be no such."""
        slabs = self._anchors[weight].slabs
        if experts is None or len(slabs) == weight.shape[0]:
            return slabs if experts is None else slabs[experts.start : experts.stop]
        cutter = cutter_of(slabs[0].output(0)) if len(slabs) == 1 and slabs[0].shape[0] == weight.shape[0] else None
        return [cutter(experts).get_node()] if cutter else []

    def _sources(self, weight: WeightInfo, experts: range | None = None) -> Iterator[ov.Node]:
        """The constants and deferred nodes that its values come from."""
        for slab in self._slabs(weight, experts):
            yield from (node for node in reachable([slab], producers).values() if node.get_type_name() in STORED)

    def spans(self, weight: WeightInfo) -> list[Span]:
        by_node = (
            node.weight.spans if isinstance(node, Deferred) else [self._mapped.span_of(node.data)]
            for node in self._sources(weight)
        )
        return [span for spans in by_node for span in spans if span]

    def own_scheme(self, weight: WeightInfo) -> Scheme | None:
        if weight not in self._own_schemes:
            slabs = self._anchors[weight].slabs if weight.rounded_as and weight.axes == (len(weight.shape) - 1,) else []
            schemes = {
                slab.weight.scheme() if isinstance(slab, Deferred) and slab.shape[-1] == weight.reduction else None
                for slab in slabs
            }
            self._own_schemes[weight] = schemes.pop() if len(schemes) == 1 else None
        return self._own_schemes[weight]

    def own_codes(self, weight: WeightInfo) -> list[Quantized]:
        return [slab.weight.codes() for slab in self._anchors[weight].slabs]

    def release(self, weight: WeightInfo, experts: range | None = None) -> None:
        for node in self._sources(weight, experts):
            if not isinstance(node, Deferred):
                self._mapped.release(node.data)

    def constants(self) -> Iterator[bytes | NDArray[Any]]:
        """The data of each, or all that it is computed from. Its pages are given back once the next is asked for."""
        for node in self._nodes():
            if isinstance(node, Deferred):
                yield node.weight.recipe.encode()
                yield from (cut_out(mapped(span.path), span) for span in node.weight.spans)
            elif node.get_type_name() == "Constant":
                yield node.data
                self._mapped.release(node.data)

    def code_buffer(self, weight: WeightInfo, scheme: Scheme) -> NDArray[np.uint8]:
        self._codes[weight] = emit.code_tensor(scheme.format, weight.layout(scheme).grouped_shape)
        return bytes_of(self._codes[weight])

    def other_bytes(self, schemes: Schemes) -> int:
        return sum(self._other_bytes(part, schemes) for part in self.parts)

    def _other_bytes(self, part: str, schemes: Schemes) -> int:
        weights = [weight for weight in self.weights if weight.part == part]
        counted = {key for weight in weights for key in self._anchors[weight].stored_in}
        dropped = {node.get_instance_id() for weight in weights if weight in schemes for node in self._replaced(weight)}

        def live_sources(node: ov.Node) -> list[ov.Node]:
            return [source for source in producers(node) if source.get_instance_id() not in dropped]

        ends = (node for node in all_nodes(self.parts[part]) if node.get_type_name() in ("Result", "Assign"))
        live = reachable(ends, live_sources).items()
        arrays = [node.data for key, node in live if node.get_type_name() == "Constant" and key not in counted]
        for weight in filter(schemes.__contains__, weights):
            arrays += emit.shape_constants(
                self._anchors[weight], schemes[weight].format, weight.layout(schemes[weight])
            )
        if any(schemes[weight].format.bits == 3 for weight in weights if weight in schemes):
            arrays += bit_order_constants()
        deferred = sum(node.get_byte_size() for key, node in live if isinstance(node, Deferred) and key not in counted)
        return deferred + sum(map(len, {array.tobytes() for array in arrays}))  # equal constants are stored once

    def _replaced(self, weight: WeightInfo) -> Iterator[ov.Node]:
        """The nodes whose outputs the decompression pattern stands in for."""
        for use in self._anchors[weight].uses:
            yield use.consumer if use.consumer.get_type_name() == "ShapeOf" else use.feed.get_source_output().get_node()

    def structure(self, part: str, weights: Collection[WeightInfo]) -> Structure:
        """Of the part's weights among `weights`."""
        # GenAI gives a draft the head's input and the head, and the draft knows of no balancing.
        return Structure(self.parts[part], self._anchors_in(part, weights), shares_head=DRAFT_PART in self.parts)

    def sites(self, part: str, weights: Collection[WeightInfo]) -> list[Site]:
        return sites_of(self.parts[part], {weight: own.uses for weight, own in self._anchors_in(part, weights).items()})

    def _anchors_in(self, part: str, weights: Collection[WeightInfo]) -> dict[WeightInfo, Anchor]:
        return {weight: anchor for weight, anchor in self._anchors.items() if weight.part == part and weight in weights}

    def keep_the_cache_in_bytes(self) -> None:
        """It belongs within `emitting`, which undoes it with the rest."""
        assert self._editor is not None
        for model in filter(kv_cache.has_a_choice, self.parts.values()):
            kv_cache.set_precision(self._editor, model, kv_cache.BYTES)

    def file_bytes(self) -> int:
        stored = (weight for weight in self.weights if not weight.name.endswith(ROTATION_BACK))  # as the rotation
        return sum(weight.stored_bytes for weight in stored) + self.other_bytes({})

    def preview(self, solution: Solution) -> "GraphTarget":
        twin = copy.copy(self)
        twin.parts = {part: model.clone() for part, model in self.parts.items()}
        anchors = (anchor for model in twin.parts.values() for _, anchor in discover(model))
        twin._anchors = dict(zip(self.weights, anchors, strict=True))
        twin._rewrite(Editor(), solution)
        for part in {weight.part for weight in solution.weights}:
            set_runtime_options(Editor(), twin.parts[part], solution.dq_group_size)
        preview = GraphTarget(twin.parts)
        preview.store = solution.store
        return preview

    def _rewrite(self, editor: Editor, solution: Solution) -> dict[str, list[Transform]]:
        # Balancing changes the scales of earlier weights, and must do so anew each time.
        solution = replace(solution, weights=dict(solution.weights), adapters=dict(solution.adapters))
        parts = self.parts if solution.factors or solution.rotations or solution.adapters else ()
        rounded = solution.weights.keys() - solution.verbatim
        transforms = {part: self.structure(part, rounded).rewrite(editor, solution) for part in parts}
        in_integers = solution.in_integers
        by_weight = {weight: each for each in solution.integer_inputs for weight in each.biases}
        for site in (site for part in self.parts for site in self.sites(part, in_integers)) if in_integers else ():
            round_input(editor, site, by_weight[next(iter(site.uses))])
        scales = in_order(emit.scales_of, solution.weights.values(), usable_cores())
        for (weight, quantized), stored in zip(solution.weights.items(), scales, strict=True):
            keep = partial(solution.store.stored, weight) if solution.store else None
            for port, source in emit.decompression(
                self._anchors[weight], quantized, stored, self._codes.pop(weight, None), keep, weight in in_integers
            ):
                editor.move(port, source)
            if solution.store is not None:
                solution.store.release()
        for part, model in self.parts.items():
            guard_against_other_adapters(editor, model, transforms.get(part, []))
            if any(each.format.bits == 3 for weight, each in solution.weights.items() if weight.part == part):
                three_bits.mark_order(editor, model)
        return transforms

    @contextmanager
    def emitting(self, solution: Solution, outcome: Sequence[WeightRecord], effort: str) -> Iterator[list[str]]:
        with editing() as editor:
            self._editor = editor
            for model in self.parts.values():
                three_bits.repack(editor, model)
            transforms = self._rewrite(editor, solution)
            for part, model in self.parts.items():
                weights = [weight for info, weight in zip(self.weights, outcome, strict=True) if info.part == part]
                if any(weight.is_changed for weight in weights):
                    add_transforms(editor, model, transforms.get(part, []))
                    describe(editor, model, weights, effort, solution.dq_group_size)
            yield notes_on(solution, outcome)
        self.store, self._editor = solution.store, None
        self._anchors.clear()  # they hold the float weights
