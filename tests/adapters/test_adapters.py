"""Run-time LoRA adapters, on models whose activations are changed and on those that keep them."""

import json
import shutil
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
from safetensors.numpy import load_file, save_file

from wcompress import INT4_ASYM, WcompressError, compress_weights
from wcompress.frameworks.openvino.target import GraphTarget
from wcompress.quantization.solving import refine, rotation, tasks

from ..graphs import CORE, gaussian, relative_error, run, stack

GOLDEN = Path(__file__).parents[1] / "golden"
WEIGHTS = "adapter_model.safetensors"
PROMPT = ov.Tensor(np.arange(10, 60)[None])


def write_adapter(folder, shapes, dtype="float32", prefix="base_model.model."):
    folder.mkdir()
    tensors = {}
    for seed, (name, (outputs, inputs)) in enumerate(shapes.items()):
        tensors[f"{prefix}{name}.lora_A.weight"] = (gaussian(8, inputs, seed=seed) / inputs**0.5).astype(dtype)
        tensors[f"{prefix}{name}.lora_B.weight"] = (gaussian(outputs, 8, seed=seed) / 10).astype(dtype)
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 8}')
    return folder


def projections(folder):
    weights = GraphTarget({"": CORE.read_model(folder / "openvino_model.xml")}).weights
    return {
        weight.operations[1].name.removeprefix("__module.").partition("/")[0]: weight.shape
        for weight in weights
        if "_proj" in weight.name
    }


def log_probabilities(folder, adapter):
    import openvino_genai as genai  # other files import this one beside an OpenVINO that GenAI cannot load

    adapters = genai.AdapterConfig(genai.Adapter(adapter / WEIGHTS), 1.0) if adapter else genai.AdapterConfig()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    scheduler = genai.SchedulerConfig()
    scheduler.num_kv_blocks = 16
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", {**settings, "adapters": adapters})
    pipeline.generate([PROMPT], [genai.GenerationConfig(max_new_tokens=1, adapters=adapters)])  # this loads them
    handle = pipeline.add_request(0, PROMPT, genai.GenerationConfig(echo=True, max_new_tokens=0))
    while pipeline.has_non_finished_requests():
        pipeline.step()
    return np.array(handle.read_all()[0].generated_log_probs[1:])


@pytest.fixture
def every_step_is_kept(monkeypatch):
    rng = np.random.default_rng(0)

    def factors(solver, weights, *_, **__):
        return np.exp(rng.standard_normal(weights[0].shape[1], np.float32) / 2)

    monkeypatch.setattr(tasks.LayerSolver, "factors", factors)
    monkeypatch.setattr(refine, "harm_done", lambda *_: None)
    monkeypatch.setattr(rotation, "MOST_ROTATION_HARM", np.inf)
    monkeypatch.setattr(rotation, "ROTATION_ROOM", 1)


@pytest.mark.parametrize(
    ("flags", "dtype"), [("--awq", "bfloat16"), ("--effort best", "float32"), ("--awq --lora-correction", "float16")]
)
def test_a_converted_adapter_does_in_genai_what_it_did_to_the_original(
    cli, cli_json, exported, tmp_path, every_step_is_kept, flags, dtype
):
    original, model = exported("qwen3"), tmp_path / "model"
    adapter = write_adapter(tmp_path / "adapter", projections(original), dtype)
    report = cli_json("compress", original, "-o", model, *flags.split(), "--samples", 16, "--tokens", 64)
    assert any("rotate" in weight["methods"] for weight in report["weights"]) == ("best" in flags)
    assert "`wcompress adapter`" in json.loads((model / "wcompress.json").read_text())["report"]["notes"][0]
    assert any("EAGLE drafts of the original do not" in note for note in report["notes"]) == ("correction" in flags)
    status, out, _ = cli("adapter", adapter, "--for", model, "-o", tmp_path / "converted")
    assert (status, "14 of the adapter's 14 layers" in out) == (0, True)
    assert (tmp_path / "converted/adapter_config.json").read_text() == (adapter / "adapter_config.json").read_text()

    expected = log_probabilities(original, adapter)
    converted, without = (np.abs(log_probabilities(model, a) - expected).mean() for a in (tmp_path / "converted", None))
    assert converted < 0.03 < 0.2 * without
    with pytest.raises(RuntimeError, match="convert the adapter with 'wcompress adapter'"):
        log_probabilities(model, adapter)


@pytest.mark.parametrize("mode", ["MODE_AUTO", "MODE_STATIC", "MODE_STATIC_RANK"])
@pytest.mark.first_case
def test_genai_refuses_an_unconverted_adapter_of_any_layer(cli, exported, tmp_path, every_step_is_kept, mode):
    import openvino_genai as genai

    original, model = exported("qwen3"), tmp_path / "model"
    assert cli("compress", original, "-o", model, "--awq")[0] == 0
    adapter = write_adapter(tmp_path / "adapter", dict([*projections(original).items()][-1:]))
    assert cli("adapter", adapter, "--for", model, "-o", tmp_path / "converted")[0] == 0

    def answer(folder):
        adapters = genai.AdapterConfig(genai.Adapter(folder / WEIGHTS), 1.0, getattr(genai.AdapterConfig.Mode, mode))
        pipeline = genai.LLMPipeline(model, "CPU", adapters=adapters, ATTENTION_BACKEND="SDPA")
        return pipeline.generate(PROMPT, max_new_tokens=2, ignore_eos=True).tokens[0]

    assert len(answer(tmp_path / "converted")) == 2
    with pytest.raises(RuntimeError, match="convert the adapter with 'wcompress adapter'"):
        answer(adapter)


