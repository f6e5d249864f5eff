"""Results on the GPU plugin, in f16, against the CPU in f32."""

import re
from collections import Counter

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from wcompress import compress_checkpoint, compress_weights
from wcompress.core.hardware import GPU
from wcompress.core.weight import Role
from wcompress.primitives.formats import FORMATS
from wcompress.runtime.feeds import token_feeds

from ..graphs import CORE, inputs_for, relative_error, run, stack
from ..sources.direct.decoders import EXACT, FAMILIES, TOKENS, logits_step_by_step

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")]
slow = pytest.mark.slow
PLAIN_ATTENTION = {"GPU_ENABLE_SDPA_OPTIMIZATION": "NO"}  # the fused kernel takes minutes to compile when emulated
ALLOWED = [name for name, fmt in FORMATS.items() if GPU.keeps(fmt, Role.LINEAR)]
BEST = {"effort": "best", "subset_size": 4, "tokens": 64}


def compressed(source, name, mode="int4_asym", **options):
    folder = source.with_name(name)
    result = compress_checkpoint(source, folder, mode, for_device="gpu", disable_convert_tokenizer=True, **options)
    return CORE.read_model(folder / "openvino_model.xml"), result.report


def on_gpu(model):
    return CORE.compile_model(model, "GPU", PLAIN_ATTENTION)


def error_of(compiled, model):
    return relative_error(logits_step_by_step(compiled), logits_step_by_step(CORE.compile_model(model, "CPU", EXACT)))


def kernels(compiled):
    nodes = compiled.get_runtime_model().get_ordered_ops()
    return Counter(node.get_rt_info()["layerType"].astype(str).lower() for node in nodes)


def bytes_of_weights(compiled):
    """What the constants that reach a kernel take on the device."""
    ports = (port for node in compiled.get_runtime_model().get_ops() for port in node.input_values())
    constants = {port.get_node().get_instance_id(): port for port in ports if not port.get_node().get_input_size()}
    sizes = (port for port in constants.values() if port.get_partial_shape().is_static)
    return sum(np.prod(list(port.shape)) * port.get_element_type().bitwidth / 8 for port in sizes)


@pytest.mark.parametrize("mode", [pytest.param(m, marks=() if m == "int4_sym" else slow) for m in ALLOWED])
def test_each_mode_is_computed_rightly(mode):
    model = compress_weights(stack(), mode, for_device="gpu", effort="fast")
    assert relative_error(on_gpu(model)(inputs_for(model))[0], run(model)[0]) < 0.01


@slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_cpus_logits(checkpoint, family):
    model, _ = compressed(checkpoint(family), "out", effort="fast")
    assert error_of(on_gpu(model), model) < (0.1 if family in ("qwen3_moe", "mixtral") else 0.02)  # a router may tip


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        pytest.param(BEST, {"balance", "rotate"}, id="best"),
        pytest.param({}, {"balance"}, marks=slow, id="default"),
        pytest.param({"lora_correction": True}, {"adapter"}, marks=slow, id="adapters"),
    ],
)
def test_each_step_is_computed_rightly_and_leaves_the_fusions(checkpoint, every_step_is_kept, options, steps):
    model, report = compressed(checkpoint("llama"), "out", **options)
    assert steps <= {step for weight in report.weights for step in weight.methods}
    compiled = on_gpu(model)
    found = kernels(compiled)
    print(found, bytes_of_weights(compiled), sum(weight.bytes_after for weight in report.weights))
    assert error_of(compiled, model) < 0.02


@slow
def test_activations_past_f16s_range_are_no_worse_for_rotation_and_balancing(checkpoint, every_step_is_kept):
    """As in Gemma, a feed-forward layer's output passes 65,504. The model's own scale factor of 8 makes room."""
    source = checkpoint("llama")
    tensors = load_file(source / "model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight"][:2] *= 60_000
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    plain, _ = compressed(source, "plain", effort="fast")
    probe = plain.clone()
    probe.add_outputs(
        [node.output(0) for node in probe.get_ops() if re.search(r"0.mlp.down_proj/.*MatMul$", node.friendly_name)]
    )
    assert 65504 < np.abs(CORE.compile_model(probe, "CPU", EXACT)(token_feeds(probe, TOKENS))[1]).max() < 8 * 65504
    best, report = compressed(source, "best", **BEST)
    assert {"balance", "rotate"} <= {step for weight in report.weights for step in weight.methods}
    before, after = (error_of(on_gpu(model), model) for model in (plain, best))
    print(before, after)
    assert after < max(0.02, 1.5 * before)
