"""Results through the NPU's partitioner, which can run on the CPU, and models that suit several devices."""

import json

import openvino as ov
import openvino_genai as genai
import pytest
from safetensors.torch import load_file, save_file

from wcompress import WcompressError, WcompressWarning, compress_checkpoint, plan_compression
from wcompress.runtime import npu

from ..graphs import stack
from ..sources.direct.decoders import EXACT, FAMILIES, TOKENS
from .deep import LEFT_COMPRESSED, WITH_EXPERTS, write_deep

BEST = {"effort": "best", "subset_size": 4, "tokens": 64}
quiet = pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
CASES = [
    *(
        pytest.param("llama", options, id=options.get("effort", "default"))
        for options in ({"effort": "fast"}, {}, BEST)
    ),
    pytest.param("phi4", {"effort": "fast", "for_device": "cpu,npu"}, id="LongRoPE as a CPU gets it"),
    pytest.param("llama", {"lora_correction": True}, id="adapters", marks=pytest.mark.slow),
    *(pytest.param(family, BEST, id=family, marks=pytest.mark.slow) for family in FAMILIES if family != "llama"),
]


def steps_of(result):
    return {step for weight in result.report.weights for step in weight.methods}


@quiet
@pytest.mark.parametrize(("family", "options"), CASES)
def test_npuw_gives_the_cpus_tokens(tmp_path, every_step_is_kept, family, options):
    source = write_deep(family, tmp_path / "checkpoint")
    result = compress_checkpoint(
        source, tmp_path / "out", disable_convert_tokenizer=True, **{"for_device": "npu", **options}
    )
    assert family != "llama" or ("rotate" in steps_of(result)) == (options is BEST)

    def tokens(device, **settings):
        pipeline = genai.LLMPipeline(tmp_path / "out", device, **settings)
        return pipeline.generate(ov.Tensor(TOKENS[:1].copy()), max_new_tokens=3, ignore_eos=True).tokens

    settings = {"NPUW_DEVICES": "CPU", "MAX_PROMPT_LEN": 64, "MIN_RESPONSE_LEN": 16}
    if family in WITH_EXPERTS:  # without an NPU it would decompress the weights itself, which it cannot for experts
        settings |= dict.fromkeys(("++PREFILL_CONFIG", "++GENERATE_CONFIG"), LEFT_COMPRESSED)
    assert tokens("NPU", **settings) == tokens("CPU", **EXACT)


@quiet
@pytest.mark.slow
def test_a_coarse_grid_gets_rotation_and_gptq_by_default(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("wcompress.quantization.solving.rotation.ROTATION_ROOM", 1)
    source, options = (
        checkpoint("llama", hidden_size=320, intermediate_size=320),
        {"for_device": "npu", "group_size": -1},
    )
    usual = compress_checkpoint(source, tmp_path / "usual", **options)
    without = compress_checkpoint(source, tmp_path / "without", gptq=False, **options)
    assert ("gptq" in steps_of(usual), "correct" in steps_of(usual)) == (True, False)
    assert usual.report.measurement.kl < 0.9 * without.report.measurement.kl


@quiet
@pytest.mark.parametrize(("gain", "is_rotated"), [(1000, True), (200_000, False)])
def test_a_stream_that_nears_f16s_limit_is_not_rotated(checkpoint, tmp_path, every_step_is_kept, gain, is_rotated):
    tensors = load_file((source := checkpoint("llama")) / "model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight"][:2] *= gain
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    result = compress_checkpoint(source, tmp_path / "out", "int4_asym", disable_convert_tokenizer=True, **BEST)
    assert ("rotate" in steps_of(result)) == is_rotated


@quiet
@pytest.mark.slow
def test_both_rotations_are_stored_once_and_counted_once(checkpoint, tmp_path, every_step_is_kept):
    result = compress_checkpoint(checkpoint("llama"), tmp_path / "out", target_size=300_000, **BEST)
    assert "rotate" in steps_of(result)
    assert 0.95 * 300_000 < (tmp_path / "out/openvino_model.bin").stat().st_size <= 300_000


@pytest.mark.parametrize("devices", ["cpu,gpu,npu", "NPU, cpu,GPU", ["gpu", "npu", "cpu"]], ids=str)
def test_several_devices_get_what_suits_them_all(devices):
    weights = plan_compression(stack(), for_device=devices).weights
    assert [weight.mode for weight in weights] == ["int8_sym", *["int4_sym"] * 3, "int8_sym"]


def test_each_device_keeps_its_objections_and_refusals():
    with pytest.warns(WcompressWarning, match="The GPU expands nf4"):
        plan_compression(stack(), "nf4", for_device="cpu,gpu")
    with pytest.raises(WcompressError, match="on every CPU"):
        plan_compression(stack(width=192), "int4_sym", group_size=96, for_device="gpu,cpu")
    with pytest.raises(WcompressError, match="cannot be 'tpu'"):
        plan_compression(stack(), for_device="cpu,tpu")


def test_a_repeated_flag_adds_a_device(cli_json, tmp_path):
    ov.save_model(stack(), tmp_path / "model.xml")
    report = cli_json("compress", tmp_path / "model.xml", "-o", tmp_path / "out", "--for", "npu", "--for", "cpu")
    assert {weight["mode"] for weight in report["weights"]} == {"int8_sym", "int4_sym"}
    assert json.loads((tmp_path / "out/wcompress.json").read_text())["report"]["settings"]["for_device"] == "cpu,npu"
    assert "--for cpu,npu" in (tmp_path / "out/README.md").read_text()


def test_the_compiler_gets_one_static_block_once_and_its_refusal_ends_the_run(checkpoint, tmp_path, monkeypatch):
    blocks, failures = [], ["it has no such kernel", None]
    monkeypatch.setenv("WCOMPRESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(npu, "has_compiler", lambda: True)
    monkeypatch.setattr(npu, "compiler_failure", lambda model: blocks.append(model) or failures.pop(0))
    source, options = checkpoint("llama", num_hidden_layers=3), {"for_device": "npu", "effort": "fast"}
    with pytest.raises(WcompressError, match=r"refuses the block of .*q_proj.* it has no such kernel"):
        compress_checkpoint(source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    for name in ("out", "again"):
        compress_checkpoint(source, tmp_path / name, **options)
    types = [node.get_element_type() for node in blocks[0].get_ops() if node.get_type_name() == "Constant"]
    assert (len(blocks), types.count(ov.Type.i4), blocks[0].is_dynamic()) == (2, 7, False)
