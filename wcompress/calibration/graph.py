"""Observes an OpenVINO model, a segment at a time. It needs no Torch, and never changes the model."""

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ..algorithms.stats import Matrix, Stats, Upstream
from ..data.media import Feeds
from ..graph.discover import discover
from ..graph.nodes import key_of, type_name
from ..graph.taps import Tap, junction_after, taps_of
from ..graph.target import GraphTarget
from ..running.runner import exact_request, inputs_of, runtime_errors
from ..site import Site
from ..solution import Siblings, Stream
from .matrices import in_site_layout, matrix_of
from .observer import Observation, in_blocks
from .segments import Segment, cut, without_state

Tensors = dict[Hashable, NDArray[Any]]

_BLOCK_VALUES = 1 << 25  # of weights and statistics in one segment


class GraphObserver:
    def __init__(self, target: GraphTarget, part: str, sites: Collection[Site], batches: Sequence[Feeds]) -> None:
        self._target, self._part, self._batches = target, part, batches
        self._structure = target.structure(part, sites)
        self._sites = set(sites)
        self.groups = list(self._structure.taps)
        self.has_data = bool(batches)

    def stream(self) -> Stream | None:
        return self._structure.stream()

    def takes_adapter(self, site: Site) -> bool:
        return self._structure.takes_adapter(site)

    def survey(self, groups: Sequence[Siblings], full: bool, most_tokens: int | None = None) -> Iterator[Observation]:
        copy = self._copy()
        batches = self._batches if most_tokens is None else _spread(self._batches, most_tokens)
        live = [copy.tensors(feeds) for feeds in batches]
        # Groups that are not asked for still count towards a segment's size, since it runs through them.
        blocks = [[g for g in block if g in groups] for block in in_blocks(self.groups, _BLOCK_VALUES, full)]
        blocks = [block for block in blocks if block]
        taps = [[copy.tap(group) for group in block] for block in blocks]
        segments = list(cut([[tap.source for tap in block] for block in taps]))
        last_uses = _last_uses(segments, [[key_of(tap.source) for tap in block] for block in taps])
        for index, (segment, block) in enumerate(zip(segments, blocks, strict=True)):
            run, stats = _Run(segment), {group: _empty_stats(group, full) for group in block}
            for tensors, feeds in zip(live, batches, strict=True):
                run(tensors, {})
                for group, tap in zip(block, taps[index], strict=True):
                    for each, rows in zip(
                        stats[group], copy.rows(tap, tensors[key_of(tap.source)], feeds), strict=True
                    ):
                        each.add(rows)
                _forget(tensors, last_uses, index)
            del run
            yield from stats.items()

    def follow(self, groups: Sequence[Siblings], settled: dict[Site, Matrix]) -> Iterator[Observation]:
        copy = self._copy()
        taps = [copy.tap(group) for group in groups]
        streams = [copy.stream_after(tap) for tap in taps]
        weights = copy.weights_as_inputs(self.groups)
        wanted = [[tap.source, *filter(None, [stream])] for tap, stream in zip(taps, streams, strict=True)]
        segments = list(cut(wanted))
        last_uses = _last_uses(segments, [list(map(key_of, outputs)) for outputs in wanted])
        # The same batches twice: through the float layers, and through the rounded ones.
        exact, rounded = ([copy.tensors(feeds) for feeds in self._batches] for _ in range(2))
        for index, (segment, group, tap) in enumerate(zip(segments, groups, taps, strict=True)):
            run = _Run(segment)
            for live, replaced in ((exact, {}), (rounded, settled)):
                given = self._values(segment, weights, replaced)
                for tensors in live:
                    run(tensors, given)
                    _forget(tensors, last_uses, index - 0.5)
            del run
            yield group, self._followed(copy, group, tap, streams[index], exact, rounded)
            for tensors in (*exact, *rounded):
                _forget(tensors, last_uses, index)

    def _values(self, segment: Segment, weights: dict[Hashable, Site], replaced: dict[Site, Matrix]) -> Tensors:
        values: Tensors = {}
        for key, site in ((key, weights[key]) for key in segment.inputs if key in weights):
            rows = replaced.pop(site) if site in replaced else matrix_of(self._target, site)
            values[key] = in_site_layout(site, rows).reshape(site.shape)
        return values

    def _followed(
        self,
        copy: "_Copy",
        group: Siblings,
        tap: Tap,
        stream: ov.Output | None,
        exact: list[Tensors],
        rounded: list[Tensors],
    ) -> list[Stats]:
        stats = _empty_stats(group, full=True)
        weights = [np.split(matrix_of(self._target, site), group.experts) for site in group.sites]
        for feeds, *both in zip(self._batches, exact, rounded, strict=True):
            floats, inputs = (copy.rows(tap, tensors[key_of(tap.source)], feeds) for tensors in both)
            errors = {}
            if stream is not None:
                (error,) = copy.rows(tap, both[0][key_of(stream)] - both[1][key_of(stream)], feeds)
                errors = {0: error} if error.shape == (len(inputs[0]), len(weights[0][0])) else {}
            for expert, each in enumerate(stats):
                each.add(
                    inputs[expert], Upstream(floats[expert], {i: w[expert] for i, w in enumerate(weights)}, errors)
                )
        return stats

    def _copy(self) -> "_Copy":
        own = [site for site in self._target.sites if site.part == self._part]
        return _Copy(self._target.parts[self._part], own, self._sites)


