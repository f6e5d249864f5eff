"""Results on the GPU plugin, in f16, against the CPU in f32."""

import gc
import re
import shutil
from collections import Counter

import numpy as np
import openvino as ov
import openvino_genai as genai
import pytest
from openvino._offline_transformations import paged_attention_transformation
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


def on_gpu(model, **settings):
    return CORE.compile_model(model, "GPU", PLAIN_ATTENTION | settings)


def error_of(compiled, model):
    return relative_error(logits_step_by_step(compiled), logits_step_by_step(CORE.compile_model(model, "CPU", EXACT)))


def kernels(compiled):
    nodes = compiled.get_runtime_model().get_ordered_ops()
    return Counter(node.get_rt_info()["layerType"].astype(str).lower() for node in nodes)


def device_bytes():
    return sum(CORE.get_property("GPU", "GPU_MEMORY_STATISTICS").values())


@pytest.mark.parametrize("mode", [pytest.param(m, marks=() if m == "int4_sym" else slow) for m in ALLOWED])
def test_each_mode_is_computed_rightly_and_stays_compressed(mode):
    model = compress_weights(stack(layers=4, width=1024), mode, for_device="gpu", effort="fast")
    gc.collect()
    before, compiled = device_bytes(), on_gpu(model)
    assert relative_error(compiled(inputs_for(model))[0], run(model)[0]) < 0.01
    assert 0.9 < (device_bytes() - before) / (4 * 1024**2 * FORMATS[mode].bits / 8) < 1.6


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
    added = 2 * ("rotate" in steps) + 2 * 14 * ("adapter" in steps)
    # In each of two blocks, q, k and v are one product of five.
    assert (found["rms"], found["rope"], found["fullyconnected"] - added) == (5, 4, 2 * 5 + 1)
    assert error_of(compiled, model) < 0.02


@slow
@pytest.mark.parametrize(("gain", "settings"), [(85_000, {}), (200_000, {"ACTIVATIONS_SCALE_FACTOR": "8"})], ids=str)
def test_huge_activations_are_no_worse_for_rotation_and_balancing(checkpoint, every_step_is_kept, gain, settings):
    """As in Gemma, a feed-forward layer's output nears f16's limit, or passes it and needs the runtime's scaling."""
    source = checkpoint("llama")
    tensors = load_file(source / "model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight"][:2] *= gain
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    plain, _ = compressed(source, "plain", effort="fast")
    probe = plain.clone()
    probe.add_outputs(
        [n.output(0) for n in probe.get_ops() if re.search(r"0.mlp.down_proj/.*MatMul$", n.friendly_name)]
    )
    peak = np.abs(CORE.compile_model(probe, "CPU", EXACT)(token_feeds(probe, TOKENS))[1]).max()
    assert (peak > 50_000, peak > 65504) == (True, bool(settings))
    best, report = compressed(source, "best", **BEST)
    assert "balance" in {step for weight in report.weights for step in weight.methods}
    before, after = (error_of(on_gpu(model, **settings), model) for model in (plain, best))
    assert before < 0.05
    assert after < max(0.02, 1.5 * before)


@slow
@pytest.mark.parametrize("precision", ["u8", "f16"])
def test_genai_keeps_the_cache_as_the_model_says_with_the_fused_attention(checkpoint, tmp_path, precision):
    """Left to itself, the plugin gives a model with 4-bit weights a 4-bit cache."""
    model, _ = compressed(checkpoint("llama"), "out", effort="fast")
    model.set_rt_info(precision, ["runtime_options", "KV_CACHE_PRECISION"])
    ov.save_model(model, tmp_path / "openvino_model.xml", compress_to_fp16=False)
    shutil.copy(tmp_path / "out/config.json", tmp_path)
    paged = model.clone()
    paged_attention_transformation(paged)
    assert (
        CORE.compile_model(paged, "GPU").get_property("KV_CACHE_PRECISION").get_type_name()
        in {"u8": "u8 i8", "f16": "f16"}[precision]
    )

    def answer(device, **settings):
        scheduler = genai.SchedulerConfig()
        scheduler.num_kv_blocks = 16
        pipeline = genai.LLMPipeline(tmp_path, device, scheduler_config=scheduler, **settings)
        return pipeline.generate(ov.Tensor(TOKENS[:1].copy()), max_new_tokens=4, ignore_eos=True).tokens

    assert answer("GPU") == answer("CPU", **EXACT)
