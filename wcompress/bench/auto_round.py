"""Intel's auto-round (Cheng et al.) as a contender. Its codes, scales and zero points go into the OpenVINO model."""

import time
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from ..api.compress import compress_weights
from ..core.plan import checkpoint_name
from ..core.solution import Solution
from ..core.weight import WeightInfo
from ..frameworks.openvino.target import GraphTarget
from ..primitives.engine import Engine
from ..primitives.errors import WcompressError, import_extra
from ..primitives.formats import Scheme


def auto_rounded(model: ov.Model, checkpoint: str, scheme: Scheme, windows: NDArray[Any]) -> tuple[ov.Model, float]:
    """The result, and the seconds that auto-round took. Its recipe is the default one, on these windows of tokens."""
    package, torch, transformers = (
        import_extra(name, "dev", "auto-round") for name in ("auto_round", "torch", "transformers")
    )
    module = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    target, solution = GraphTarget({"": model}), Solution()
    weights = _by_layer(target, module, torch.nn.Linear)  # before the long work
    fmt, start = scheme.format, time.perf_counter()
    module, _ = package.AutoRound(
        module,
        transformers.AutoTokenizer.from_pretrained(checkpoint),
        bits=fmt.bits,
        sym=fmt.symmetric,
        group_size=scheme.group_size or -1,
        dataset=list(torch.tensor(windows)[:, None]),
        nsamples=len(windows),
        seqlen=windows.shape[1],
        device_map="cpu",
    ).quantize()
    seconds = time.perf_counter() - start
    for path, layer in module.named_modules():
        if not torch.is_tensor(getattr(layer, "scale", None)):
            continue
        values, weight = layer.weight.detach().float().numpy(), weights[path]
        given = layer.scale.float().numpy(), None if fmt.symmetric else layer.zp.float().numpy()
        solution.weights[weight] = Engine.open().compress(values, fmt, weight.layout(scheme), given)
        if np.abs(solution.weights[weight].decompress() - values).max() > 0.2 * np.abs(given[0]).max():
            raise WcompressError(f"auto-round's {path} does not lie on a grid of {scheme}.")
    if not solution.weights:
        raise WcompressError("auto-round rounded no layer.")
    # It leaves embeddings and the head, which the other contenders round to 8 bits.
    return compress_weights(target.preview(solution).parts[""], "int8_asym"), seconds


def _by_layer(target: GraphTarget, module: Any, linear: type) -> dict[str, WeightInfo]:
    """The model's weight for each linear layer of the checkpoint, but its head."""
    named, found = {checkpoint_name(weight.name): weight for weight in target.weights}, {}
    for path, layer in module.named_modules():
        if isinstance(layer, linear) and layer is not module.get_output_embeddings():
            weight, shape = named.get(f"{path}.weight"), tuple(module.get_parameter(f"{path}.weight").shape)
            if weight is None or (weight.shape, weight.axes) != (shape, (1,)):
                raise WcompressError(f"The model has no weight like the checkpoint's {path}.weight.")
            found[path] = weight
    return found
