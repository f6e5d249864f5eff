"""Real models, and small random-weight ones of other architectures, through the command and through optimum."""

import subprocess
import sys

import nncf
import numpy as np
import optimum.intel as optimum
import pytest
import soundfile
import torch
import transformers
from PIL import Image

from wcompress import INT4_ASYM, WcompressError, compress_weights
from wcompress.data.media import made_up_images
from wcompress.ir.nodes import bytes_of

from ..graphs import CORE, EXACT, constants, relative_error, runtime_weight_types
from ..primitives.cases import MODES
from ..systems import slowly

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
RESNET = "microsoft/resnet-50"
SENTENCE = "The quick brown fox jumps over the lazy dog, and then it runs home."


def hub(*values):
    return slowly(*values, marks=[pytest.mark.hub])


def inputs(folder, kind):
    image = next(made_up_images(1))
    if kind == "ImageClassification":
        return transformers.AutoImageProcessor.from_pretrained(folder)(images=image, return_tensors="pt")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    if kind == "VisualCausalLM":
        return processor(images=image, text=f"<image>{SENTENCE}", return_tensors="pt")
    if kind == "SpeechSeq2Seq":
        audio = processor(np.sin(np.arange(32000) / 9), sampling_rate=16000, return_tensors="pt")
        return {**audio, "decoder_input_ids": processor.tokenizer(SENTENCE, return_tensors="pt").input_ids}
    text = processor(SENTENCE, return_tensors="pt")
    return {**text, "decoder_input_ids": text.input_ids} if kind == "Seq2SeqLM" else text


def output(folder, kind):
    model = getattr(optimum, f"OVModelFor{kind}").from_pretrained(folder, ov_config=EXACT)
    return model(**inputs(folder, kind))[0].numpy()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        hub("distilbert/distilgpt2", "CausalLM"),
        hub("google-t5/t5-small", "Seq2SeqLM"),
        hub(WHISPER, "SpeechSeq2Seq"),
        hub("sentence-transformers/all-MiniLM-L6-v2", "FeatureExtraction"),
        hub(RESNET, "ImageClassification"),
        ("vit", "ImageClassification"),
        ("mixtral", "CausalLM"),
        ("qwen3", "CausalLM"),
        ("llava", "VisualCausalLM"),
    ],
)
@pytest.mark.first_case
def test_the_result_loads_in_optimum_and_stays_close(cli_json, exported, tmp_path, name, kind):
    expected = output(exported(name), kind)
    for weight_format, most in (("int8", 0.1), ("int4", 0.45)):
        out = tmp_path / weight_format
        result = cli_json("compress", exported(name), "-o", out, "--weight-format", weight_format)
        assert result["bytes_after"] < 0.55 * result["bytes_before"]
        assert 0 < relative_error(output(out, kind), expected) < most
        assert set(exported(name).glob("*")) <= {exported(name) / file.name for file in out.glob("*")}
    if name == "distilbert/distilgpt2":
        return  # smaller models of its kind are evaluated
    evaluation = cli_json(
        "evaluate", exported(name), out, "--samples", "2", "--tokens", "32", *["--quick"] * ("/" in name)
    )
    assert evaluation["not_compared"] == []
    if kind.endswith(("LM", "Seq2Seq")):
        assert 0 < evaluation["predictions"]["kl"] < 0.6
    assert all(0.9 < each["cosine_similarity"] < 1 for each in evaluation["outputs"])


