"""`quantize`, which takes the arguments of NNCF's function of that name."""

from typing import Any, TypeVar, Unpack

from ..core.options import ModelType, QuantizationPreset, TargetDevice
from ..primitives.errors import WcompressError, member_of, switch
from ..quantization.request.advanced import not_built
from .compress import compress_weights
from .keywords import Keywords, check_names

Model = TypeVar("Model")


def quantize(
    model: Model,
    calibration_dataset: Any = None,
    *,
    mode: str | None = None,
    preset: str | None = None,
    target_device: str | None = None,
    fast_bias_correction: bool = True,
    model_type: str | None = None,
    **options: Unpack[Keywords],
) -> Model:
    """Round a model's weights and its layers' inputs to 8 bits, so that it multiplies in integers.

    It suits encoders and image models, whose speed is bound by arithmetic. An `openvino.Model` is left as it is, and a
    new one is returned, as in NNCF. An optimum-intel model is changed in place.

    Args:
        model: An `openvino.Model` or an optimum-intel model.
        calibration_dataset: Data like the model's real input, in any form that `compress_weights` takes as `dataset`.
        mode: For the weights of a decoder beside the encoder.
        preset, model_type: NNCF's values are accepted. Each layer's grid is chosen by measuring, whichever is given.
        target_device: NNCF's name for `for_device`.
        fast_bias_correction: False stands for `effort="best"`.
        **options: Any keyword of `compress_weights`, such as `subset_size`, `ignored_scope`, `effort` and `max_kl`.
    """
    check_names("quantize", options, Keywords)
    given: dict[str, Any] = dict(options)
    for value, kind, name in ((preset, QuantizationPreset, "preset"), (model_type, ModelType, "model_type")):
        if value is not None:
            member_of(value, kind, name)
    if type(mode).__name__ == "QuantizationMode":
        raise not_built("Static quantization to fp8")
    if type(given.get("advanced_parameters")).__name__ == "AdvancedQuantizationParameters":
        raise not_built("advanced_parameters of quantize")
    device = member_of(target_device or TargetDevice.ANY, TargetDevice, "target_device").name.partition("_")[0]
    implied = {
        "dataset": calibration_dataset,
        "for_device": None if device == "ANY" else device,
        "effort": None if switch(fast_bias_correction, "fast_bias_correction") else "best",
    }
    for name, value in ((name, value) for name, value in implied.items() if value is not None):
        if given.get(name) is not None:
            raise WcompressError(f"`{name}` is given both by that name and by NNCF's. Give it once.")
        given[name] = value
    own: Any = model
    is_a_graph = hasattr(model, "get_ordered_ops")
    return compress_weights(own.clone() if is_a_graph else model, mode, **{"quant_mode": "int8", **given})