def test_keep_activations_leaves_adapters_as_they_are(cli_json, exported, tmp_path, every_step_is_kept):
    original, model = exported("qwen3"), tmp_path / "model"
    adapter = write_adapter(tmp_path / "adapter", projections(original))
    flags = ("--effort", "best", "--keep-activations", "--samples", 16, "--tokens", 64)
    report = cli_json("compress", original, "-o", model, *flags)
    assert {step for weight in report["weights"] for step in weight["methods"]} <= {
        "search",
        "gptq",
        "correct",
        "gradients",
    }
    assert report["notes"] == []
    assert np.abs(log_probabilities(model, adapter) - log_probabilities(original, adapter)).mean() < 0.03
    assert cli_json("adapter", adapter, "--for", model, "-o", tmp_path / "same.safetensors")["changed_layers"] == 0


@pytest.mark.parametrize("step", ["awq", "lora_correction"])
def test_keep_activations_refuses_a_step_that_does_not(step):
    with pytest.raises(WcompressError, match=f"`{step}` changes layers' inputs or outputs"):
        compress_weights(stack(), INT4_ASYM, keep_activations=True, **{step: True})


@pytest.mark.slow
def test_the_encoder_and_the_decoder_are_told_apart(cli, exported, tmp_path, every_step_is_kept):
    assert cli("compress", exported("t5"), "-o", tmp_path / "model", "--awq")[0] == 0
    names = [f"{part}.block.0.layer.0.SelfAttention.q" for part in ("encoder", "decoder")]
    adapter = write_adapter(tmp_path / "adapter", dict.fromkeys(names, (64, 64)))
    assert cli("adapter", adapter, "--for", tmp_path / "model", "-o", tmp_path / "out")[0] == 0
    before, after = load_file(adapter / WEIGHTS), load_file(tmp_path / "out" / WEIGHTS)
    stems = [f"base_model.model.{name}" for name in names]
    encoder, decoder = (after[f"{stem}/.lora_A.weight"][0] / before[f"{stem}.lora_A.weight"][0] for stem in stems)
    assert min(encoder.std(), decoder.std(), (encoder - decoder).std()) > 0.1


def test_the_stored_transforms_of_version_1(cli, tmp_path):
    """The model was balanced and rotated, and the adapter converted, when the format was new."""
    assert (
        cli("adapter", GOLDEN / "lora.safetensors", "--for", GOLDEN / "transforms-v1.xml", "-o", tmp_path / "a")[0] == 0
    )
    found, expected = load_file(tmp_path / "a" / WEIGHTS), load_file(GOLDEN / "lora-converted.safetensors")
    assert found.keys() == expected.keys()
    assert max(relative_error(found[name], expected[name]) for name in expected) < 1e-5


@pytest.fixture
def balanced(tmp_path, every_step_is_kept):
    """Saved by the caller, and so with no record."""
    model = compress_weights(stack(), awq=True)
    assert relative_error(run(model)[0], run(stack())[0]) < 0.05
    ov.save_model(model, tmp_path / "model" / "openvino_model.xml")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"layer7.lora_A.weight": (8, 128)}, "this has no layer7. Nearest: layer"),
        ({"layer1.lora_A.weight": (8, 64)}, "spans 64 channels, and not 128"),
        ({"layer1.lora_magnitude_vector": (128,)}, "layer1.lora_magnitude_vector is not a LoRA matrix"),
        ({"norm.weight": (128,)}, "norm.weight is not a LoRA matrix"),
        ({"layer1.alpha": ()}, "holds no LoRA matrices"),
    ],
)
def test_what_cannot_be_converted_is_named(cli, balanced, tmp_path, tensors, message):
    save_file({name: np.ones(shape, np.float32) for name, shape in tensors.items()}, tmp_path / "a.safetensors")
    status, _, (error,) = cli("adapter", tmp_path / "a.safetensors", "--for", balanced, "-o", tmp_path / "out")
    assert (status, message in error, (tmp_path / "out").exists()) == (1, True, False), error


def test_no_adapter_of_the_users_is_replaced_or_converted_twice(cli, balanced, tmp_path):
    def refusal(source, output, *flags, model=balanced):
        status, _, err = cli("adapter", source, "--for", model, "-o", output, *flags)
        return err[0] if status else None

    adapter, out = write_adapter(tmp_path / "adapter", {"layer1": (128, 128)}), tmp_path / "out"
    other, before = shutil.copytree(adapter, tmp_path / "other"), (adapter / WEIGHTS).read_bytes()
    assert "would replace the input" in refusal(adapter, adapter, "--force")
    assert "is not a converted adapter" in refusal(adapter, other, "--force")
    assert (adapter / WEIGHTS).read_bytes() == (other / WEIGHTS).read_bytes() == before
    assert refusal(adapter, out) is None
    (out / "notes.txt").write_text("mine")
    assert "Pass --force" in refusal(adapter, out)
    assert (refusal(adapter, out, "--force"), (out / "notes.txt").read_text()) == (None, "mine")
    assert "has been converted already" in refusal(out, tmp_path / "twice")
    assert "There is no file" in refusal(balanced, tmp_path / "x")
    assert "not a safetensors file" in refusal(out / "notes.txt", tmp_path / "x")
    ov.save_model(stack(), tmp_path / "float.xml")
    for model in (tmp_path / "float.xml", tmp_path / "absent"):
        assert "not a model that wcompress has compressed" in refusal(adapter, tmp_path / "x", model=model)
    assert "An earlier wcompress" in refusal(adapter, tmp_path / "x", model=GOLDEN / "int3-planes.xml")
