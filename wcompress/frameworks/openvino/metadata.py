"""What a compressed model's rt_info tells people, and the runtime."""

from collections import Counter
from collections.abc import Sequence

import openvino as ov

from ...core.plan import as_now_stored, main_scheme
from ...core.solution import Solution
from ...core.weight import KEEP, WeightRecord
from ...ir.editor import Editor
from ...ir.kv_cache import FLOAT, appended_to_the_cache, precision_of, set_precision
from ...ir.three_bits import mark_order, order_note
from ...version import __version__

DQ_GROUP_SIZE = ["runtime_options", "DYNAMIC_QUANTIZATION_GROUP_SIZE"]
_NNCF = ["nncf", "weight_compression"]


def describe(
    editor: Editor, model: ov.Model, weights: Sequence[WeightRecord], effort: str, dq_group_size: int | None
) -> None:
    counts = Counter(weight.precision if weight.mode == KEEP else weight.outcome for weight in weights)
    listed = "; ".join(f"{count} x {precision}" for precision, count in counts.items())
    for key, value in {"version": __version__, "effort": effort, "weights": listed}.items():
        editor.set_info(model, ["wcompress", key], value)
    if any(map(_has_three_bits, weights)):
        mark_order(editor, model)
    set_runtime_options(editor, model, dq_group_size)
    # The NPU plugin chooses its settings by the two entries that NNCF writes. A second pass keeps the first one's,
    # unless it takes bits from that one's weights.
    if not model.has_rt_info(_NNCF) or any(weight.was_compressed and weight.mode != KEEP for weight in weights):
        for key, part in zip(("mode", "group_size"), main_scheme(as_now_stored(weights)), strict=True):
            editor.set_info(model, [*_NNCF, key], str(part))


def set_runtime_options(editor: Editor, model: ov.Model, dq_group_size: int | None) -> None:
    if dq_group_size is not None:
        editor.set_info(model, DQ_GROUP_SIZE, str(dq_group_size))
    if appended_to_the_cache(model) and precision_of(model) is None:  # until it is measured that less will do
        set_precision(editor, model, FLOAT)


def notes_on(solution: Solution, weights: Sequence[WeightRecord]) -> list[str]:
    notes = [order_note()] if any(map(_has_three_bits, weights)) else []
    if solution.factors or solution.rotations:
        notes.append(
            "Layers' inputs are rescaled, so convert each run-time LoRA adapter or EAGLE draft with "
            "`wcompress adapter`, or compress with --keep-activations."
        )
    if solution.adapters:
        notes.append("EAGLE drafts of the original do not fit this model. For those, compress with --keep-activations.")
    if solution.weights and (size := solution.dq_group_size) is not None:
        order = f"to quantize activations in groups of {size}" if size else "not to quantize activations"
        notes.append(f"The model's rt_info tells the runtime {order}.")
    return notes


def _has_three_bits(weight: WeightRecord) -> bool:
    return (weight.precision if weight.mode == KEEP else weight.mode).startswith("int3")