@pytest.mark.hub
@pytest.mark.slow
def test_the_readmes_command_gives_a_model_that_answers(cli, tmp_path):
    status, _, err = cli("compress", SMOL, "-o", tmp_path / "smol-int4", "--mode", "int4_asym")
    assert (status, err) == (0, [])
    program = """
import sys; sys.modules["wcompress"] = sys.modules["openvino_telemetry"] = None
import openvino_genai, transformers
from optimum.intel import OVModelForCausalLM
folder, question = sys.argv[1], "What is the capital of France?"
print(openvino_genai.LLMPipeline(folder, "CPU").generate(question, max_new_tokens=20).replace("\\n", " "))
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
chat = [{"role": "user", "content": question}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
answer = OVModelForCausalLM.from_pretrained(folder).generate(**prompt, max_new_tokens=20)[0]
print(tokenizer.decode(answer).replace("\\n", " "))
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "smol-int4"], capture_output=True, text=True)
    assert ["Paris" in line for line in done.stdout.splitlines()] == [True, True], done.stdout + done.stderr
    model = CORE.read_model(tmp_path / "smol-int4" / "openvino_model.xml")
    assert sorted(runtime_weight_types(model)) == ["u4"] * 210 + ["u8"] * 2
    assert model.get_rt_info("runtime_options").value == {"ACTIVATIONS_SCALE_FACTOR": "8.0"}


@pytest.mark.hub
@pytest.mark.parametrize("mode", [mode if mode == "int4_asym" else slowly(mode) for mode in MODES])
@pytest.mark.slow
def test_codes_scales_and_zero_points_equal_nncfs(exported, mode):
    path, options = exported(SMOL) / "openvino_model.xml", {"group_size": 64} if "4" in mode else {}
    theirs = constants(nncf.compress_weights(CORE.read_model(path), mode=nncf.CompressWeightsMode(mode), **options))
    names = [name for name in theirs if name.removesuffix("/scale").removesuffix("/zero_point") + "/scale" in theirs]
    assert len(names) >= 211 * 2
    for backend in ("openvino", "native"):
        ours = constants(compress_weights(CORE.read_model(path), mode=mode, effort="fast", backend=backend, **options))
        assert [name for name in names if ours[name].data.tobytes() != theirs[name].data.tobytes()] == []


@pytest.mark.hub
@pytest.mark.slow
def test_a_torch_model_and_its_export_hold_the_same_codes(exported):
    module = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    graph = optimum.OVModelForCausalLM.from_pretrained(
        exported(SMOL), compile=False, ov_config={**EXACT, "KV_CACHE_PRECISION": "f32"}
    )
    for model in (module, graph):
        compress_weights(model, mode=INT4_ASYM, effort="fast")
    stored = {
        bytes_of(node.get_tensor_view()).tobytes()
        for node in constants(graph.model).values()
        if node.get_byte_size() > 99
    }
    packed = {layer.packed for layer in module.modules() if hasattr(layer, "packed")}
    assert len(packed) == 211
    assert all(part.numpy().tobytes() in stored for weight in packed for part in weight.state_dict().values())
    prompt = inputs(exported(SMOL), "CausalLM")
    with torch.no_grad():
        assert relative_error(module(**prompt).logits.numpy(), graph(**prompt).logits.numpy()) < 1e-3
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    counted = module.generate(**tokenizer("one, two, three, four,", return_tensors="pt"), max_new_tokens=3)
    assert "five" in tokenizer.decode(counted[0])


def test_experts_routers_and_the_parts_beside_a_language_model(cli_json, exported):
    def modes(name, *flags):
        weights = cli_json("compress", exported(name), "--dry-run", "--mode", "int4_asym", *flags)["weights"]
        return {
            (weight["name"].partition(":")[0] if name == "llava" else weight["role"], weight["mode"])
            for weight in weights
            if weight["mode"] != "none"
        }

    assert modes("mixtral", "--all-layers") == {("router", "int8_asym")} | {
        (role, "int4_asym") for role in ("embedding", "linear", "expert", "head")
    }
    assert modes("llava") == {
        ("language", "int4_asym"),
        ("language", "int8_asym"),
        ("text_embeddings", "int8_sym"),
        ("vision_embeddings", "int8_sym"),
    }


def test_an_optimum_model_takes_optimums_config_and_saves_it(cli, exported, tmp_path):
    model = optimum.OVModelForCausalLM.from_pretrained(exported("qwen3"))
    prompt, reports = inputs(exported("qwen3"), "CausalLM"), []
    before = model(**prompt).logits.numpy()
    config = optimum.OVWeightQuantizationConfig(
        bits=4, sym=True, group_size=32, ignored_scope={"patterns": [".*q_proj"]}
    )
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=str(exported("qwen3")))
    assert compress_weights(pipeline, quantization_config=config, on_report=reports.append) is pipeline
    assert 0.01 < relative_error(model(**prompt).logits.numpy(), before) < 0.45  # it was compiled again
    assert {(w.mode, w.group_size) for w in reports[0].weights if "_proj" in w.name} == {("int4_sym", 32), ("none", -1)}
    model.save_pretrained(tmp_path / "saved")
    saved = optimum.OVConfig.from_pretrained(tmp_path / "saved").quantization_config
    assert (saved.bits, saved.sym, saved.group_size) == (4, True, 32)

    pipeline.tokenizer.save_pretrained(tmp_path / "saved")
    cli("compress", tmp_path / "saved", "-o", tmp_path / "complete")
    assert (tmp_path / "complete" / "openvino_tokenizer.xml").exists()


@pytest.mark.slow
def test_a_diffusion_pipeline_as_a_folder_and_calibrated_on_prompts(cli_json, exported, tmp_path):
    def image(pipeline):
        return pipeline(
            "a cat", num_inference_steps=2, generator=torch.Generator().manual_seed(0), output_type="np"
        ).images

    pipeline, reports = optimum.OVDiffusionPipeline.from_pretrained(exported("diffusion")), []
    expected = image(pipeline)
    (prompts := tmp_path / "prompts.txt").write_text("a dog\na house\n")
    report = cli_json(
        "compress", exported("diffusion"), "-o", tmp_path / "out", "--mode", "int4_asym", "--dataset", prompts
    )
    assert report["calibration"] == "prompts.txt"
    compress_weights(pipeline, mode=INT4_ASYM, dataset=["a dog", "a house"], on_report=reports.append)
    assert reports[0].calibration == "the given texts"
    for result in (pipeline, optimum.OVDiffusionPipeline.from_pretrained(tmp_path / "out")):
        assert 0 < relative_error(image(result), expected) < 0.1


def test_what_an_optimum_model_or_config_cannot_do(exported):
    model, config = (
        optimum.OVModelForCausalLM.from_pretrained(exported("qwen3"), compile=False),
        optimum.OVWeightQuantizationConfig,
    )
    for options, message in (
        ({"quantization_config": config(bits=4), "mode": config(bits=8)}, "Give one"),
        ({"quantization_config": config(bits=4), "mode": INT4_ASYM}, "Give it once"),
    ):
        with pytest.raises(WcompressError, match=message):
            compress_weights(model, **options)
    with pytest.raises(WcompressError, match="compile_only"):
        compress_weights(optimum.OVModelForCausalLM.from_pretrained(exported("qwen3"), compile_only=True))


@pytest.mark.hub
@pytest.mark.slow
def test_folders_of_images_and_audio(cli, cli_json, exported, tmp_path):
    for folder in ("images", "audio"):
        (tmp_path / folder).mkdir()
    for index, image in enumerate(made_up_images(2)):
        image.convert("L" if index else "RGB").resize((300, 200), Image.BILINEAR).save(
            tmp_path / "images" / f"{index}.jpg"
        )
    soundfile.write(tmp_path / "audio" / "stereo.wav", np.sin(np.arange(88200) / 20).reshape(-1, 2), 44100)
    for name, folder in ((RESNET, "images"), (WHISPER, "audio")):
        cli_json("compress", exported(name), "-o", tmp_path / "out", "--force")
        result = cli_json("evaluate", exported(name), tmp_path / "out", "--dataset", tmp_path / folder, "--quick")
        assert result["data"].endswith(folder)
        assert (
            0
            < (result["predictions"]["kl"] if result["predictions"] else result["outputs"][0]["relative_error"])
            < 0.15
        )
    error = cli("evaluate", exported(WHISPER), tmp_path / "out", "--dataset", tmp_path / "images")[2]
    assert error == ["wcompress: error: The dataset images holds images, and the model takes audio."]


def test_remote_code_runs_only_when_asked_for(cli, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text(
        '{"model_type": "novel", "auto_map": {"AutoConfig": "novel.Config"}}'
    )
    (tmp_path / "model" / "novel.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    status, _, err = cli("compress", tmp_path / "model", "-o", tmp_path / "out", "--task", "text-generation")
    assert (status, len(err), (tmp_path / "ran").exists()) == (1, 1, False)
    assert "--trust-remote-code" in err[0]


@pytest.mark.filterwarnings("ignore:The CPU expands")
@pytest.mark.parametrize(
    "flags",
    [
        "--weight-format nf4",
        "--weight-format mxfp4",
        "--mode codebook --codebook -8 -5 -3 -2 -1 0 1 2 3 5 8",
        "--bits 3.9",
    ],
)
def test_other_modes_and_mixtures_load_in_optimum(cli_json, exported, tmp_path, flags):
    cli_json("compress", exported("qwen3"), "-o", tmp_path / "out", "--effort", "fast", *flags.split())
    assert 0.01 < relative_error(output(tmp_path / "out", "CausalLM"), output(exported("qwen3"), "CausalLM")) < 0.8