class _Copy:
    """A stateless clone that may be cut up. It shares the model's weights."""

    def __init__(self, model: ov.Model, sites: Sequence[Site], chosen: Collection[Site]) -> None:
        self._model = model.clone()
        anchors = {
            site: anchor for site, (_, anchor) in zip(sites, discover(self._model), strict=True) if site in chosen
        }
        taps = taps_of(self._model, anchors)
        without_state(self._model)
        self._taps = {next(iter(tap.uses)): replace(tap, source=tap.ports[0].get_source_output()) for tap in taps}
        self._inputs = {name: key_of(port) for name, port in inputs_of(self._model).items()}
        self._position = {node.get_instance_id(): index for index, node in enumerate(self._model.get_ordered_ops())}

    def tap(self, group: Siblings) -> Tap:
        return self._taps[group.sites[0]]

    def tensors(self, feeds: Feeds) -> Tensors:
        return {key: feeds[name] for name, key in self._inputs.items()}

    def stream_after(self, tap: Tap) -> ov.Output | None:
        """The residual stream that the tap's one weight writes to, if it exists before that weight is applied."""
        (use, *others) = tap.uses.values()
        junction = None if others or tap.experts > 1 or tap.axis != -1 else junction_after(use.consumer)
        if junction is None:
            return None
        stream, source = (
            self._position[output.get_node().get_instance_id()] for output in (junction.stream, tap.source)
        )
        return junction.stream if stream <= source else None

    def weights_as_inputs(self, groups: Sequence[Siblings]) -> dict[Hashable, Site]:
        """Then one compiled segment runs a weight both as it was and as it is rounded."""
        sites: dict[Hashable, Site] = {}
        for tap in map(self.tap, groups):
            for site, use in tap.uses.items() if tap.exclusive else ():
                parameter, kind = opset.parameter(site.shape, ov.Type.f32), type_name(use.feed)
                use.feed.replace_source_output(
                    (parameter if kind == "f32" else opset.convert(parameter, kind)).output(0)
                )
                sites[key_of(parameter.output(0))] = site
        return sites

    def rows(self, tap: Tap, values: NDArray[Any], feeds: Feeds) -> list[Matrix]:
        """For each expert, one row for each token that is not padding."""
        values = (values if tap.axis == -1 else values.swapaxes(-1, -2)).astype(np.float32, copy=False)
        apart = tap.experts > 1 and math.prod(values.shape[:-2]) == tap.experts
        rows = values.reshape(tap.experts if apart else 1, -1, values.shape[-1])
        is_encoded = key_of(tap.source) == self._inputs.get("encoder_hidden_states")
        mask = feeds.get("encoder_attention_mask" if is_encoded else "attention_mask")
        if mask is not None and mask.size == rows.shape[1] and not mask.all():
            rows = rows[:, mask.ravel() != 0]
        return list(rows) * (1 if apart else tap.experts)


class _Run:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._request = segment.model and exact_request(segment.model)

    def __call__(self, tensors: Tensors, weights: Tensors) -> None:
        if self._request is not None:
            inputs = [tensors[key] if key in tensors else weights[key] for key in self._segment.inputs]
            with runtime_errors("run the model on the calibration data"):
                outputs = self._request.infer(inputs, share_inputs=True).to_tuple()
            tensors.update(zip(self._segment.outputs, outputs, strict=True))


def _empty_stats(group: Siblings, full: bool) -> list[Stats]:
    return [Stats.empty(group.sites[0].reduction, full) for _ in range(group.experts)]


def _last_uses(segments: Sequence[Segment], observed: Sequence[Sequence[Hashable]]) -> dict[Hashable, float]:
    """When each tensor is last needed: half a step before `index` to run that segment, at `index` to observe it."""
    last: dict[Hashable, float] = {}
    for index, (segment, keys) in enumerate(zip(segments, observed, strict=True)):
        last |= dict.fromkeys(segment.inputs, index - 0.5)
        last |= dict.fromkeys(keys, index)
    return last


def _forget(tensors: Tensors, last_uses: dict[Hashable, float], now: float) -> None:
    for key in [key for key in tensors if last_uses.get(key, -1) <= now]:
        del tensors[key]


def _spread(batches: Sequence[Feeds], tokens: int) -> Sequence[Feeds]:
    each = max(math.prod(value.shape[:2]) for value in batches[0].values())
    return batches[:: max(1, len(batches) * each // tokens)]
