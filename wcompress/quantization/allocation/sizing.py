"""What a budget counts: the bytes of the files, or the memory that OpenVINO GenAI takes to run them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ...core.hardware import Hardware
from ...core.target import Target
from ...core.weight import Choice, Role, WeightInfo
from ...frameworks.openvino.target import GraphTarget
from ...ir.kv_cache import BYTES, can_quantize_its_cache, precision_of
from ...primitives.errors import WcompressError
from ...primitives.formats import Scheme
from ...runtime.feeds import shape_of
from ...runtime.model import LoadedModel

_USUAL_CONTEXT = 4096
# These were measured on the CPU, with a prompt that fills the context. docs/allocation.md gives the method.
_PROCESS, _FOR_EACH_WEIGHT = 150e6, 330e3
_FOR_EACH_SCALE, _FOR_EACH_ZERO_POINT = 8, 5  # as float32, and again in the kernel's layout
_FOR_EACH_CACHED_BYTE = 1.25  # with its share of the scales
_FOR_EACH_CACHED_FLOAT, _FOR_EACH_UNFUSED_VALUE = 2.25, 12  # outside the fused attention it is f32, and is copied
_FLOATS_FOR_A_TOKEN = 2.2, 18.5  # times the widest input of a block, and times the narrowest
MOST_CHOSEN_EXPERTS = 8
_MARGIN = 1.04


class FileSizing:
    def of(self, weight: WeightInfo, scheme: Scheme | None) -> int:
        return weight.bytes_as(scheme)

    def beside(self, other_bytes: float) -> int:
        """All but the weights, if the files hold so many bytes of other constants."""
        return int(other_bytes)

    def of_result(self, outcome: Mapping[WeightInfo, Choice], file_bytes: int) -> int:
        stored = sum(weight.bytes_as(choice.scheme) for weight, choice in outcome.items())
        return sum(self.of(weight, choice.scheme) for weight, choice in outcome.items()) + self.beside(
            file_bytes - stored
        )


@dataclass(frozen=True)
class MemorySizing(FileSizing):
    """The pages of the mapped file count, since the system counts them."""

    hardware: Hardware
    context: int
    apart_from_constants: float

    @classmethod
    def for_model(
        cls, target: Target, hardware: Hardware, context: int | None, has_cache_in_bytes: bool
    ) -> "MemorySizing":
        if not isinstance(target, GraphTarget) or [bool(each.get_variables()) for each in target.parts.values()] != [
            True
        ]:
            raise WcompressError(
                "`fit_memory` is for an OpenVINO language model that has one part and a KV cache. Use `target_size`."
            )
        most = LoadedModel(target.parts, target.folder).max_tokens
        if context is not None and most is not None and context > most:
            raise WcompressError(f"The model takes at most {most:,} tokens, so `context` cannot be {context:,}.")
        context = context or min(_USUAL_CONTEXT, most or _USUAL_CONTEXT)
        (model,) = target.parts.values()
        states = [node.output(0) for node in model.get_ordered_ops() if node.get_type_name() == "ReadValue"]
        # A state that does not grow with the text, as Mamba's does not, is float.
        sizes = [(math.prod(shape_of(each, 1, context)), list(each.partial_shape)[1:]) for each in states]
        growing = (
            _FOR_EACH_CACHED_BYTE if has_cache_in_bytes or precision_of(model) == BYTES else _FOR_EACH_CACHED_FLOAT
        )
        growing = growing if can_quantize_its_cache(model) else _FOR_EACH_UNFUSED_VALUE
        cache = sum(size * (4 if all(axis.is_static for axis in axes) else growing) for size, axes in sizes)
        inner = [
            weight for weight in target.weights if weight.role in (Role.LINEAR, Role.EXPERT) and weight.reduction > 1
        ]
        widest = max((w.reduction * min(math.prod(w.shape[:-2]), MOST_CHOSEN_EXPERTS) for w in inner), default=0)
        stream = max((w.reduction for w in target.weights if w.role in (Role.EMBEDDING, Role.HEAD)), default=widest)
        activations = 4 * context * (_FLOATS_FOR_A_TOKEN[0] * widest + _FLOATS_FOR_A_TOKEN[1] * stream)
        return cls(hardware, context, _PROCESS + _FOR_EACH_WEIGHT * len(target.weights) + cache + activations)

    def of(self, weight: WeightInfo, scheme: Scheme | None) -> int:
        """The runtime lays out a copy of each weight that it multiplies by."""
        copies = 1 + weight.is_multiplied
        if scheme is None and weight.is_compressed:  # its groups are not known here, so they are taken to be small
            size = copies * weight.stored_bytes + weight.count // 32 * _FOR_EACH_SCALE
        elif scheme is None or not self.hardware.keeps(scheme.format, weight.role):
            size = weight.bytes_as(scheme) + 4 * weight.count * (copies - (scheme is None))
        else:
            for_each_group = _FOR_EACH_SCALE + _FOR_EACH_ZERO_POINT * (not scheme.format.symmetric)
            groups = weight.count // (scheme.group_size or weight.reduction)
            size = copies * scheme.format.packed_bytes(weight.count) + groups * for_each_group
        return int(_MARGIN * size)

    def beside(self, other_bytes: float) -> int:
        return int(_MARGIN * (3 * other_bytes + self.apart_from_constants))  # they are widened from f16
